"""A task finds what another machine has just written, though NFS remembers that it was missing."""

import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.end_to_end.driver import COMMAND, until
from tests.end_to_end.hung_mount import own_mounts
from tests.end_to_end.lab import Lab

BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Machine:
    """It has a kernel of its own, as far as Headway can tell, and `export` over NFS."""

    def __init__(self, mounts, export):
        self.mounts = mounts
        self.nfs = mounts.nfs(export)
        (boot_id := export.with_name(uuid.uuid4().hex)).write_text(uuid.uuid4().hex)
        subprocess.run([*mounts.enter(), "mount", "--bind", boot_id, BOOT_ID], check=True)

    def lacks(self, *paths):
        """Look for paths. The machine then remembers that they are missing."""
        return not any(self.mounts.inside(path).exists() for path in paths)


@pytest.fixture(scope="module")
def _lab(tmp_path_factory):
    """The server with its worker `near`, `far`, and `alone`, which shares no folder."""
    folder = tmp_path_factory.mktemp("nfs")
    with ExitStack() as stack:
        lab = Lab(folder / "home", folder)
        lab.export = folder / "nfs export"
        (lab.export / "checkpoints").mkdir(parents=True)
        lab.home.mkdir(0o700)
        (lab.home / "checkpoints").symlink_to(lab.export / "checkpoints")
        lab.near, lab.far = (Machine(stack.enter_context(own_mounts()), lab.export) for _ in "12")
        stack.callback(lab.close)
        lab("server", "start", "--name", "near", "--cpus", 2, before=lab.near.mounts.enter())
        lab("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
        lab("cluster", "ticket", lab.ticket)
        lab.join("far", options=["--cpus", 2], before=lab.far.mounts.enter())
        lab.join("alone", options=["--no-shared-fs"])
        yield lab


@pytest.fixture
def lab(_lab, tmp_path):
    """Its tasks can run `sh $GATE` to wait until the test makes the file `lab.opened`."""
    _lab.folder = _lab.export / tmp_path.name
    _lab.folder.mkdir()
    _lab.opened = tmp_path / "opened"
    (gate := tmp_path / "gate").write_text(f"until [ -e {_lab.opened} ]; do sleep 0.05; done")
    _lab.env["GATE"] = str(gate)
    yield _lab
    _lab.opened.touch()


def hide_from_far(lab, *names):
    assert lab.far.lacks(*(lab.folder / name for name in names))


def output_of(lab, job):
    lab("wait", job, code=None)
    assert lab.state(job) == "succeeded", lab("show", job).stdout
    return lab("logs", job).stdout


def test_the_stand_in_hides_a_file_until_its_folder_is_opened(lab):
    hide_from_far(lab, "out")
    (lab.folder / "out").touch()
    assert lab.far.lacks(lab.folder / "out")

    assert [*lab.far.mounts.inside(lab.folder).iterdir()]

    assert not lab.far.lacks(lab.folder / "out")


@pytest.mark.parametrize(
    ("path", "reads"),
    [
        ("out", ["--", "cat", "out"]),
        ("results/a/out", ["--shell", "--", "cd results; cd a; cat out"]),
        ("link/out", ["--shell", "--", "cd link; cat out"]),
        (".deep/a b/out", ["--", "cat", ".deep/a b/out"]),
        ("../other/out", ["--env", "DATA=../other", "--shell", "--", "cd $DATA; cat out"]),
        (".deep/a/out", ["--input", ".deep/a/out", "--shell", "--", "cd .deep; cd a; cat out"]),
        (".deep/a/out", ["--input", ".deep", "--shell", "--", "cd .deep; cd a; cat out"]),
        (".deep/out", ["--stdin", ".deep/out", "--", "cat"]),
    ],
)
def test_a_dependant_finds_the_output_before_it(lab, path, reads):
    (linked := lab.folder.with_suffix(".linked")).mkdir()
    (lab.folder / "link").symlink_to(f"../{linked.name}")
    (lab.folder / path).parent.mkdir(parents=True, exist_ok=True)
    first = lab.shell(f"sh $GATE; echo made > '{path}'", "--on", "near")
    second = lab.submit("--after", first, "--on", "far", *reads)
    hide_from_far(lab, path)

    lab.opened.touch()

    assert output_of(lab, second) == "made\n"


def test_each_task_of_a_sweep_finds_the_output_of_its_match(lab, tmp_path):
    """The two jobs take turns, and each reader looks for the next output before it is written."""
    sweep = ("--array", "1-4", "--env", f"TURNS={tmp_path}")
    writes = 'until [ -e "$TURNS/$N" ]; do sleep 0.05; done; echo $N > $N'
    reads = 'cat $N; test -e $((N + 1)); touch "$TURNS/$((N + 1))"'
    first = lab.shell(writes, *sweep, "--env", "N={index}", "--on", "near")
    second = lab.shell(reads, *sweep, "--env", "N={index}", "--on", "far", "--after-each", first)
    hide_from_far(lab, "1")

    (tmp_path / "1").touch()

    assert output_of(lab, second).split() == [*"1234"]


def test_a_row_on_nfs_is_found_after_a_row_on_a_local_disk(lab, tmp_path):
    hide_from_far(lab, "out")
    (lab.folder / "out").write_text("remote\n")
    (tmp_path / "out").write_text("local\n")
    (tmp_path / "rows.csv").write_text(f"path\nout\n{lab.folder}/out\n")
    lab.folder = tmp_path

    job = lab.shell('cat "$IN"', "--each-row", "rows.csv", "--env", "IN={path}", "--on", "far")

    assert output_of(lab, job) == "local\nremote\n"


def test_a_batch_script_finds_the_output_before_it(lab):
    (scratch := lab.export / "scratch/run").mkdir(parents=True)
    (lab.folder / "second.sh").write_text('#!/bin/sh\ncat "$SCRATCH/run/out"\n')
    first = lab.shell(f"sh $GATE; echo made > '{scratch}/out'", "--on", "near")
    options = ("--parsable", "-w", "far", f"--dependency=afterok:{first}", "second.sh")
    second = lab("slurm", "sbatch", *options, env={"SCRATCH": str(scratch.parent)}).stdout
    assert lab.far.lacks(scratch / "out")

    lab.opened.touch()

    assert output_of(lab, int(second)) == "made\n"


def test_a_folder_a_script_and_a_program_may_be_new(lab):
    (programs := lab.export / "bin").mkdir()
    lab("run", "true")
    lab.folder /= "new"
    assert lab.near.lacks(lab.folder)
    assert lab.far.lacks(lab.folder, programs / "tool")
    lab.folder.mkdir()
    lab("run", "--on", "far", "true")
    hide_from_far(lab, "script")
    for path in (lab.folder / "script", programs / "tool"):
        path.write_text("#!/bin/sh\necho ran\n")
        path.chmod(0o755)

    env = {"PATH": f"{lab.env['PATH']}:{programs}"}
    for program in ("./script", "tool"):
        assert lab("run", "--on", "far", program, env=env).stdout == "ran\n"


def test_a_task_that_comes_back_finds_its_checkpoint_and_keeps_its_log(lab):
    script = """
        cd "$(printenv HEADWAY_CHECKPOINT_DIR)"; echo "attempt $HEADWAY_ATTEMPT found $(cat state)"
        [ "$HEADWAY_ATTEMPT" = 2 ] || { touch began; sh $GATE; exit 1; }
    """
    options = ("--preempt", "checkpoint", "--retries", 1, "--stdout", "log", "--on", "far")
    job = lab.shell(script, *options)
    until(lambda: lab.lines("log"))
    lab.far.mounts.inside(lab.folder / "log").stat()
    began = until(lambda: next(lab.export.glob("checkpoints/**/began"), None))
    # This is what an attempt on another machine would leave.
    began.with_name("state").write_text("saved")
    with (lab.folder / "log").open("a") as log:
        log.write("elsewhere\n")

    lab.opened.touch()

    lab("wait", job)
    assert lab.lines("log") == ["attempt 1 found ", "elsewhere", "attempt 2 found saved"]


def test_an_output_that_another_machine_wrote_does_not_count_as_the_tasks_own(lab):
    lab("run", "--on", "far", "--shell", "echo old > out; stat out")
    (lab.folder / "out").write_text("newer")
    job = lab.submit("--on", "far", "--output", "out", "cat", "out")

    lab("wait", job, code=1)

    assert "has not written it" in lab.tasks(job)[0]["message"]


def test_a_sandbox_gets_the_files_as_another_machine_has_left_them(lab):
    (lab.folder / "data").mkdir()
    (lab.folder / "data/file").write_text("old\n")
    reads = ("--on", "alone", "--sandbox", "--input", "data", "cat", "data/file")
    assert lab("run", *reads).stdout == "old\n"

    lab("run", "--on", "far", "--shell", "echo newer > data/file")

    assert lab("run", *reads).stdout == "newer\n"


def test_a_task_finds_its_other_paths_though_one_that_it_names_hangs(lab):
    (hung := lab.folder / "hung").mkdir()
    (lab.folder / ".deep").mkdir()
    lab("run", "--on", "far", "true")
    hide_from_far(lab, ".deep/out")
    (lab.folder / ".deep/out").write_text("made\n")
    lab.far.mounts.hang(hung)

    try:
        assert lab("run", "--on", "far", "--shell", ": hung/a; cat .deep/out").stdout == "made\n"
    finally:
        lab.far.mounts.release()


SNAKEFILE = """
PARTS = expand(".parts/{n}/out", n=range(25))
rule total:
    input: PARTS
    output: ".totals/a/out"
    resources: headway_on="far"
    shell: "cat {input} | wc -l > {output}"
rule parts:
    output: PARTS
    resources: headway_on="near"
    shell: "for path in {output}; do echo made > $path; done"
"""


def test_snakemake_and_its_next_job_find_outputs_without_waiting(lab):
    (lab.folder / "Snakefile").write_text(SNAKEFILE)
    parts = [lab.folder / f".parts/{n}/out" for n in range(25)]
    for path in parts:
        path.parent.mkdir(parents=True)
    assert lab.far.lacks(*parts)
    snakemake = [Path(COMMAND).with_name("snakemake"), "--executor", "headway", "--jobs", "2"]
    env = lab.env | {"XDG_CACHE_HOME": str(lab.opened.parent)}

    with own_mounts() as mounts:
        Machine(mounts, lab.export)
        line = [*mounts.enter(lab.folder), *snakemake]
        result = subprocess.run(line, env=env, capture_output=True, text=True, timeout=300)

    assert (result.returncode, lab.lines(".totals/a/out")) == (0, ["25"]), result.stderr
    assert "missing files" not in result.stderr
