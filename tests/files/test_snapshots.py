"""Snapshots, through the operations that the server and the workers run, on real folders."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from msgspec.structs import replace

from headway.files.snapshots import mirror
from headway.files.snapshots.operations import Enter, Free, Leave, Reuse, SpareEdits, Take, run
from headway.files.snapshots.places import tree_of
from headway.files.snapshots.record import Holder
from headway.model import snapshots
from tests.end_to_end.hung_mount import own_mounts

NUMBERS = count(1)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def next_tick(folder):
    """Wait until a write would leave a later time than any so far."""
    probe = folder / ".headway-clock"
    probe.touch()
    before = probe.stat().st_ctime_ns
    while probe.stat().st_ctime_ns == before:
        time.sleep(0.001)
        probe.touch()
    probe.unlink()


class Job:
    def __init__(self, root, ignored=(), after=(), snapshot=None):
        self.number = next(NUMBERS)
        next_tick(root)
        snapshot = snapshot or take(root, ignored).snapshot
        self.snapshot = replace(snapshot, after=tuple((x.number, x.number + 1, 1) for x in after))
        self.tree = Path(os.fsdecode(tree_of(snapshot, self.number)))

    def enter(self):
        task = next(NUMBERS)
        run(Enter(self.snapshot, self.number, str(task), Holder(task, 1, 0)))
        return str(task)

    def leave(self, *tickets, closes=False):
        ended = Holder(int(tickets[0]), 1, 0) if tickets else None
        return run(Leave(self.snapshot, self.number, [*tickets], ended=ended, closes=closes))

    def shell(self, line):
        done = subprocess.run(line, shell=True, cwd=self.tree, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def attempt(self, line):
        ticket = self.enter()
        self.output = self.shell(line)
        return self.leave(ticket)


def take(root, ignored=(), dry_run=False):
    left_out = [os.fsencode(root / name) for name in ignored]
    return run(Take(bytes(root), bytes(root), "cluster1", None, None, left_out, dry_run))


def objects(snapshot):
    return set(os.listdir(snapshot.objects))


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "lab" / "project"
    write(root / "train.py", "one\n")
    write(root / "lib" / "model.py", "one\n")
    write(root / "table.csv", "head\n")
    return root


def test_attempts_see_the_files_as_they_were(root):
    write(root / "bin" / "odd \n\udcff*", "odd\n")
    write(root / "go", "#!/bin/sh\necho went\n")
    (root / "go").chmod(0o755)
    (root / "relative").symlink_to("lib/model.py")
    (root / "absolute").symlink_to(root / "train.py")
    job = Job(root)
    write(root / "train.py", "two\n")
    shutil.rmtree(root / "lib")
    shutil.rmtree(root / "bin")
    job.attempt("cat train.py relative absolute bin/*; ./go")
    assert job.output == "one\none\none\nodd\nwent\n"
    assert not (root / "lib").exists()


def test_code_that_was_added_since_is_not_seen_and_nor_is_bytecode(root):
    write(root / "lib" / "_version.py", "ignored\n")
    write(root / "lib" / "__pycache__" / "model.pyc", "stale")
    job = Job(root, ignored=["lib/_version.py"])
    write(root / "random.py", "new\n")
    write(root / "lib" / "model" / "__init__.py", "new\n")
    job.attempt("ls . lib")
    assert job.output.split() == [
        ".:",
        "lib",
        "table.csv",
        "train.py",
        "lib:",
        "_version.py",
        "model.py",
    ]


def test_what_is_not_frozen_is_found_even_if_it_comes_later(root):
    write(root / "data" / "a", "a\n")
    write(root.parent / "beside" / "b", "b\n")
    write(root.parent.parent / "above", "c\n")
    job = Job(root, ignored=["data"])
    running = job.enter()
    write(root / "lib" / "late.h5", "d\n")
    job.attempt("cat data/a ../beside/b ../../above lib/late.h5")
    assert job.output == "a\nb\nc\nd\n"
    job.leave(running)


def test_an_environment_is_not_frozen_and_nor_is_a_folder_that_is_only_kept(root):
    write(root / "results" / ".gitkeep", "")
    write(root / "venv" / "pyvenv.cfg", "")
    assert take(root).snapshot.files == 3


def test_a_second_snapshot_stores_only_its_changes(root):
    first = take(root).snapshot
    before = objects(first)
    assert take(root).snapshot.id == first.id
    write(root / "train.py", "two\n")
    second = take(root).snapshot
    assert len(objects(second) - before) == 2  # The file, and the manifest.


def test_an_edit_that_keeps_size_and_time_is_still_frozen(root):
    first = take(root).snapshot
    status = (root / "train.py").stat()
    write(root / "train.py", "two\n")
    os.utime(root / "train.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert take(root).snapshot.id != first.id


def test_a_folder_past_a_limit_is_refused_before_anything_is_stored(root, monkeypatch):
    (root / "checkpoints").mkdir()
    for name, size in ("a.pt", 400 << 20), ("b.pt", 300 << 20):
        with (root / "checkpoints" / name).open("wb") as file:
            file.truncate(size)
    refusal = take(root).refusal
    assert "checkpoints/ (700M), checkpoints/a.pt (400M), checkpoints/b.pt (300M)" in refusal
    assert ".gitignore" in refusal
    monkeypatch.setattr(snapshots, "MAX_FILES", 3)
    assert "more than 3 files" in take(root).refusal
    assert not [*root.glob(".headway-*")]


def test_writes_show_while_a_task_runs_and_are_moved_out_after_it(root):
    job = Job(root)
    ticket = job.enter()
    job.shell("mkdir runs; echo 1 > runs/events; echo 1 > lib/x; echo 1 > ../y; echo 1 > x.tmp")
    job.leave()
    assert (root / "runs" / "events").read_text() == "1\n"
    job.shell("test ! -L runs && gzip lib/x && mv x.tmp x.pt && echo 2 >> runs/events")
    job.leave(ticket)
    made = [root / "runs", root / "lib" / "x.gz", root / "x.pt", root.parent / "y"]
    assert all(path.exists() and not path.is_symlink() for path in made)
    assert (root / "runs" / "events").read_text() == "1\n2\n"
    assert not any(map(os.path.lexists, (root / "x.tmp", root / "lib" / "x")))


def test_folders_are_moved_out_where_two_names_cannot_be_swapped(root, monkeypatch):
    monkeypatch.setattr(mirror, "_RENAME_EXCHANGE", 1 << 20)  # EINVAL, as from NFS.
    Job(root).attempt("mkdir runs; echo 1 > runs/events")
    assert not (root / "runs").is_symlink()
    assert (root / "runs" / "events").read_text() == "1\n"


def test_a_later_attempt_goes_on_from_an_earlier_one(root):
    job = Job(root)
    save = "echo $(( $(cat ckpt || echo 0) + 1 )) > ckpt.tmp; mv ckpt.tmp ckpt; echo x >> table.csv"
    job.attempt(save)
    job.attempt(save)
    job.leave(closes=True)
    assert not job.attempt(save).notes
    assert (root / "ckpt").read_text() == "3\n"
    assert (root / "table.csv").read_text() == "head\nx\nx\nx\n"


def test_an_attempt_that_was_lost_does_not_keep_the_next_from_settling(root):
    job = Job(root)
    lost = job.enter()
    job.shell("mkdir runs")
    retry = Holder(int(lost), 2, 0)
    run(Enter(job.snapshot, job.number, "retry", retry))
    assert not run(Leave(job.snapshot, job.number, ["retry"], ended=retry)).running
    assert not (root / "runs").is_symlink()


def test_a_changed_frozen_file_comes_back_and_leaves_the_store_alone(root):
    job = Job(root)
    assert not job.attempt("echo new > train.py; sed -i s/one/new/ lib/model.py").notes
    assert (root / "train.py").read_text() == (root / "lib" / "model.py").read_text() == "new\n"
    again = Job(root, snapshot=run(Reuse(job.snapshot, bytes(root))).snapshot)
    again.attempt("cat train.py lib/model.py")
    assert again.output == "one\none\n"


@pytest.mark.parametrize("name", ["train.py", "ignored.txt", "new.txt"])
@pytest.mark.parametrize("line", ["echo task > {}", "echo task > t; mv t {}"])
def test_a_file_that_was_edited_since_is_never_replaced(root, name, line):
    write(root / "ignored.txt", "old\n")
    job = Job(root, ignored=["ignored.txt"])
    write(root / name, "mine\n")
    (note,) = job.attempt(line.format(name)).notes
    other = name.replace(".", f".job{job.number}.")
    assert other in note
    assert [(root / each).read_text() for each in (name, other)] == ["mine\n", "task\n"]


def test_a_file_that_is_not_frozen_follows_the_users_edits(root):
    job = Job(root)
    write(root / "status", "first\n")
    os.utime(root / "status", (0, 0))
    running = job.enter()
    next_tick(root)
    write(root / "status", "second\n")
    os.utime(root / "status", (1, 1))
    job.attempt("grep second status")
    (root / "status").unlink()
    job.attempt("test ! -e status")
    job.leave(running)
    assert not os.path.lexists(root / "status")


def test_an_edit_after_a_task_has_written_the_file_is_kept_too(root):
    job = Job(root)
    ticket = job.enter()
    job.shell("echo first > train.py")
    job.leave()
    write(root / "train.py", "mine\n")
    job.shell("echo the second > train.py")
    assert job.leave(ticket).notes
    assert (root / "train.py").read_text() == "mine\n"
    assert (root / f"train.job{job.number}.py").read_text() == "the second\n"


def test_two_jobs_that_make_the_same_things_lose_nothing(root):
    jobs = {name: Job(root) for name in "ab"}
    tickets = {name: job.enter() for name, job in jobs.items()}
    for name, job in jobs.items():
        job.shell(f"mkdir out; touch out/{name}; echo {name} | tee -a table.csv > new.csv")
    jobs["a"].leave()
    jobs["b"].leave()
    for name, job in jobs.items():
        job.leave(tickets[name], closes=True)
    assert sorted(os.listdir(root / "out")) == ["a", "b"]
    assert not [path for path in (root / "out", *(root / "out").iterdir()) if path.is_symlink()]
    assert (root / "table.csv").read_text() == "head\na\nb\n"
    assert sorted(path.read_text() for path in root.glob("new*.csv")) == ["a\n", "b\n"]


def test_a_job_appends_to_what_another_has_made_since(root):
    first, second = Job(root), Job(root)
    first.attempt("echo a >> new.csv")
    assert not second.attempt("echo b >> new.csv").notes
    assert (root / "new.csv").read_text() == "a\nb\n"


def test_a_dependent_job_reads_what_the_earlier_one_wrote_over_a_frozen_file(root):
    first = Job(root)
    second = Job(root, after=[first])
    write(root / "train.py", "two\n")
    first.attempt("echo fresh > table.csv; echo made > made.py")
    second.attempt("cat table.csv made.py train.py")
    assert second.output == "fresh\nmade\none\n"


def test_a_folder_that_a_task_makes_anew_has_no_old_files_and_none_is_lost(root):
    write(root / "out" / "old", "old\n")
    job = Job(root, ignored=["out"])
    assert job.attempt("rm -r out; mkdir out; touch out/new").notes
    assert os.listdir(root / "out") == ["new"]
    assert os.listdir(root / f"out.before-job{job.number}") == ["old"]


def test_a_task_can_rotate_its_checkpoints(root):
    write(root / "last.pt", "old\n")
    Job(root, ignored=["last.pt"]).attempt("mv last.pt previous.pt; echo new > last.pt")
    assert [(root / x).read_text() for x in ("previous.pt", "last.pt")] == ["old\n", "new\n"]


def test_what_a_task_deletes_stays_in_the_users_folder(root):
    write(root / "data" / "a", "a\n")
    job = Job(root, ignored=["data"])
    job.attempt("rm -r ./*")
    job.leave(closes=True)
    assert all((root / name).exists() for name in ("data/a", "lib/model.py", "train.py"))


def test_work_that_cannot_be_moved_out_is_reported_and_outlasts_prune(root):
    job = Job(root)
    ticket = job.enter()
    job.shell("echo work > lib/result")
    shutil.rmtree(root / "lib")
    write(root / "lib", "now a file\n")
    (problem,) = job.leave(ticket).problems
    assert "Cannot put lib/result in your folder" in problem
    run(Free(job.snapshot, [(job.number, job.snapshot)], keep=[]))
    assert (job.tree / "lib" / "result").read_text() == "work\n"


def test_recorded_paths_lead_home_until_the_job_is_pruned(root):
    job, other = Job(root), Job(root)
    job.attempt("mkdir runs; echo 1 > runs/a")
    job.leave(closes=True)
    assert (job.tree / "runs" / "a").resolve() == root / "runs" / "a"
    write(root / "train.py", "two\n")
    newer = Job(root)
    run(Free(job.snapshot, [(x.number, x.snapshot) for x in (job, newer)], keep=[other.snapshot]))
    assert len(objects(job.snapshot)) == 3  # Two contents, and the manifest.
    other.attempt("cat train.py")
    assert other.output == "one\n"
    run(Free(other.snapshot, [(other.number, other.snapshot)], keep=[]))
    assert sorted(os.listdir(root)) == ["lib", "runs", "table.csv", "train.py"]


def test_a_damaged_store_fails_the_attempt_and_not_the_next_snapshot(root):
    job = Job(root)
    folder = Path(os.fsdecode(job.snapshot.objects))
    (stored,) = [path for path in folder.iterdir() if path.read_bytes() == b"head\n"]
    stored.chmod(0o600)
    stored.write_text("harm\n")
    with pytest.raises(OSError, match=r"table\.csv"):
        job.enter()
    Job(root).attempt("grep head table.csv")


def test_an_upload_does_not_replace_an_edited_file(root):
    job = Job(root)
    upload = root / ".headway-incoming"
    for name in ("train.py", "table.csv"):
        write(upload / name, "task\n")
    write(root / "train.py", "mine\n")
    assert run(SpareEdits(job.snapshot, job.number, bytes(upload))).notes
    assert sorted(os.listdir(upload)) == ["table.csv", f"train.job{job.number}.py"]


def test_a_job_goes_on_finding_its_own_version_of_a_file_that_another_has_made_too(root):
    first, second = Job(root), Job(root)
    tickets = first.enter(), second.enter()
    for job, ticket, text in zip((first, second), tickets, "ab", strict=True):
        job.shell(f"mkdir -p logs/version_0; echo {text} > logs/version_0/best.pt")
        job.leave(ticket)
    read = "cat logs/version_0/best.pt"
    second.attempt(read)
    assert second.output == "b\n"
    second.leave(closes=True)
    assert second.shell(read) == "b\n"
    second.attempt(read)
    assert second.output == "b\n"
    assert (root / "logs" / "version_0" / "best.pt").read_text() == "a\n"


def test_an_attempt_that_resumes_finds_its_files_at_the_same_real_paths(root):
    job = Job(root)
    ticket = job.enter()
    before = job.shell("mkdir runs; echo 1 | tee runs/a > old.pt; realpath runs")
    run(Leave(job.snapshot, job.number, [ticket], ended=Holder(int(ticket), 1, 0), resumes=True))
    assert (root / "runs" / "a").read_text() == "1\n"
    again = Holder(int(ticket), 2, 0)
    run(Enter(job.snapshot, job.number, "again", again))
    assert job.shell("rm old.pt; realpath runs") == before
    run(Leave(job.snapshot, job.number, ["again"], ended=again))
    assert not (root / "runs").is_symlink()
    assert not os.path.lexists(root / "old.pt")


def test_each_attempt_is_told_of_work_that_cannot_be_moved_out_and_none_once_it_can(root):
    job = Job(root)
    ticket = job.enter()
    job.shell("echo work > lib/result")
    shutil.rmtree(root / "lib")
    write(root / "lib", "now a file\n")
    assert job.leave(ticket).problems
    assert job.attempt("true").problems
    ticket = job.enter()
    job.leave()
    (root / "lib").unlink()
    assert not job.leave(ticket).problems
    assert (root / "lib" / "result").read_text() == "work\n"


def test_pruning_a_job_spares_the_path_by_which_a_running_one_writes(root):
    first, second = Job(root), Job(root)
    ticket = first.enter()
    first.shell("mkdir runs")
    first.leave()
    running = second.enter()
    resolved = second.shell("realpath runs").strip()
    first.leave(ticket, closes=True)
    run(Free(first.snapshot, [(first.number, first.snapshot)], keep=[second.snapshot]))
    second.shell(f"mkdir -p {resolved}; echo work > {resolved}/a")
    second.leave(running)
    assert (root / "runs" / "a").read_text() == "work\n"
    run(Free(second.snapshot, [(second.number, second.snapshot)], keep=[]))
    assert not [*root.glob(".headway-*")]


def git(root, *arguments):
    done = subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True, text=True)
    return done.stdout


def test_git_sees_what_a_task_makes_only_once_it_is_no_link(root):
    git(root, "init")
    exclude = root / ".git" / "info" / "exclude"
    write(exclude, "/mine")
    write(root / ".gitignore", "outputs/\n")
    jobs = Job(root), Job(root)
    tickets = [job.enter() for job in jobs]
    jobs[0].shell("mkdir outputs; touch outputs/a")
    jobs[1].shell("touch 'lib/[a]* ' 'two\nlines'")
    for job in jobs:
        job.leave()
    for name in ("mine", "lib/ab "):
        write(root / name, "")
    next(root.glob(".headway-*/.gitignore")).unlink()  # As `git clean -x` does.
    listing = ("ls-files", "-z", "--others", "--exclude-standard")
    own = {".gitignore", "lib/ab ", "lib/model.py", "table.csv", "train.py", ""}
    assert set(git(root, *listing).split("\0")) == own
    for job, ticket in zip(jobs, tickets, strict=True):
        job.leave(ticket)
    assert set(git(root, *listing).split("\0")) == own | {"lib/[a]* ", "two\nlines"}
    assert exclude.read_text() == "/mine\n.headway-snapshots-*/\n"


def test_git_sees_a_file_again_after_the_hidden_folder_was_deleted(root):
    git(root, "init")
    job = Job(root)
    job.enter()
    job.shell("touch result")
    job.leave()
    shutil.rmtree(job.snapshot.home)
    (root / "result").unlink()
    write(root / "result", "")
    take(root)
    assert "result" in git(root, "status", "--short")


@pytest.fixture
def mounts():
    with own_mounts() as mounts:
        yield mounts


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2 << 20))


def test_lines_are_added_once_though_the_disk_was_full(tmp_path, mounts):
    mounts.small_disk(tmp_path, "1m")
    root = mounts.inside(tmp_path) / "lab" / "project"
    write(root / "table.csv", "head\n")
    job = Job(root)
    ticket = job.enter()
    job.shell("echo row >> table.csv")
    fill(mounts.inside(tmp_path))
    for _ in range(3):
        with suppress(OSError):
            job.leave()
    (mounts.inside(tmp_path) / "filler").unlink()
    assert not job.leave(ticket).problems
    assert (root / "table.csv").read_text() == "head\nrow\n"


def test_a_snapshot_that_does_not_fit_leaves_no_files(tmp_path, mounts):
    mounts.small_disk(tmp_path, "1m")
    root = mounts.inside(tmp_path) / "project"
    for number in range(7):
        write(root / str(number), str(number) * 100_000)
    with pytest.raises(OSError, match="No space"):
        take(root)
    assert not [*root.glob(".headway-*/*/objects/*")]


def test_a_hung_mount_that_a_job_does_not_use_does_not_hold_it_up(root, mounts):
    hung = [root / "data", root.parent / "nfs"]
    for folder in hung:
        folder.mkdir()
    job = Job(mounts.inside(root), ignored=["data"])
    for folder in hung:
        mounts.hang(folder)
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(job.attempt, "touch made").result(timeout=30)
            thread.submit(job.leave, closes=True).result(timeout=30)
        finally:
            mounts.release()
    assert (root / "made").is_file()


def test_a_link_that_a_task_has_removed_is_there_again_for_the_next(root, monkeypatch):
    monkeypatch.setattr(mirror, "seconds_until_next_tick", lambda _: 0)
    write(root / "data" / "a", "a\n")
    job = Job(root, ignored=["data"])
    ticket = job.enter()
    next_tick(root)
    job.shell("rm data")
    job.leave()
    job.leave(ticket)
    job.attempt("cat data/a")
    assert job.output == "a\n"
