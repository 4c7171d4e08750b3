"""Inputs and outputs, on real Dask workers that share no folder with the server."""

import os
import signal
import stat
from hashlib import sha256

import pytest

import headway as api
from tests.end_to_end.driver import UNTIL_RELEASED, Headway, kill, kill_machine, until
from tests.end_to_end.lab import Lab, two_hosts, with_mounts

MB = 1 << 20
BARE = ["--no-shared-fs"]

pytestmark = pytest.mark.xdist_group("files")


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    """`a` has data under a root, `b` has the root but nothing in it, and `c` has no root."""
    folder = tmp_path_factory.mktemp("files")
    lab = Lab(folder / "home", folder).open()
    for name in "ab":
        (folder / name).mkdir()
    options = {x: [*BARE, "--root", f"data={folder / x}"] for x in "ab"}
    options["c"] = [*BARE, "--cache-size", "3M"]
    for name in "abc":
        lab.start_worker("--name", name, "--cpus", 2, *options[name])
    lab("worker", "wait", "--count", 3)
    yield lab
    lab.close()


@pytest.fixture
def site(_site, tmp_path):
    site = Headway(_site.home, tmp_path)
    site.root, site.scratch = _site.folder / "a", _site.folder
    return site


def fetched(headway):
    return {x["name"]: x["bytes_fetched"] for x in headway.json("worker", "list")["workers"]}


def moved_by(headway, action):
    before = fetched(headway)
    action()
    return {name: n - before[name] for name, n in fetched(headway).items() if n > before[name]}


def noise(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data := os.urandom(size))
    return sha256(data).hexdigest()


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_inputs_come_at_their_paths_with_their_modes_and_nothing_else_does(site):
    odd = 'it\'s $odd; "n:ame" \udcff'
    digest = noise(site.folder / "data/deep/big", 9 * MB)
    for name, mode in {"data/empty": 0o640, odd: 0o444, "tool": 0o750, "undeclared": 0o644}.items():
        (site.folder / name).touch()
        (site.folder / name).chmod(mode)
    (site.folder / "data/hollow").mkdir(0o710)
    (site.folder / "data/link").symlink_to("deep/big")
    (site.folder / "tool").write_text(
        "#!/bin/sh\nfind . -mindepth 1 -printf '%p %m\\n'; cat data/link | sha256sum"
    )
    inputs = [word for x in ("data", odd, site.folder / "tool") for word in ("--input", x)]

    *listing, hashed = os.fsdecode(
        site("run", "--sandbox", *inputs, "./tool", text=False).stdout
    ).splitlines()

    expected = [x for x in names(site.folder) if x != "undeclared"]
    modes = [f"./{x} {stat.S_IMODE((site.folder / x).stat().st_mode):o}" for x in expected]
    assert (sorted(listing), hashed.split()[0]) == (sorted(modes), digest)


def test_outputs_come_back_with_their_modes_and_join_what_is_there(site):
    (site.folder / "all").mkdir()
    (site.folder / "all/earlier").write_text("kept")
    script = "echo {index} > all/{index}; : > each/{index}.txt; chmod 705 all/*; touch stray"
    outputs = ["--output", "all/", "--output", "each/{index}.txt"]

    site("run", "--array", "1-3", *outputs, "--shell", script)

    expected = ["all", "all/1", "all/2", "all/3", "all/earlier", "each", "each/1.txt", "each/2.txt"]
    until(lambda: names(site.folder) == [*expected, "each/3.txt"])
    assert (site.lines("all/2"), stat.S_IMODE((site.folder / "all/2").stat().st_mode)) == (
        ["2"],
        0o705,
    )
    until(lambda: not list(site.scratch.glob("headway-*/sandboxes/*")))


