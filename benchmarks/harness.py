"""What the benchmarks share: a server of their own, timing in turns, and one form of result."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = str(Path(sys.executable).with_name("headway"))


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_most: float | None = None
    detail: str = ""
    at_least: float | None = None

    @property
    def met(self) -> bool:
        if self.at_least is not None:
            return self.value >= self.at_least
        return self.at_most is None or self.value <= self.at_most

    def __str__(self) -> str:
        target = "" if self.at_most is None else f"at most {self.at_most:g}"
        target = target if self.at_least is None else f"at least {self.at_least:g}"
        verdict = "" if self.met else "MISSED"
        value = f"{self.value:.2f} {self.unit}"
        return f"{self.name:<58} {value:>12}  {target:<14}{verdict:<7}{self.detail}".rstrip()


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = folder / "home"

    def __call__(self, *arguments: object) -> str:
        return subprocess.run(
            [COMMAND, *map(str, arguments)],
            env=os.environ | {"HEADWAY_HOME": str(self.home)},
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    def json(self, *arguments: object) -> Any:
        return json.loads(self(*arguments, "--json"))


@contextmanager
def server(*options: object, config: str = "") -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        headway = Server(Path(folder))
        if config:
            headway.home.mkdir()
            (headway.home / "config.toml").write_text(config)
        headway("server", "start", *options)
        try:
            yield headway
        finally:
            headway("server", "stop", "--force")


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def ratio(
    name: str,
    ours: Callable[[], object],
    baseline: Callable[[], object],
    rounds: int,
    at_most: float | None = None,
) -> Figure:
    """The median ratio of two actions that take turns, so that noise falls on both alike."""
    pairs = [(seconds(ours), seconds(baseline)) for _ in range(rounds)]
    ratios = [a / b for a, b in pairs]
    a, b = (statistics.median(times) for times in zip(*pairs, strict=True))
    detail = f"{a:.3f} s against {b:.3f} s; ratios {min(ratios):.2f} to {max(ratios):.2f}"
    return Figure(name, statistics.median(ratios), "x", at_most, detail)
