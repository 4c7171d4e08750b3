"""`--snapshot`, through a real server: git, editable installs, and workers without the folder."""

import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from headway import Client
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, kill_machine, until
from tests.end_to_end.lab import Lab


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    line = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(line, cwd=folder, check=True, capture_output=True, text=True).stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write(folder, files)
    for arguments in (["init"], ["add", "."], ["commit", "--message", "."]):
        git(folder, *arguments)


@pytest.fixture(scope="module")
def _lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    lab = Lab(folder / "home", folder).open("--name", "head", "--cpus", 4)
    lab.join("apart", options=["--no-shared-fs"])
    yield lab
    lab.close()


@pytest.fixture
def lab(_lab, tmp_path):
    _lab.folder = tmp_path / "project"
    commit(_lab.folder, {".gitignore": "data/\n*.h5\n.venv\nrelease\n", "config": "one\n"})
    yield _lab
    _lab.release()


def held(lab, command, **options):
    """A job that starts only once the test calls `finish`."""
    with Client(lab.home) as client:
        options = {"cwd": lab.folder, "shell": isinstance(command, str)} | options
        return client.submit(command, snapshot=True, held=True, **options).id


def finish(lab, job):
    lab("resume", job)
    lab("wait", job)
    return lab("logs", job).stdout


def test_a_sweep_runs_the_code_that_was_submitted(lab, tmp_path):
    root = lab.folder
    commit(tmp_path / "vendor", {"tool.py": "V = 'one'\n"})
    git(root, "submodule", "add", tmp_path / "vendor", "sub/vendor")
    train = (
        "import os, sys, model, vendor.tool\n"
        "os.makedirs('results', exist_ok=True)\n"
        "open(f'results/{sys.argv[1]}', 'w').close()\n"
        "print(sys.argv[1], file=open('all.csv', 'a'))\n"
        "found = [open(x).read().strip() for x in ('../config', '../data/a', 'b.h5')]\n"
        "print(model.V, vendor.tool.V, *found, os.popen('git rev-parse HEAD').read().strip())\n"
    )
    commit(root, {"sub/train.py": train, "gone": "", "data/a": "a", "sub/b.h5": "b"})
    (root / "gone").unlink()
    write(root, {"lib/model.py": "V = 'one'\n"})
    head = git(root, "rev-parse", "HEAD").strip()
    command = [PYTHON, root / "sub" / "train.py", "{index}"]
    job = held(lab, command, array="1-6", cwd=root / "sub", env={"PYTHONPATH": str(root / "lib")})
    edit = "V = 'two'\n"
    commit(root, {"config": "two\n", "lib/model.py": edit, "sub/vendor/tool.py": edit})
    git(root, "clean", "-dfx", "--exclude=!data/", "--exclude=!*.h5")
    write(root, {"data/a": "a", "sub/b.h5": "b"})
    (root / "sub" / "train.py").unlink()
    assert finish(lab, job) == f"one one one a b {head}\n" * 6
    assert sorted(os.listdir(root / "sub" / "results")) == sorted(lab.lines("sub/all.csv"))
    assert len(lab.lines("sub/all.csv")) == 6
    assert ".headway" not in git(root, "status", "--porcelain")
    assert lab.json("show", job)["snapshot"]["folder"] == str(root)
    assert "Snapshot" in lab("show", job).stdout


