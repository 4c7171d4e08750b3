from signal import SIGCONT, SIGUSR2

import pytest
from msgspec.structs import replace

from headway.model import messages, patience
from headway.model.commands import Command
from headway.model.gpus import GpuNeeds
from headway.model.jobs import EndWarning, Failure, Outcome, Recipient
from headway.model.messages import (
    AttemptKey,
    Ended,
    Grant,
    MemoryGrew,
    Paused,
    Recall,
    Returned,
    Stop,
    Terms,
)
from headway.model.resources import Needs, Offer
from headway.worker.state.events import (
    Adopted,
    Backgrounded,
    Exited,
    ExpectRestart,
    Explain,
    HeldElsewhere,
    Holding,
    Lingering,
    Measured,
    OrdersReceived,
    Orphaned,
    ReturnQueues,
    SendSignal,
    Signal,
    SignalKind,
    Spawn,
    Terminated,
)
from headway.worker.state.machine import LeaseMachine

FINE = Outcome(0, 1, exit_code=0)
TERMS = Terms(lease=1, job=1, needs=Needs(), width=1, gpus=(), time=None, grace=10)
FIRST = AttemptKey(1, 1, 1)


@pytest.fixture
def handle():
    machine = LeaseMachine(Offer(cpus=2, memory=100, gpus=("2", "3")))

    def handle(now, *events):
        actions = machine.handle(events, now)
        machine.check_invariants()
        return [action.key if isinstance(action, Spawn) else action for action in actions]

    return handle


def grant(*indexes, server_now=0, **terms):
    return OrdersReceived(
        [Grant(replace(TERMS, **terms), tuple((i, 1) for i in indexes))], -server_now
    )


def test_a_lane_starts_its_next_task_without_asking(handle):
    assert handle(0, grant(1, 2)) == [FIRST]
    assert handle(1, Exited(FIRST, FINE)) == [Ended(1, 1, 1, 1, FINE), AttemptKey(1, 2, 1)]


@pytest.mark.parametrize(
    "terms",
    [
        {"needs": Needs(cpus=2)},
        {"needs": Needs(memory=60)},
        {"needs": Needs(gpus=1), "gpus": ("3",)},
    ],
)
def test_a_resource_that_the_server_gives_twice_is_still_used_once(handle, terms):
    assert handle(0, grant(1, **terms), grant(2, lease=2, **terms)) == [FIRST]
    assert handle(1, Exited(FIRST, FINE))[-1] == AttemptKey(1, 2, 1)


@pytest.mark.parametrize("held", [Holding({"cpus": 2}), Holding(gpus={"3": 1})])
def test_what_another_deputy_holds_is_waited_for(handle, held):
    assert handle(0, HeldElsewhere(held), grant(1, needs=Needs(gpus=1), gpus=("3",))) == []
    assert handle(1, HeldElsewhere(Holding())) == [FIRST]


def part(index, share):
    needs = Needs(cpus=0, gpus=1, each_gpu=GpuNeeds(share))
    return grant(index, lease=index, needs=needs, gpus=("3",))


def test_parts_of_a_gpu_run_side_by_side_until_it_is_full(handle):
    assert handle(0, part(1, 250), part(2, 750), part(3, 1)) == [FIRST, AttemptKey(1, 2, 1)]
    assert handle(1, Exited(FIRST, FINE))[-1] == AttemptKey(1, 3, 1)


def test_a_whole_gpu_waits_for_the_last_of_its_parts(handle):
    handle(0, part(1, 250), part(2, 250), part(3, 1000))

    assert handle(1, Exited(FIRST, FINE)) == [Ended(1, 1, 1, 1, FINE)]
    assert handle(2, Exited(AttemptKey(1, 2, 1), FINE))[-1] == AttemptKey(1, 3, 1)


def test_a_part_starts_beside_another_deputys_only_if_both_fit(handle):
    assert handle(0, HeldElsewhere(Holding(gpus={"3": 500})), part(1, 250), part(2, 500)) == [FIRST]
    assert handle(1, HeldElsewhere(Holding(gpus={"3": 250}))) == [AttemptKey(1, 2, 1)]


