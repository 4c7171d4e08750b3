"""Trouble with one task, or with what the machine provides, spreads no further than it must."""

import errno
import fcntl
import os
import shutil
from pathlib import Path

import pytest

import headway as package
from tests.end_to_end.driver import until


@pytest.mark.contract
def test_a_latin1_script_name_without_its_folder_fails_only_its_task(headway):
    script = headway.folder / os.fsdecode(b"caf\xe9.sh")
    script.write_text("#!/bin/sh\n")
    script.chmod(0o755)

    job = headway.submit("--", b"caf\xe9.sh")
    headway("wait", job, code=None)

    (task,) = headway.tasks(job)
    assert task["failure"] == "start"
    assert task["message"].endswith("Write ./caf\\xe9.sh.")


def with_open_files(limit):
    return ["sh", "-c", f'ulimit -n {limit}; exec "$@"', "sh"]


def test_256_tasks_run_at_once_with_whole_logs_under_a_limit_of_1024_open_files(fresh):
    fresh("server", "start", "--cpus", 256, before=with_open_files(1024))
    (fresh.folder / "lines").write_text("x\n" * 256)
    script = "echo out; echo err >&2; flock -s gate echo end"
    logs = fresh.home / "logs"

    with open(fresh.folder / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        job = fresh.shell(f": {{line}}; {script}", "--each-line", "lines")
        until(lambda: len(list(logs.glob("*/*/*.std*"))) == 2 * 256)
    fresh("wait", job)

    assert [log.read_text() for log in logs.glob("*/*/*.stdout")] == ["out\nend\n"] * 256


def test_tasks_beyond_the_limit_of_open_files_wait_their_turn(fresh):
    fresh("server", "start", "--cpus", 80, before=with_open_files(128))
    (fresh.folder / "lines").write_text("x\n" * 80)

    fresh("wait", fresh.shell("echo {line}; echo err >&2; sleep 0.2", "--each-line", "lines"))

    assert "allows only 24 tasks at once" in (fresh.home / "server.log").read_text()


def test_a_worker_handles_files_after_its_installation_is_removed(fresh, tmp_path):
    installation = tmp_path / "installation"
    shutil.copytree(Path(package.__file__).parent, installation / "headway")
    fresh("server", "start", env={"PYTHONPATH": str(installation)})
    fresh("run", "--", "true")
    worker = fresh.worker_pid
    (fresh.folder / "in").write_text("data\n")

    shutil.rmtree(installation)
    fresh("run", "--input", "in", "--output", "out", "--", "cp", "in", "out")

    assert (fresh.lines("out"), fresh.worker_pid) == (["data"], worker)


def without_flock(folder, code):
    """Variables under which Python's `flock` fails, as on a file system that has none."""
    (folder / "sitecustomize.py").write_text(
        f"import fcntl, os\ndef flock(*_): raise OSError({code}, os.strerror({code}))\n"
        "fcntl.flock = flock\n"
    )
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    ("command", "code"),
    [("run -- true", errno.ENOLCK), ("server start --foreground", errno.ENOSYS)],
)
def test_a_state_folder_without_flock_is_refused_with_the_remedy(fresh, tmp_path, command, code):
    result = fresh(*command.split(), env=without_flock(tmp_path, code), code=None)

    assert result.returncode != 0
    assert "does not provide flock" in result.stderr
    assert "Set HEADWAY_HOME to a folder on a local disk" in result.stderr
