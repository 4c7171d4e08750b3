"""A real training run, started by a bash script through `torchrun`."""

import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.end_to_end.driver import until

PROJECT = Path(__file__).parents[3]
BIN = PROJECT / ".venv/integrations/bin"
SCRIPT = PROJECT / "examples/ddp.sh"
STEPS = 1500
SAME_WEIGHTS = """
import sys, torch
one, other = map(torch.load, sys.argv[1:])
assert one and one.keys() == other.keys()
assert all(torch.equal(one[name], other[name]) for name in one)
"""

pytestmark = pytest.mark.timeout(900)


def train(headway, folder):
    (headway.folder / folder).mkdir()
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo"}
    files = ("--cwd", folder, "--stdout", "train.log", "--output", "model.pt")
    terms = ("--cpus", 2, "--preempt", "checkpoint", "--grace", "15s", "--time", "1h")
    return headway.submit(*files, *terms, "--", SCRIPT, "--steps", STEPS, env=env)


def trains_on(headway, log):
    """Return once some more steps have been taken."""
    before = len(headway.lines(log))
    until(lambda: len(headway.lines(log)) >= before + 20, seconds=300)


@pytest.mark.parametrize("place", ["in place", "sandbox"])
def test_a_run_that_is_checkpointed_twice_ends_as_one_that_is_not(lab, place):
    if place == "sandbox":
        lab.open().join("far", options=["--no-shared-fs", "--cpus", 2])
    else:
        lab("server", "start", "--cpus", 2)
    straight = train(lab, "straight")
    until(lambda: lab.state(straight) not in ("waiting", "running"), seconds=600)

    job = train(lab, "stopped")
    trains_on(lab, "stopped/train.log")
    lab("book", "--cpus", 2, "--from", "earliest", "--for", "2s")
    until(lambda: len(lab.history(job)) == 2)
    trains_on(lab, "stopped/train.log")
    # The limit is set only now, so that it falls in mid-training however fast the machine is.
    ran = datetime.now(UTC) - datetime.fromisoformat(lab.tasks(job)[0]["started"])
    lab("update", job, "--time", f"{ran.total_seconds() + 1:.0f}s")
    lab("wait", job, code=1)
    assert not (lab.folder / "stopped/model.pt").exists()
    lab("retry", job, "--time", "1h")
    until(lambda: lab.state(job) not in ("waiting", "running"), seconds=600)

    history = lab.json("show", f"{job}.1")["history"]
    ends = [(attempt["failure"], attempt["checkpointed"]) for attempt in history]
    assert ends == [(None, True), ("time", True), (None, False)]
    assert "Checkpointed for b1" in lab("show", job).stdout
    *losses, last = lab.lines("stopped/train.log")
    assert (len(losses), last) == (STEPS, "published by attempt 3")
    assert losses == lab.lines("straight/train.log")[:-1]
    models = [lab.folder / name / "model.pt" for name in ("straight", "stopped")]
    subprocess.run([BIN / "python", "-c", SAME_WEIGHTS, *models], check=True)