def test_without_a_worker_a_task_checkpoints_and_is_gone_before_the_server_gives_it_up(handle):
    handle(0, grant(1, 2, checkpoints=True))
    given_up = 1000 + patience.seconds_for(1000)

    assert handle(1000, Orphaned()) == [Returned(1, ((2, 1),))]
    assert handle(given_up - 13) == []
    assert handle(given_up - 12) == [Signal(FIRST, SignalKind.CHECKPOINT)]
    assert handle(given_up - 2) == [Signal(FIRST, SignalKind.KILL)]
    assert handle(given_up, Exited(FIRST, FINE))[0].outcome.failure is Failure.LOST


def test_a_young_task_waits_as_long_as_the_server_does_for_a_worker_that_restarts(handle):
    handle(0, grant(1, grace=1))

    assert handle(1, ExpectRestart(), Orphaned()) == handle(57) == []
    assert handle(58) == [Signal(FIRST, SignalKind.TERMINATE)]


def test_a_task_that_is_adopted_in_time_keeps_only_its_own_limit(handle):
    handle(0, grant(1, time=500))
    handle(10, Orphaned())

    assert handle(15, Adopted()) == handle(499) == []
    assert handle(500) == [Signal(FIRST, SignalKind.TERMINATE)]


def test_a_recall_returns_only_what_has_not_started(handle):
    handle(0, grant(1, 2, 3))

    assert handle(0, OrdersReceived([Recall(1), Recall(9)], 0)) == [
        Returned(1, ((2, 1), (3, 1))),
        Returned(9, ()),
    ]


def test_a_task_that_could_outlast_its_lease_is_returned_whatever_the_clocks_say(handle):
    assert handle(0, grant(1, 2, server_now=5000, time=60, start_within=5)) == [FIRST]

    assert handle(6, Exited(FIRST, FINE))[1:] == [Returned(1, ((2, 1),))]


def test_the_time_limit_is_enforced_without_the_server(handle):
    handle(0, grant(1, 2, time=60))

    assert handle(59, ReturnQueues()) == [Returned(1, ((2, 1),))]
    assert handle(60) == [Signal(FIRST, SignalKind.TERMINATE)]
    assert handle(70) == [Signal(FIRST, SignalKind.KILL)]
    (ended,) = handle(70, Exited(FIRST, FINE))
    assert (ended.outcome.failure, ended.outcome.message) == (
        "time",
        "It passed its time limit of 1m.",
    )


def test_paused_time_does_not_count(handle):
    handle(0, grant(1, time=60))

    assert handle(50, grant(time=60, pause_at=0)) == [
        Signal(FIRST, SignalKind.STOP),
        Paused(1, 0, 0, 50),
    ]
    assert handle(500, grant(time=60)) == [Signal(FIRST, SignalKind.CONTINUE)]
    assert handle(509) == []
    assert handle(510) == [Signal(FIRST, SignalKind.TERMINATE)]


def test_passing_the_memory_limit_kills_at_once(handle):
    handle(0, grant(1, needs=Needs(memory=50)))

    assert handle(1, Measured(FIRST, 50)) == []
    assert handle(2, Measured(FIRST, 51)) == [Signal(FIRST, SignalKind.KILL)]
    assert handle(2, Exited(FIRST, FINE))[0].outcome.failure is Failure.MEMORY


def test_leftovers_are_ended_and_do_not_change_the_result(handle):
    handle(0, grant(1, time=5.5))

    assert handle(5, Lingering(FIRST)) == []
    assert handle(6) == [Signal(FIRST, SignalKind.TERMINATE)]
    assert handle(16) == [Signal(FIRST, SignalKind.KILL)]
    assert handle(16, Exited(FIRST, FINE)) == [Ended(1, 1, 1, 1, FINE)]


@pytest.mark.parametrize(("time", "limit"), [(None, 605), (900, 900)])
def test_background_work_has_the_time_limit_or_else_ten_minutes(handle, time, limit):
    handle(0, grant(1, time=time))

    assert handle(5, Backgrounded(FIRST)) == handle(limit - 1) == []
    assert handle(limit) == [Signal(FIRST, SignalKind.TERMINATE)]
    (ended,) = handle(limit, Exited(FIRST, FINE))
    assert (ended.outcome.failure, 'Add "wait"' in ended.outcome.message) == ("time", True)