def test_an_input_that_a_task_left_alone_does_not_come_back_over_a_newer_file(site):
    (site.folder / "results").mkdir()
    for name in "123":
        (site.folder / "results" / name).write_text("OLD\n")
    os.utime(site.folder / "results/3", (1e9, 1e9))
    script = f"stat -c %Y results/3; until [ -e {site.folder}/release ]; do sleep 0.05; done"
    files = ["--input", ".", "--output", "results/", "--array", "1-2"]
    job = site.shell(f"{script}; echo NEW > results/{{index}}", *files)
    until(lambda: site.json("show", job)["counts"]["running"] == 2)

    (site.folder / "results/3").write_text("EDITED\n")
    site.release()
    site("wait", job)

    assert [site.lines(f"results/{name}") for name in "123"] == [["NEW"], ["NEW"], ["EDITED"]]
    assert site("logs", job).stdout.split() == ["1000000000"] * 2


def test_an_output_may_be_the_file_of_stdout(site):
    site("run", "--stdout", "said/x", "--output", "said/x", "echo", "hello")

    assert site.lines("said/x") == ["hello"]


def test_a_deadline_counts_files_as_well_as_bytes_and_says_what_it_cannot_count(site):
    (site.folder / "many").mkdir()
    for number in range(3000):
        (site.folder / f"many/{number}").touch()
    timed = ("submit", "--time", "1s", "--grace", "1s", "--sandbox", "--deadline")

    refusal = site(*timed, "+10s", "--input", "many", "true", code=3).stderr
    first = site("submit", "--time", "1s", "--not-before", "+1m", "--output", "*.x", "true")
    second = site(*timed, "+1h", "--after", "last", "--input", "*.x", "true")
    site("cancel", first.stdout.strip())

    assert "to fetch inputs" in refusal
    assert "not as a pattern" in first.stderr
    assert "allows no time to move it" in second.stderr


@pytest.mark.parametrize(
    ("script", "code", "told"),
    [
        ("echo new > one", 125, "Cannot collect its output two on "),
        ("echo new > one; touch two; exit 3", 3, ""),
        ("echo new > one; ln -s /etc/hostname two", 125, "A link leads out of its folder"),
        ("echo new > one; mkdir two; ln -s /etc two/etc", 125, "out of its folder (two/etc)"),
    ],
)
def test_what_a_task_that_fails_has_written_comes_back_to_a_place_apart(site, script, code, told):
    (site.folder / "one").write_text("old")

    result = site("run", "--output", "one", "--output", "two", "--shell", script, code=code)

    assert told in result.stderr
    assert (sorted(os.listdir(site.folder)), site.lines("one")) == (
        [".headway-partial", "one"],
        ["old"],
    )
    assert site.tasks("last")[0]["failure"] == ("files" if told else "exit")
    partial = site.json("show", "last")["partial_outputs"]
    assert site.lines(f"{partial}/one") == ["new"]
    assert partial in result.stderr
    assert partial in site("show", "last").stdout


def test_a_link_that_leads_out_stays_a_link_in_partial_outputs_and_loses_nothing(site):
    script = f"""echo $HEADWAY_ATTEMPT >> out/steps
        if [ $HEADWAY_ATTEMPT = 1 ]; then
            ln -s /etc out/base; cd {site.folder}
            trap 'touch asked; {UNTIL_RELEASED}; exit' USR1; sleep 600 & echo $! > pids; wait
        fi
        rm out/base"""
    terms = ("--preempt", "checkpoint", "--time", "1h", "--retries", 1)

    job = site.shell(script, *terms, "--output", "out/")
    site.time_out_first_attempt(job)
    site("wait", job)

    assert (site.lines("out/steps"), os.listdir(site.folder / "out")) == (["1", "2"], ["steps"])


def test_each_attempt_that_times_out_or_is_cancelled_keeps_its_outputs(site):
    script = f"echo $HEADWAY_ATTEMPT > out/n; echo $$ >> {site.folder}/pids; sleep 600"
    job = site.shell(script, "--output", "out/", "--time", "1h")
    site.pids(1)
    site.run_out_of_time(job)
    site("wait", job, code=1)
    site("retry", job, "--time", "1h")
    site.pids(2)

    site("cancel", job)
    site("wait", job, code=1)

    history = site.json("show", f"{job}.1")["history"]
    assert [site.lines(f"{x['partial_outputs']}/out/n") for x in history] == [["1"], ["2"]]
    assert not (site.folder / "out").exists()


