"""Upgrading from one built wheel to the next, under running tasks."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import version

from tests.end_to_end.driver import alive, until
from tests.end_to_end.integrations.test_outliving import COUNTS, assert_whole
from tests.end_to_end.public import PROJECT, add_packages

NEXT = "99.0.0"


def build(folder, edits=()):
    """A wheel of this source, with each pattern replaced once in its file."""
    shutil.copytree(PROJECT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, folder)
    for name, pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, (folder / name).read_text(), flags=re.M)
        assert count == 1, pattern
        (folder / name).write_text(text)
    subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--wheel", folder], check=True)
    (wheel,) = folder.glob("dist/*.whl")
    return wheel


def test_tasks_run_through_an_upgrade_that_changes_both_protocols(lab, tmp_path):
    old = build(tmp_path / "old")
    new = build(
        tmp_path / "new",
        [
            ("pyproject.toml", r'^version = ".*"', f'version = "{NEXT}"'),
            ("src/headway/model/messages.py", r"^PROTOCOL = \d+", r"\g<0> + 1"),
            (
                "src/headway/model/messages.py",
                r"^\n\nclass TaskHistory\(",  # What follows the last field of `Terms`.
                r"    new: int = 7\n\g<0>",
            ),
            ("src/headway/worker/state/protocol.py", r"^PROTOCOL = \d+", r"\g<0> + 1"),
        ],
    )
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
    add_packages(python, "--compile-bytecode", old)
    lab.command = str(python.with_name("headway"))
    lab.open("--name", "home", "--cpus", 3).join("far", options=["--cpus", 3, "--no-shared-fs"])
    script = f"(cd {lab.folder}; {COUNTS}); echo made > $HEADWAY_WORKER"
    jobs = [lab.shell(script, "--on", x, "--output", x, "--no-rerun") for x in ("home", "far")]
    doomed = lab.shell(
        f"echo $PPID $$ > {lab.folder}/old; exec sleep 600", "--on", "far", "--sandbox"
    )
    pids = lab.pids(2)
    deputy, sleeper = map(int, until(lambda: lab.lines("old"))[0].split())
    assert {each["version"] for each in lab.workers.values()} == {version("headway")}

    add_packages(python, "--compile-bytecode", new)
    lab("server", "restart")
    until(
        lambda: [(x["version"], x["state"]) for x in lab.workers.values()] == [(NEXT, "ready")] * 2
    )

    assert all(map(alive, pids))
    assert int(lab("run", "--on", "far", "--sandbox", "--shell", "echo $PPID").stdout) != deputy
    lab("cancel", doomed)
    lab.release()
    lab("wait", *jobs)
    for job, worker in zip(jobs, ("home", "far"), strict=True):
        assert (lab.history(job), lab.lines(worker)) == ([(worker, None)], ["made"])
        assert_whole(lab("logs", job).stdout)
    until(lambda: not (alive(sleeper) or alive(deputy)))
