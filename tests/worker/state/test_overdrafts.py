"""A task that has more of a GPU's memory than its part."""

import pytest

from headway.model.gpus import GpuNeeds, GpuSpec
from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptKey, Grant, Terms
from headway.model.resources import Needs, Offer
from headway.worker.state.events import (
    Exited,
    GpuMemoryMeasured,
    HeldElsewhere,
    Holding,
    OrdersReceived,
    Signal,
    SignalKind,
    Spawn,
)
from headway.worker.state.machine import LeaseMachine
from headway.worker.state.overdrafts import MAX_OVERDRAFT_GRACE_SECONDS, OVERDRAFT_SECONDS

G = 1 << 30
FINE = Outcome(0, 1, exit_code=0)
GREEDY, MODEST = AttemptKey(1, 1, 1), AttemptKey(2, 1, 1)
ENDED = [Signal(GREEDY, SignalKind.TERMINATE)]


@pytest.fixture
def machine():
    return LeaseMachine(Offer(8, G, gpus=("0", "1"), gpu_specs={"0": GpuSpec("A100", 40 * G)}))


@pytest.fixture
def handle(machine):
    def handle(now, *events):
        actions = machine.handle(events, now)
        machine.check_invariants()
        return [action.key if isinstance(action, Spawn) else action for action in actions]

    return handle


def grant(key, gpu="0", share=250, memory=0, grace=10, **terms):
    needs = Needs(gpus=1, each_gpu=GpuNeeds(share, memory))
    terms = Terms(key.job, key.job, needs, 1, (gpu,), None, grace, **terms)
    return OrdersReceived([Grant(terms, ((1, 1),))], 0)


def has(key, gigabytes, gpu="0"):
    return GpuMemoryMeasured(key, gpu, gigabytes * G)


def test_only_the_task_that_is_over_its_part_is_ended_and_it_fails_however_it_exits(handle):
    handle(0, grant(GREEDY), grant(MODEST))

    assert handle(2, has(GREEDY, 10), has(MODEST, 10)) == []
    assert handle(4, has(MODEST, 10), has(GREEDY, 11)) == ENDED
    assert handle(6, has(GREEDY, 0)) == []

    (ended,) = handle(7, Exited(GREEDY, FINE))
    assert ended.outcome.failure is Failure.MEMORY
    assert ended.outcome.message.startswith("It passed its part of GPU 0, which is 10G, with 11G")


def test_a_task_that_is_alone_on_its_gpu_may_use_all_of_it(handle):
    handle(0, grant(GREEDY), grant(MODEST, gpu="1"))

    assert handle(2, has(GREEDY, 39)) == []
    assert handle(3, Exited(GREEDY, FINE))[0].outcome == FINE


def test_nothing_is_enforced_on_a_gpu_whose_memory_is_not_known(handle):
    handle(0, grant(GREEDY, gpu="1"), grant(MODEST, gpu="1"))

    assert handle(2, has(GREEDY, 39, gpu="1")) == []


def test_a_neighbour_starts_only_once_the_task_that_is_over_has_saved_and_gone(handle):
    handle(0, grant(GREEDY, checkpoints=True, grace=3600))

    assert handle(2, has(GREEDY, 39), grant(MODEST)) == []
    assert handle(4, has(GREEDY, 39)) == [Signal(GREEDY, SignalKind.CHECKPOINT)]
    assert handle(3 + MAX_OVERDRAFT_GRACE_SECONDS) == []
    assert handle(4 + MAX_OVERDRAFT_GRACE_SECONDS) == [Signal(GREEDY, SignalKind.KILL)]
    assert handle(40, Exited(GREEDY, FINE))[-1] == MODEST


def test_a_task_that_is_back_within_its_part_when_a_neighbour_comes_runs_on(handle):
    handle(0, grant(GREEDY))
    handle(2, has(GREEDY, 39), grant(MODEST))

    assert handle(4, has(GREEDY, 9)) == [MODEST]


def test_when_the_readings_stop_nobody_is_ended_and_nobody_waits_for_ever(handle):
    handle(0, grant(GREEDY))
    handle(2, has(GREEDY, 39), grant(MODEST))

    assert handle(2 + OVERDRAFT_SECONDS) == [MODEST]


@pytest.mark.parametrize("other", [Holding(gpus={"0": 250}), Holding(awaited=frozenset("0"))])
def test_another_deputys_task_is_a_neighbour_whether_it_runs_or_waits(handle, machine, other):
    handle(0, grant(GREEDY))
    handle(2, has(GREEDY, 39))
    assert machine.holding().overdrawn == {"0"}

    assert handle(4, HeldElsewhere(other), has(GREEDY, 39)) == ENDED


def test_a_task_waits_for_a_gpu_that_another_deputys_has_overdrawn_and_says_so(handle, machine):
    overdrawn = Holding(gpus={"0": 250}, overdrawn=frozenset("0"))

    assert handle(0, HeldElsewhere(overdrawn), grant(MODEST)) == []
    assert machine.holding().awaited == {"0"}
    assert handle(1, HeldElsewhere(Holding())) == [MODEST]
    assert machine.holding() == Holding({"cpus": 1}, {"0": 250})
