"""What tasks use, with real processes and a stand-in for NVML."""

import pytest

from tests.end_to_end.driver import PYTHON, until

MB = 1 << 20
WORK = """
import os, subprocess, sys, time
held = b"x" * (50 << 20)
spin = "import time\\nwhile time.process_time() < 0.1: pass"
while not os.path.exists("release"):
    subprocess.run([sys.executable, "-S", "-c", spin])
"""


@pytest.mark.contract
def test_a_task_shows_what_it_and_its_children_use_while_it_runs_and_afterwards(headway):
    job = headway.submit(PYTHON, "-c", WORK)

    def now():
        return headway.tasks(job)[0]["use"]["now"]

    until(lambda: (now()["cpus"] or 0) > 0.1 and now()["memory"] > 50 * MB)
    assert headway.json("worker", "list")["workers"][0]["use"]["memory"] > 50 * MB
    assert "% now, " in headway("show", job).stdout
    headway("pause", job)
    until(lambda: now()["cpus"] == 0)
    assert now()["memory"] > 50 * MB
    headway("resume", job)
    headway.release()
    headway("wait", job)

    use = headway.json("show", job)["use"]
    assert use["now"] == dict.fromkeys(["cpus", "memory", "gpus", "gpu_memory"])
    assert 0 < use["mean"]["cpus"] <= use["peak"]["cpus"] < 1.5
    assert 0 < use["mean"]["memory"] <= use["peak"]["memory"]
    assert use["peak"]["memory"] == headway.tasks(job)[0]["peak_memory"] > 50 * MB
    assert (use["mean"]["gpus"], use["peak"]["gpu_memory"]) == (None, None)