@pytest.mark.parametrize("place", ["in place", "sandbox"])
def test_an_output_that_was_only_found_there_is_missing(site, headway, place):
    user = site if place == "sandbox" else headway
    (user.folder / "out/deep").mkdir(parents=True)
    for name in ("out.txt", "out/deep/old"):
        (user.folder / name).write_text("stale\n")

    for output in ("out.txt", "out", "empty/"):
        told = user("run", "--input", ".", "--output", output, "true", code=125).stderr
        assert "The task has not written it" in told
    files = ("--input", ".", "--output", "out.txt", "--output", "out")
    user("run", *files, "--shell", "echo stale | tee out.txt out/deep/old")
    user("run", "--output", "logs/", "--stdout", "logs/said", "echo", "only this")


def test_an_output_of_an_earlier_attempt_counts_and_one_of_an_earlier_job_does_not(fresh):
    (fresh.folder / "stale").touch()
    jobs = [
        fresh.shell(f"[ $HEADWAY_ATTEMPT != 1 ] || {{ {first}; exit 1; }}", "--output", name)
        for name, first in (("made", "touch made"), ("stale", "true"))
    ]
    fresh("wait", *jobs, code=1)
    fresh("server", "stop")

    for job in jobs:
        fresh("retry", job)
    fresh("wait", *jobs, code=1)

    assert [fresh.tasks(job)[0]["failure"] for job in jobs] == [None, "files"]


@pytest.mark.parametrize(
    ("options", "code", "told"),
    [
        ("--input *.csv", 2, "A pattern is not expanded."),
        ("--input nothing", 2, "--input nothing does not exist in /"),
        ("--array 1-3 --input f{index}", 2, "--input f3 does not exist"),
        ("--input ../f1", 2, "outside the job's folder"),
        ("--input /etc/hostname", 2, "outside the job's folder"),
        ("--input pipe", 2, "neither a file nor a folder"),
        ("--output a/../../b", 2, "outside the job's folder"),
        ("--each-line lines --output {line}", 2, "Task 2: --output ../up is outside"),
        ("--output away/x", 2, "away is a link that leads out"),
        ("--output away", 2, "away is a link that leads out"),
        ("--output data:x", 2, "write ./data:x"),
        ("--input data:nothing", 2, "data:nothing does not exist on any worker"),
        ("--input data:../b", 2, "data:../b leaves its root"),
        ("--input data:way-out", 2, "A link leads out"),
        ("--cwd data:/etc", 2, "leaves its root"),
        ("--cwd data: --input f1", 2, "must be under a root too"),
        ("--input other:x", 3, "No worker has the root other. The roots are data."),
    ],
)
def test_a_path_that_is_missing_or_leaves_its_place_is_refused(site, options, code, told):
    (site.folder / "f1").touch(), (site.folder / "f2").touch(), os.mkfifo(site.folder / "pipe")
    (site.folder / "lines").write_text("fine\n../up\n")
    (site.folder / "away").symlink_to(site.scratch)
    if not (site.root / "way-out").is_symlink():
        (site.root / "way-out").symlink_to("/etc/hostname")

    assert told in site("submit", *options.split(), "true", code=code).stderr


def test_an_input_moves_once_to_each_worker_however_many_tasks_wait(site):
    digest = noise(site.folder / "big", 12 * MB)
    run = ("run", "--on", "a", "--on", "b", "--sandbox", "--input", "big", "--array", "1-20")

    assert moved_by(site, lambda: site(*run, "sha256sum", "big")) == {"a": 12 * MB, "b": 12 * MB}
    assert site("logs", "last").stdout == f"{digest}  big\n" * 20


def test_a_changed_file_is_never_stale_and_a_task_cannot_spoil_the_cache(site):
    path, run = site.folder / "f", ("run", "--on", "a", "--sandbox", "--input", "f", "--shell")
    path.write_text("one")
    before = path.stat()

    assert site(*run, "cat f; printf bad > f").stdout == "one"
    assert moved_by(site, lambda: site(*run, "cat f")) == {}
    assert site("logs", "last").stdout == "one"
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site(*run, "cat f").stdout == "two"


