"""What `--snapshot` costs, in a git repository of 2,000 files."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, Server, server

FILES = 2000
FILE_BYTES = 8000
ROUNDS = 5
TASKS = 500


def cost() -> Iterator[Figure]:
    with server("--cpus", 2) as headway:
        project = headway.folder / "project"
        _make_repository(project)
        submit = ("submit", "--cwd", project)
        held = (*submit, "--not-before", "+1d")
        first = _seconds(headway, *held, "--snapshot", "true")
        yield Figure(f"First snapshot of {FILES:,} files", first, "s")
        seconds = []
        for round in range(ROUNDS):
            (project / "package0" / "module0.py").write_text(f"ROUND = {round}\n")
            seconds.append(_seconds(headway, *held, "--snapshot", "true"))
        plain = statistics.median(_seconds(headway, *held, "true") for _ in range(ROUNDS))
        yield Figure(
            f"Second snapshot of {FILES:,} files, one changed",
            statistics.median(seconds),
            "s",
            at_most=1,
            detail=f"the whole submit; {plain:.2f} s without --snapshot",
        )
        sweep = (*submit, "--wait", "--array", f"1-{TASKS}")
        without = _seconds(headway, *sweep, "true")
        yield Figure(
            f"{TASKS} tasks of `true` on that snapshot",
            _seconds(headway, *sweep, "--snapshot", "true"),
            "s",
            detail=f"{without:.2f} s without --snapshot",
        )


def _make_repository(project: Path) -> None:
    for number in range(FILES):
        path = project / f"package{number % 100}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"DATA = '{os.urandom(FILE_BYTES // 2).hex()}'\n")
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Begin"]):
        subprocess.run([*git, *arguments], cwd=project, check=True, capture_output=True)


def _seconds(headway: Server, *arguments: object) -> float:
    began = time.perf_counter()
    headway(*arguments)
    return time.perf_counter() - began