@pytest.mark.parametrize("package", ["pkg", "src/pkg"])
def test_an_editable_install_imports_the_frozen_files(lab, package):
    """setuptools gives a flat layout a finder, and a src layout a path in a .pth file."""
    root = lab.folder
    project = '[project]\nname = "pkg"\nversion = "1"\nscripts = {tell = "pkg.cli:main"}\n'
    files = {"pyproject.toml": project, f"{package}/__init__.py": ""}
    commit(root, files | {f"{package}/cli.py": "def main(): print('one')\n"})
    venv.create(root / ".venv", symlinks=True)
    (site,) = root.glob(".venv/lib/*/site-packages")
    tools = Path(PYTHON).parents[1] / "integrations" / site.relative_to(root / ".venv")
    install = ["-m", "pip", "install", "--no-build-isolation", "--no-index", "--editable", "."]
    env = os.environ | {"PYTHONPATH": f"{tools}:{Path(pytest.__file__).parents[1]}"}
    subprocess.run([root / ".venv/bin/python", *install], cwd=root, env=env, check=True)
    line = f"cd /; {root}/.venv/bin/tell"
    edited, removed = held(lab, line), held(lab, line)
    write(root, {f"{package}/cli.py": "def main(): print('two')\n"})
    assert finish(lab, edited) == "one\n"
    shutil.rmtree(root / package.split("/")[0])
    assert finish(lab, removed) == "one\n"


def test_python_is_led_to_the_frozen_files_from_within_a_script(lab):
    root = lab.folder
    main = (
        f"import shutil, sys\nsys.path.insert(0, '{root}/lib')\n"
        "import model\nshutil.rmtree('data')\nprint('one', model.V)\n"
    )
    files = {"go.sh": f"{PYTHON} {root}/main.py\n", "main.py": main, "lib/model.py": "V = 'one'\n"}
    write(root, files | {"data/a": ""})
    job = held(lab, "sh go.sh")
    write(root, {"main.py": "print('two')\n", "lib/model.py": "V = 'two'\n"})
    assert finish(lab, job) == "one one\n"


def test_what_a_task_writes_shows_at_once_and_outlasts_its_cancelling(lab):
    line = f"mkdir runs; echo 1 > runs/events; echo task > config; trap '' TERM; {UNTIL_RELEASED}"
    job = lab.shell(line, "--snapshot", "--grace", "0.1s")
    until(lambda: lab.lines("runs/events") and lab.lines("config") == ["task"])
    lab.until_running(job)
    assert lab("exec", job, "--", "cat", "runs/events").stdout == "1\n"
    lab("cancel", job)
    lab("wait", job, code=1)
    assert not (lab.folder / "runs").is_symlink()
    assert lab.lines("runs/events") == ["1"]


def test_files_stay_in_place_while_a_task_waits_to_resume_and_move_if_it_never_does(lab):
    line = f"trap 'echo saved > runs/ckpt; exit' USR1; mkdir runs; {UNTIL_RELEASED}"
    job = lab.shell(line, "--snapshot", "--preempt", "checkpoint", "--on", "head")
    until((lab.folder / "runs").exists)
    urgent = ["--now", "--time", "1m", "--cpus", 4, "--on", "head"]
    other = lab.shell(f"touch started; {UNTIL_RELEASED}", *urgent)
    until((lab.folder / "started").exists)
    assert (lab.folder / "runs").is_symlink()
    assert "runs" not in git(lab.folder, "status", "--short")
    lab("cancel", job, other)
    until(lambda: "runs/" in git(lab.folder, "status", "--short"))
    assert not (lab.folder / "runs").is_symlink()
    assert lab.lines("runs/ckpt") == ["saved"]


def test_an_edit_is_kept_and_wait_says_so(lab):
    job = held(lab, "echo task > config")
    write(lab.folder, {"config": "mine\n"})
    lab("resume", job)
    assert f"the job's version is config.job{job}" in lab("wait", job).stderr
    assert (lab.lines("config"), lab.lines(f"config.job{job}")) == (["mine"], ["task"])


def test_a_retry_finds_its_checkpoint_and_a_dependent_task_the_outputs(lab):
    write(lab.folder, {"out/1": "stale\n", "out/2": "stale\n"})
    line = "[ -e ckpt{index} ] || { touch ckpt{index}; exit 1; }; echo new > out/{index}"
    first = held(lab, line, array="1-2", retries=1)
    options = ["--array", "1-2", "--after-each", first]
    dependants = [lab.shell("cat out/{index}", *options, *x) for x in ([], ["--snapshot"])]
    finish(lab, first)
    lab("wait", *dependants)
    assert [lab("logs", job).stdout for job in dependants] == ["new\nnew\n"] * 2