def test_an_input_is_read_when_its_task_is_staged(site):
    (site.folder / "f").write_text("at submission")
    job = site.submit("--sandbox", "--input", "f", "--not-before", "+1h", "cat", "f")
    with api.Client(site.home) as client:
        options = {"sandbox": True, "input": site.folder / "f", "cwd": site.folder}
        changed = client.submit(["cat", "f"], after_any=job, **options)
        (site.folder / "g").touch()
        gone = client.submit(["true"], after_any=job, **options | {"input": ["g"]})
        (site.folder / "f").write_text("later"), (site.folder / "g").unlink()
        site("cancel", job)
        site("wait", changed.id, gone.id, code=1)

    assert site("logs", changed.id).stdout == "later"
    assert site.tasks(gone.id)[0]["failure"] == "files"
    assert "Cannot fetch its input g on" in site.tasks(gone.id)[0]["message"]


def test_a_pipeline_finds_each_output_in_the_cache_where_it_was_made(site):
    sweep = ("--on", "a", "--on", "b", "--array", "1-2", "--cpus", 2)

    def pipeline():
        gate = site.submit("--not-before", "+1h", "--output", "never", "true")
        make = "head -c 20000000 /dev/urandom > mid/{index}"
        first = site.shell(make, *sweep, "--output", "mid/{index}", "--after-any", gate)
        files = ("--input", "mid/{index}", "--output", "sum/{index}", "--after", first)
        assert (
            "does not exist"
            in site("submit", *files, "--input", "x", "--array", 1, "true", code=2).stderr
        )
        second = site.shell("sha256sum < mid/{index} > sum/{index}", *sweep, *files)
        site("cancel", gate)
        site("wait", second)

    assert moved_by(site, pipeline) == {}
    assert site.lines("sum/2")[0][:64] == sha256((site.folder / "mid/2").read_bytes()).hexdigest()
    assert " had its inputs (19.1M)." in site("show", "last.2").stdout


