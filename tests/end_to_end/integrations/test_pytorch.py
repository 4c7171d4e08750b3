"""The PyTorch recipes of docs/recipes.md, with the real PyTorch and `torchrun`."""

import csv
import re
import subprocess

import pytest

from tests.end_to_end import recipes
from tests.end_to_end.driver import until
from tests.end_to_end.lab import Lab

STEPS = 1500
SAME_WEIGHTS = """
import sys, torch
one, other = map(torch.load, sys.argv[1:])
assert one and one.keys() == other.keys()
assert all(torch.equal(one[name], other[name]) for name in one)
"""

pytestmark = pytest.mark.timeout(900)


def with_our_steps(block):
    return re.sub(r"--steps \d+", f"--steps {STEPS}", block)


def printed(headway):
    """Not standard error, where `torchrun` logs a harmless traceback if its first node is quick."""
    return headway("logs", "last", "--stdout").stdout.splitlines()


def trains_on(headway):
    """Return once some more steps have been taken."""
    before = len(headway.lines("train.log"))
    until(lambda: len(headway.lines("train.log")) >= before + 20, seconds=300)


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    """The cluster after the recipe for two nodes. That is also the run that nothing interrupts."""
    folder = tmp_path_factory.mktemp("two-nodes")
    lab = Lab(folder / "home", folder)
    try:
        lab.open().join("one", "two")
        recipes.enter_examples(lab, folder / "examples")
        (block,) = recipes.blocks("Training on two nodes")
        recipes.run(lab, with_our_steps(block))
        yield lab
    finally:
        lab.close()


def test_a_sweep_ends_in_a_table_with_the_best_run_first(fresh):
    fresh("server", "start", "--cpus", 2)
    recipes.enter_examples(fresh, fresh.folder / "examples")
    (block,) = recipes.blocks("A PyTorch sweep")

    output = recipes.run(fresh, block)

    assert re.findall(r"(?m)^\d +succeeded +(\S+)", output) == ["1e-2", "1e-2", "1e-4", "1e-4"]
    assert "[4 lr=1e-2 seed=2] epoch 200 loss" in output
    rows = list(csv.DictReader(fresh.lines("results.csv")))
    assert [float(row["accuracy"]) > 0.95 for row in rows] == [False, False, True, True]
    assert len(list((fresh.folder / "models").iterdir())) == 4


def test_two_nodes_train_one_model(two_nodes):
    assert two_nodes.state("last") == "succeeded"
    # Only rank 0 prints. Two separate runs would each print every step.
    steps = [line.split()[1] for line in printed(two_nodes)]
    assert steps == [str(step) for step in range(STEPS)]
    assert (two_nodes.folder / "model.pt").exists()


@pytest.mark.parametrize("place", ["in place", "sandbox"])
def test_a_run_that_is_checkpointed_twice_ends_as_one_that_is_not(two_nodes, lab, place):
    submit, cut_short, resume = recipes.blocks("Training that resumes from a checkpoint")
    if place == "sandbox":
        lab.open().join("far", options=["--no-shared-fs", "--cpus", 2])
        submit = submit.replace("submit", "submit --input ddp.sh --input ddp.py --output model.pt")
    else:
        lab("server", "start", "--cpus", 2)
    recipes.enter_examples(lab, lab.folder / "examples")
    lab.env["GLOO_SOCKET_IFNAME"] = "lo"

    recipes.run(lab, with_our_steps(submit))
    trains_on(lab)
    lab("book", "--cpus", 2, "--from", "earliest", "--for", "2s")
    until(lambda: len(lab.history("last")) == 2)
    trains_on(lab)
    assert "It ran out of time" in recipes.run(lab, cut_short)
    assert not (lab.folder / "model.pt").exists()
    assert "Checkpointed for b1" in recipes.run(lab, resume)

    history = lab.json("show", "last.1")["history"]
    ends = [(attempt["failure"], attempt["checkpointed"]) for attempt in history]
    assert ends == [(None, True), ("time", True), (None, False)]
    *losses, last = lab.lines("train.log")
    assert last == "published by attempt 3"
    assert losses == printed(two_nodes)
    models = [each.folder / "model.pt" for each in (two_nodes, lab)]
    subprocess.run([recipes.BIN / "python", "-c", SAME_WEIGHTS, *models], check=True)