def test_background_work_is_preempted_like_any_other(handle):
    handle(0, grant(1, evict_by=100, notice=10))
    handle(5, Backgrounded(FIRST))

    assert handle(90) == [Signal(FIRST, SignalKind.TERMINATE)]
    assert handle(91, Exited(FIRST, FINE))[0].outcome.interrupted


def test_a_task_is_asked_to_checkpoint_at_its_time_limit_and_its_helpers_are_then_ended(handle):
    handle(0, grant(1, time=60, checkpoints=True))

    assert handle(60) == [Signal(FIRST, SignalKind.CHECKPOINT)]
    assert handle(62, Lingering(FIRST)) == []
    assert handle(63) == [Signal(FIRST, SignalKind.TERMINATE)]
    assert handle(70) == [Signal(FIRST, SignalKind.KILL)]


def test_a_task_that_is_cancelled_is_not_asked_to_checkpoint(handle):
    handle(0, grant(1, checkpoints=True))

    assert handle(1, OrdersReceived([Stop(1, ((1, 1),))], 1)) == [
        Signal(FIRST, SignalKind.TERMINATE)
    ]


def test_a_lease_pauses_on_time_without_the_server_whatever_the_clocks_say(handle):
    handle(0, grant(1, server_now=5000, pause_at=5100, revision=7))

    assert handle(99) == []
    assert handle(100) == [Signal(FIRST, SignalKind.STOP), Paused(1, 7, 0, 100)]


@pytest.mark.parametrize(
    ("checkpoints", "kind"), [(False, SignalKind.TERMINATE), (True, SignalKind.CHECKPOINT)]
)
def test_a_lease_is_vacated_by_its_end_without_the_server(handle, checkpoints, kind):
    handle(0, grant(1, evict_by=100, notice=10, checkpoints=checkpoints))

    assert handle(89) == []
    assert handle(90) == [Signal(FIRST, kind)]
    assert handle(100) == [Signal(FIRST, SignalKind.KILL)]
    (ended,) = handle(100, Exited(FIRST, FINE))
    assert (ended.outcome.interrupted, ended.outcome.failure) == (True, None)


def test_an_eviction_does_not_wait_for_the_grace_of_a_time_limit(handle):
    handle(0, grant(1, time=95, evict_by=100))

    assert handle(95) == [Signal(FIRST, SignalKind.TERMINATE)]
    assert handle(100) == [Signal(FIRST, SignalKind.KILL)]


def test_a_task_can_leave_a_paused_lane_for_a_lease_of_its_own(handle):
    handle(0, grant(1, 2, 3, width=2, pause_at=10))
    handle(10)

    assert handle(11, grant(lease=2, adopts=(1, 1))) == [Signal(FIRST, SignalKind.CONTINUE)]
    assert handle(12, Exited(FIRST, FINE)) == [Ended(2, 1, 1, 1, FINE)]


def test_the_server_hears_only_of_memory_that_has_grown_much(handle):
    handle(0, grant(1))

    assert handle(1, Measured(FIRST, 1 << 20)) == []
    assert handle(2, Measured(FIRST, 1 << 30)) == [MemoryGrew(1, 1 << 30)]
    assert handle(3, Measured(FIRST, 1100 << 20)) == []


WARNED = Command((b"train",), b"/", warning=EndWarning(SIGUSR2, 60, Recipient.STEPS))
WARNING = SendSignal(FIRST, SIGUSR2, Recipient.STEPS)
TERMINATE = Signal(FIRST, SignalKind.TERMINATE)
KILL = Signal(FIRST, SignalKind.KILL)


def grant_of(command, **terms):
    return OrdersReceived([Grant(replace(TERMS, **terms), ((1, 1),), command)], 0)


