"""Short tasks through pilots, against a job array, on a real Slurm with two nodes of 4 CPUs."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, Server, seconds
from tests import sites

TASKS = 1000
ARRAY = 120
"""An array's rate does not depend on its length, and one of 1,000 would take minutes."""
ROUNDS = 3
SITE = '[sites.campus]\nkind = "slurm"\nmax_pilots = 2\ncpus = 4\nmemory = "1G"\n'


def throughput() -> Iterator[Figure]:
    if reason := sites.lacking():
        print(f"Skipped: {reason}.")
        return
    with sites.running("slurm") as (_, variables):
        os.environ.update(variables)
        rates = [(TASKS / _through_pilots(), ARRAY / _as_an_array()) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(each) for each in zip(*rates, strict=True))
    ratios = sorted(a / b for a, b in rates)
    detail = f"{ours:.0f}/s against {theirs:.1f}/s; ratios {ratios[0]:.0f} to {ratios[-1]:.0f}"
    name = "1,000 x /bin/true through pilots, against a job array"
    yield Figure(name, statistics.median(ratios), "x", detail=detail, at_least=20)


def _through_pilots() -> float:
    """From `submit`, with no pilot yet, to the last result."""
    with tempfile.TemporaryDirectory() as folder:
        headway = Server(Path(folder))
        Path(folder, "sites.toml").write_text(SITE)
        headway("site", "apply", "sites.toml", "--host", "127.0.0.1")
        try:
            return seconds(
                lambda: headway("submit", "--wait", "--array", f"1-{TASKS}", "/bin/true")
            )
        finally:
            headway("server", "stop", "--force")


def _as_an_array() -> float:
    began = time.perf_counter()
    options = ["--quiet", f"--array=1-{ARRAY}", "--output=/dev/null", "--wrap=/bin/true"]
    subprocess.run(["sbatch", *options], cwd="/", check=True)
    while subprocess.check_output(["squeue", "--noheader"]):
        time.sleep(0.25)
    return time.perf_counter() - began