@pytest.mark.parametrize("worker", ["head", "apart"])
def test_declared_files_work_with_and_without_the_folder(lab, worker):
    write(lab.folder, {"sub/go": "cat ../config data/a\n", "sub/data/a": "a\n", "sub/out": "old\n"})
    files = {"input": ["go", "data"], "output": ["out", "new/x"], "stdout": "log"}
    line = "sh go | tee out new/x"
    job = held(lab, line, on=worker, cwd=lab.folder / "sub", **files)
    write(lab.folder, {"config": "two\n", "sub/out": "mine\n"})
    (lab.folder / "sub" / "go").unlink()
    finish(lab, job)
    for name in ("log", "new/x", f"out.job{job}"):
        assert lab.lines(f"sub/{name}") == ["one", "a"]
    assert lab.lines("sub/out") == ["mine"]
    finish(lab, held(lab, "cp out x; cp x out", on=worker, cwd=lab.folder / "sub", output="out"))


def test_a_digest_does_not_give_a_file_that_the_account_has_not_stored(lab):
    secret = held(lab, "true", on="apart", sandbox=True)
    finish(lab, secret)
    job = held(lab, "cat config", on="apart", sandbox=True)
    write(lab.folder, {"other": ""})
    forged = held(lab, "cat config", on="apart", sandbox=True)
    id = lab.json("show", forged)["snapshot"]["id"]
    for path in lab.folder.glob(f".headway-snapshots-*/*/exports/{id}/*"):
        if path.read_bytes() == b"one\n":
            path.unlink()
            path.write_text("own\n")
    assert finish(lab, job) == "one\n"
    lab("resume", forged)
    assert "The stored copy of config is damaged" in lab("wait", forged, code=1).stderr


def test_only_its_owner_may_reuse_a_snapshot(lab):
    job = held(lab, "cat config")
    finish(lab, job)
    write(lab.folder, {"config": "two\n"})
    again = int(lab("rerun", job).stdout)
    lab("wait", again)
    assert lab("logs", again).stdout == "one\n"
    other = lab.user("bob")
    assert other("rerun", job, code=None).returncode
    assert other("run", "--snapshot", "cat", "config").stdout == "two\n"


def test_a_folder_that_git_ignores_counts_as_outside_git(lab):
    write(lab.folder, {"data/go": "one\n"})
    job = held(lab, "cat go", cwd=lab.folder / "data")
    write(lab.folder, {"data/go": "two\n"})
    assert finish(lab, job) == "one\n"


def test_refusals_and_a_dry_run_store_nothing(lab):
    lab("submit", "--snapshot", "--dry-run", "true")
    assert lab(
        "submit", "--snapshot", "--time", "1h", "--deadline", "+1m", "true", code=None
    ).returncode
    at_home = lab("submit", "--snapshot", "true", env={"HOME": str(lab.folder)}, code=2)
    assert "project's own folder" in at_home.stderr
    with (lab.folder / "model.pt").open("wb") as file:
        file.truncate(1 << 30)
    assert "model.pt (1G)" in lab("submit", "--snapshot", "true", code=None).stderr
    assert not [*lab.folder.glob(".headway-*")]


def test_files_outlast_a_worker_that_dies_and_prune_frees_the_store(lab):
    worker = lab.join("doomed")
    line = f"echo saved > ckpt; echo > data/started; {UNTIL_RELEASED}"
    (lab.folder / "data").mkdir()
    job = lab.shell(line, "--snapshot", "--on", "doomed")
    until((lab.folder / "data" / "started").exists)
    kill_machine(lab.workers["doomed"]["pid"])
    worker.wait()
    until(lambda: lab.lines("ckpt") == ["saved"])
    lab("cancel", job)
    lab.join("doomed")  # The server then knows that the task is gone.
    lab("wait", job, code=1)
    until(lambda: not (lab.folder / "ckpt").is_symlink())
    lab("prune", "--older-than", "0s")
    assert sorted(os.listdir(lab.folder)) == [".git", ".gitignore", "ckpt", "config", "data"]