def test_a_task_is_warned_once_of_each_time_limit(handle):
    handle(0, grant_of(WARNED, time=100))
    assert handle(39.9) == []
    assert handle(40) == [WARNING]
    assert handle(45, grant(time=100)) == []
    assert handle(50, grant(time=200)) == []
    assert handle(140) == [WARNING]
    assert handle(150, Exited(FIRST, FINE)) == [Ended(1, 1, 1, 1, FINE)]


@pytest.mark.parametrize(("limit", "warned_at"), [(20, 10), (60, 30)])
def test_a_warning_that_is_longer_than_the_limit_lets_the_task_start(handle, limit, warned_at):
    handle(0, grant_of(WARNED, time=limit))
    assert handle(warned_at - 0.1) == []
    assert handle(warned_at) == [WARNING]


def test_a_pause_puts_off_the_warning(handle):
    handle(0, grant_of(WARNED, time=100, pause_at=10))
    handle(10)
    assert handle(45) == []
    handle(50, grant(time=100))
    assert handle(79.9) == []
    assert handle(80) == [WARNING]


def test_an_eviction_warns_and_then_terminates_and_then_kills(handle):
    handle(0, grant_of(WARNED, evict_by=100, notice=70))
    assert [handle(now) for now in (30, 89.9, 90, 100)] == [[WARNING], [], [TERMINATE], [KILL]]


def test_a_task_that_exits_when_warned_of_an_eviction_has_not_succeeded(handle):
    handle(0, grant_of(WARNED, evict_by=100, notice=70))
    handle(30)
    handle(31, Lingering(FIRST))
    assert handle(32) == [TERMINATE]
    (ended,) = handle(32, Exited(FIRST, FINE))
    assert ended.outcome.interrupted


def test_a_stop_gives_no_warning_and_does_not_wait_out_an_earlier_one(handle):
    stop = OrdersReceived([Stop(1, ((1, 1),))], 0)
    handle(0, grant_of(WARNED, evict_by=100, notice=70))
    handle(30)
    assert [handle(31, stop), handle(41)] == [[TERMINATE], [KILL]]
    handle(41, Exited(FIRST, FINE))
    handle(50, grant_of(WARNED))
    assert handle(51, stop) == [TERMINATE]


def test_a_worker_that_leaves_warns_within_the_grace_time(handle):
    handle(0, grant_of(WARNED))
    assert handle(1, Terminated())[-1] == WARNING
    assert [handle(6), handle(11)] == [[TERMINATE], [KILL]]


def test_a_signal_goes_to_running_attempts_and_cannot_undo_a_pause(handle):
    def order(number):
        return OrdersReceived([messages.Signal(1, ((1, 1), (2, 1)), number, Recipient.STEPS)], 0)

    handle(0, grant(1, 2, pause_at=10))
    assert handle(1, order(SIGUSR2)) == [WARNING]
    handle(10)
    assert handle(11, order(SIGCONT)) == []


@pytest.mark.parametrize(
    ("terms", "events", "cause"),
    [
        ({"time": 60}, [], "It passed its time limit of 1m."),
        ({"evict_by": 70, "notice": 10}, [], "It was preempted."),
        ({}, [OrdersReceived([Stop(1, ((1, 1),))], 0)], "It was cancelled or requeued."),
        ({}, [Terminated()], "Its worker is stopping, or has lost the server."),
        ({}, [Lingering(FIRST)], None),
    ],
)
def test_an_end_is_explained_once_unless_the_command_has_exited(handle, terms, events, cause):
    handle(0, grant_of(replace(WARNED, warning=None, explain_end=True), **terms))
    actions = [*handle(60, *events), *handle(61, Terminated()), *handle(200)]
    assert [x.cause for x in actions if isinstance(x, Explain)] == ([cause] if cause else [])


def test_leftovers_that_are_to_be_ended_get_no_grace_time(handle):
    handle(0, grant_of(replace(WARNED, end_leftovers=True)))
    handle(1, Lingering(FIRST))
    assert [handle(1.1), handle(2.1)] == [[TERMINATE], [KILL]]
    assert handle(2.1, Exited(FIRST, FINE)) == [Ended(1, 1, 1, 1, FINE)]