def test_the_cache_is_bounded_and_what_does_not_fit_is_still_brought(site):
    for name, size in {"x": MB, "y": MB, "z": 3 * MB // 2, "huge": 5 * MB}.items():
        noise(site.folder / name, size)

    def fetches(name):
        run = ("run", "--on", "c", "--sandbox", "--input", name, "test", "-s", name)
        return bool(moved_by(site, lambda: site(*run)))

    order = ["x", "y", "x", "z", "huge", "x", "y"]
    assert [*map(fetches, order)] == [True, True, False, True, True, False, True]
    assert sum(x.stat().st_size for x in site.scratch.glob("headway-*-c/cache/*")) <= 3 * MB


def test_data_under_a_root_draws_its_task_or_is_brought_to_it(site):
    digest = noise(site.root / "set/part", 6 * MB)
    script = ["--shell", "cd $HEADWAY_ROOT_DATA; echo $HEADWAY_WORKER $PWD; sha256sum < set/part"]
    run = ("run", "--sandbox", "--input", "data:set")

    assert site(*run, *script).stdout.split()[:3] == ["a", str(site.root), digest]
    for name in "bc":
        moved = moved_by(site, lambda name=name: site(*run, "--on", name, *script))
        assert (moved, site("logs", "last").stdout.split()[2]) == ({name: 6 * MB}, digest)
    assert names(site.scratch / "b") == []
    digest = noise(site.root / "set/part", 6 * MB)
    assert site(*run, "--on", "b", *script).stdout.split()[2] == digest


def test_a_job_can_run_under_a_root_and_send_its_outputs_back(site):
    (site.root / "project").mkdir()

    site(
        "run",
        "--cwd",
        "data:project",
        "--output",
        "where",
        "--stdout",
        "log",
        "--shell",
        "pwd | tee where",
    )

    assert site.lines("where") == site.lines("log") == [str(site.root / "project")]
    assert site.json("show", "last")["cwd"] == "data:project"
    assert "does not exist on any" in site("submit", "--cwd", "data:nowhere", "true", code=2).stderr


def test_a_checkpoint_goes_with_its_task_to_another_worker(site):
    script = """cd $HEADWAY_CHECKPOINT_DIR; cat state; echo $HEADWAY_WORKER >> state
        trap 'echo saved >> state; exit' USR1
        [ $HEADWAY_ATTEMPT = 2 ] || { sleep 600 & echo begun >&2; wait; }"""
    job = site.shell(script, "--sandbox", "--preempt", "checkpoint", "--cpus", 2, "--grace", "10m")
    until(lambda: "begun" in site("logs", job, "--stderr").stdout)
    site.until_running(job)
    first = site.tasks(job)[0]["worker"]

    booking = site(
        "book", "--on", first, "--cpus", 2, "--from", "earliest", "--for", "1h"
    ).stdout.strip()
    site("wait", job)

    site("cancel", booking)
    assert site.tasks(job)[0]["worker"] != first
    assert site("logs", job).stdout == f"{first}\nsaved\n"
    kept = site.lines(f"{site.json('show', job)['checkpoint_dir']}/state")
    assert kept == [first, "saved", site.tasks(job)[0]["worker"]]


def test_each_node_gets_the_inputs_and_the_first_gives_the_outputs(site):
    (site.folder / "in").write_text("x")

    site(
        "run",
        "--nodes",
        3,
        "--input",
        "in",
        "--output",
        "out",
        "--shell",
        "cat in; echo $HEADWAY_NODE_RANK > out",
    )

    assert (site("logs", "last").stdout, site.lines("out")) == ("xxx", ["0"])


def test_short_tasks_behind_a_long_one_are_stolen_and_show_says_so(site):
    script = f"cd {site.folder}; if [ {{index}} = 30 ]; then {UNTIL_RELEASED}; else sleep 0.02; fi"
    job = site.shell(script, "--sandbox", "--array", "1-60", "--cpus", 2)

    until(lambda: site.json("show", job)["counts"]["succeeded"] == 59)
    site.release()
    site("wait", job)

    with api.Client(site.home) as client:
        histories = [client.job(job).task(index).history for index in range(1, 61)]
    assert {len(history) for history in histories} == {1}
    assert any("stole it from the queue on" in history[0].placed for history in histories)


@pytest.mark.contract
def test_a_worker_that_shares_the_folder_runs_there_and_copies_nothing(headway):
    noise(headway.folder / "in", MB)
    files = ("--input", "in", "--output", "deep/out")

    assert moved_by(headway, lambda: headway("run", *files, "--shell", "pwd > deep/out")) == {}

    assert headway.lines("deep/out") == [str(headway.folder)]
    assert (
        "Cannot collect its output none"
        in headway("run", "--output", "none", "true", code=125).stderr
    )
    maker = headway.shell(f"{UNTIL_RELEASED}; touch undeclared")
    told = headway("submit", "--after", maker, "--input", "undeclared", "true").stderr
    headway.release()
    headway("wait", "last")
    assert "does not exist yet" in told


def test_the_local_worker_gives_and_takes_data_under_roots(lab, tmp_path):
    digests = {name: noise(tmp_path / name / name, MB) for name in ("home", "far")}
    lab.open("--name", "home", *BARE, "--root", f"data={tmp_path / 'home'}")
    lab.join("far", options=[*BARE, "--root", f"data={tmp_path / 'far'}"])
    (lab.folder / "own").write_text("mine\n")

    for worker, other in (("home", "far"), ("far", "home")):
        files = ("--input", f"data:{other}", "--input", "own", "--output", worker)
        script = f"(cat own; sha256sum < $HEADWAY_ROOT_DATA/{other}) > {worker}"
        lab("run", "--on", worker, *files, "--shell", script)

        assert lab.lines(worker) == ["mine", f"{digests[other]}  -"]


def test_a_site_that_lacks_the_folder_and_has_a_tiny_disk(lab, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounts = with_mounts(
        'mount -t tmpfs -o size=8M none "$1" && mount -t tmpfs none "$2"', disk, lab.folder
    )
    lab.open().join("far", options=["--workdir", disk, "--cache-size", "1G"], before=mounts)
    sizes = {"small": MB, "once": 5 * MB, "never": 20 * MB}
    digests = {name: noise(lab.folder / name, size) for name, size in sizes.items()}

    def run(name, code=0):
        return lab(
            "run",
            "--input",
            name,
            "--output",
            "sum",
            "--shell",
            f"sha256sum < {name} > sum",
            code=code,
        )

    assert "far does not share" in lab("submit", "--input", "small", "true").stderr
    assert "its input never on far: No space left on device" in run("never", code=125).stderr
    for name in ("once", "small"):
        run(name)
        assert lab.lines("sum") == [f"{digests[name]}  -"]


def test_a_full_disk_at_the_submitter_fails_the_task_and_leaves_no_part(lab):
    lab.before = with_mounts('mount -t tmpfs -o size=1M none "$1"', lab.folder)
    lab("server", "start", "--no-worker")
    lab.before = []
    lab("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
    lab("cluster", "ticket", lab.ticket)
    lab.join("far", options=BARE)

    told = lab(
        "run", "--output", "big", "--shell", "head -c 3000000 /dev/zero > big", code=125
    ).stderr

    assert "Cannot send its outputs back on far: No space left on device" in told
    until(lambda: not os.listdir(f"/proc/{lab.server_pid}/root{lab.folder}"))


def test_a_holder_that_dies_in_mid_transfer_is_replaced_by_the_source(lab, tmp_path):
    lab.open().join("a", "b", options=BARE)
    digest, holder = noise(lab.folder / "big", 150 * MB), lab.workers["a"]["pid"]
    run = ("--sandbox", "--input", "big", "--shell", "sha256sum < big")
    lab("run", "--on", "a", *run)
    os.kill(holder, signal.SIGSTOP)

    job = lab.submit("--on", "b", *run)
    until(lambda: list(tmp_path.glob("headway-*-b/cache/draft*")))
    os.kill(holder, signal.SIGCONT)
    until(lambda: any(x.stat().st_size for x in tmp_path.glob("headway-*-b/cache/*")))
    kill_machine(holder)
    lab("wait", job)

    assert (lab("logs", job).stdout[:64], lab.tasks(job)[0]["attempts"]) == (digest, 1)
    assert [path.name for path in tmp_path.glob("headway-*-b/cache/*")] == [digest]


def test_outputs_wait_for_a_server_that_has_died_and_a_stale_attempts_never_arrive(lab, tmp_path):
    lab.open().join("a", "b", options=BARE)
    script = f"(cd {lab.folder}; echo $$ >> pids; {UNTIL_RELEASED}); echo $HEADWAY_ATTEMPT > out$0"
    job = lab.submit("--output", "out1", "--prefer", "a", "sh", "-c", script, 1)
    lab.pids(1)
    kill(lab.server_pid)
    lab.release()
    lab("wait", job)
    assert (lab.lines("out1"), lab.history(job)) == (["1"], [("a", None)])

    (lab.folder / "release").unlink()
    lab("worker", "wait", "--count", 2)
    job = lab.submit("--output", "out2", "--prefer", "a", "sh", "-c", script, 2)
    lab.pids(2)
    kill_machine(lab.workers["a"]["pid"])
    lab.pids(3)
    lab.release()
    lab("wait", job)
    until(lambda: names(lab.folder) == ["out1", "out2", "pids", "release"])
    assert lab.lines("out2") == ["2"]


def test_a_holder_that_its_peer_cannot_reach_is_relayed(lab, tmp_path):
    digest = noise(tmp_path / "data/only", 9 * MB)
    with two_hosts() as (near, far):
        lab.before = near.enter
        lab.open(host=near.address)
        # It can call out, but listens where only its own host can reach it.
        options = [*BARE, "--host", "127.0.0.1", "--root", f"data={tmp_path / 'data'}"]
        lab.join("hidden", options=options, before=far.enter)
        lab.join("peer", options=BARE)

        script = "sha256sum < $HEADWAY_ROOT_DATA/only"
        said = lab(
            "run", "--on", "peer", "--sandbox", "--input", "data:only", "--shell", script
        ).stdout

        assert said[:64] == digest
        lab.close()
        lab.before = []
