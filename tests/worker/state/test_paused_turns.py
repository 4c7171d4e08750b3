"""Paused tasks run now and then, since the tasks that have their CPUs may wait for their locks."""

import pytest

from headway.model.messages import AttemptKey, Grant, Terms
from headway.model.resources import Needs, Offer
from headway.worker.state.events import CpusMeasured, OrdersReceived, Signal, SignalKind, Spawn
from headway.worker.state.machine import LeaseMachine

STOP, CONTINUE, TERMINATE = SignalKind.STOP, SignalKind.CONTINUE, SignalKind.TERMINATE
PARKED = {"pause_at": 0, "takes_turns": True}


class Deputy:
    """Each job has one lease and one task."""

    def __init__(self, cpus=1):
        self.machine, self.now = LeaseMachine(Offer(cpus, 100)), 0

    def handle(self, event):
        actions = self.machine.handle([event], self.now)
        self.machine.check_invariants()
        return actions

    def grant(self, job, attempts=(), time=None, **terms):
        terms = Terms(job, job, Needs(), width=1, gpus=(), time=time, grace=1000, **terms)
        return self.handle(OrdersReceived([Grant(terms, attempts)], 0))

    def start(self, job):
        assert any(isinstance(action, Spawn) for action in self.grant(job, ((1, 1),)))

    def park(self, job, **terms):
        self.start(job)
        self.grant(job, **PARKED | terms)

    def signals(self, until, use):
        """Measure each second, with the CPUs that each job uses, and return what is signalled."""
        measured, signals = CpusMeasured({AttemptKey(job, 1, 1): use[job] for job in use}), []
        while self.now < until:
            self.now += 1
            actions = self.handle(measured)
            signals += [(self.now, x.key.job, x.kind) for x in actions if isinstance(x, Signal)]
        return signals


def test_a_paused_task_runs_for_as_long_as_the_task_with_its_cpu_sleeps():
    deputy = Deputy()
    deputy.park(1)
    deputy.start(2)

    assert deputy.signals(until=1000, use={2: 0.01}) == [(61, 1, CONTINUE)]
    assert deputy.signals(until=1100, use={2: 1.0}) == [(1001, 1, STOP)]


@pytest.mark.parametrize("use", [1.0, None])
def test_beside_a_busy_task_each_has_a_brief_turn_in_rotation(use):
    deputy = Deputy()
    deputy.park(1), deputy.park(2)
    deputy.start(3)

    assert deputy.signals(until=700, use={3: use}) == [
        (301, 2, CONTINUE),
        (306, 2, STOP),
        (601, 1, CONTINUE),
        (606, 1, STOP),
    ]


def test_only_as_many_run_as_there_are_idle_cpus():
    deputy = Deputy(cpus=3)
    for job in (1, 2, 3):
        deputy.park(job)
    deputy.start(4), deputy.start(5)

    assert deputy.signals(until=200, use={4: 0.0, 5: 1.0}) == [(61, 1, CONTINUE), (61, 2, CONTINUE)]


def test_a_turn_holds_no_cpu_and_ends_when_its_terms_allow_none():
    deputy = Deputy(cpus=2)
    deputy.park(1)
    deputy.start(2)
    deputy.signals(until=100, use={2: 0.0})

    deputy.start(3)
    assert Signal(AttemptKey(1, 1, 1), STOP) in deputy.grant(1, pause_at=0)
    assert deputy.signals(until=1000, use={2: 0.0, 3: 0.0}) == []


def test_a_task_that_goes_on_during_its_turn_holds_its_cpu_again():
    deputy = Deputy(cpus=2)
    deputy.park(1)
    deputy.start(2)
    deputy.signals(until=100, use={2: 0.0})

    deputy.grant(1)

    assert deputy.machine.holding().amounts["cpus"] == 2
    assert deputy.signals(until=1000, use={1: 1.0, 2: 1.0}) == []


def test_turns_count_against_the_time_limit():
    deputy = Deputy()
    deputy.park(1, time=100)
    deputy.start(2)

    assert deputy.signals(until=400, use={2: 0.0}) == [(61, 1, CONTINUE), (161, 1, TERMINATE)]
