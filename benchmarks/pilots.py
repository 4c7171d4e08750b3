"""Pilots on a real Slurm with two nodes of 4 CPUs: their rate of short tasks, and their polling."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Figure, Server, seconds
from tests import sites

TASKS = 1000
ARRAY = 120
"""An array's rate does not depend on its length, and one of 1,000 would take minutes."""
ROUNDS = 3
WATCH_SECONDS = 60
SITE = '[sites.campus]\nkind = "slurm"\nmax_pilots = 2\ncpus = 4\nmemory = "1G"\n'


def throughput() -> Iterator[Figure]:
    if reason := sites.lacking():
        print(f"Skipped: {reason}.")
        return
    with sites.running("slurm") as (_, variables):
        os.environ.update(variables)
        rates = [(TASKS / _through_pilots(), ARRAY / _as_an_array()) for _ in range(ROUNDS)]
        running, queued = _calls_of_squeue("main"), _calls_of_squeue("closed")
    ours, theirs = (statistics.median(each) for each in zip(*rates, strict=True))
    ratios = sorted(a / b for a, b in rates)
    detail = f"{ours:.0f}/s against {theirs:.1f}/s; ratios {ratios[0]:.0f} to {ratios[-1]:.0f}"
    name = "1,000 x /bin/true through pilots, against a job array"
    yield Figure(name, statistics.median(ratios), "x", detail=detail, at_least=100)
    name = f"Calls of squeue in {WATCH_SECONDS} s, for a pilot that"
    yield Figure(f"{name} runs", running, "calls", at_most=3, detail="with its worker's own")
    yield Figure(f"{name} is queued", queued, "calls", at_most=6)


@contextmanager
def _borrower(site: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        headway = Server(Path(folder))
        Path(folder, "sites.toml").write_text(site)
        headway("site", "apply", "sites.toml", "--host", "127.0.0.1")
        try:
            yield headway
        finally:
            headway("server", "stop", "--force")


def _through_pilots() -> float:
    """From `submit`, with no pilot yet, to the last result."""
    with _borrower(SITE) as headway:
        return seconds(lambda: headway("submit", "--wait", "--array", f"1-{TASKS}", "/bin/true"))


def _calls_of_squeue(partition: str) -> int:
    """From the `submit` of one long task, with no pilot yet."""
    with tempfile.TemporaryDirectory() as folder:
        calls, counter = Path(folder, "calls"), Path(folder, "squeue")
        calls.touch()
        counter.write_text(f'#!/bin/sh\necho >> {calls}\nexec {shutil.which("squeue")} "$@"\n')
        counter.chmod(0o755)
        terms = f'submit_args = ["--partition={partition}"]\nenv.PATH = "{folder}:{os.defpath}"\n'
        with _borrower(SITE + terms) as headway:
            headway("submit", "sleep", 2 * WATCH_SECONDS)
            time.sleep(WATCH_SECONDS)
            return len(calls.read_text())


def _as_an_array() -> float:
    began = time.perf_counter()
    options = ["--quiet", f"--array=1-{ARRAY}", "--output=/dev/null", "--wrap=/bin/true"]
    subprocess.run(["sbatch", *options], cwd="/", check=True)
    while subprocess.check_output(["squeue", "--noheader"]):
        time.sleep(0.25)
    return time.perf_counter() - began
