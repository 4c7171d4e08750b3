"""What a worker makes of its deputies. `tests/core` has them together with the scheduler."""

from itertools import count
from math import nan

import pytest

from headway.model.gpus import GpuNeeds
from headway.model.jobs import Failure, Outcome, Stream
from headway.model.measurements import UNMEASURED
from headway.model.messages import (
    AttemptKey,
    Ended,
    Grant,
    LiveUse,
    Lost,
    Output,
    Returned,
    Started,
    Terms,
)
from headway.model.resources import Needs
from headway.model.users import Account
from headway.worker.state.events import Collect, HeldElsewhere, Holding, NeedsStaging
from headway.worker.state.protocol import AttemptsMeasured, FromDeputy, Logged, Status
from headway.worker.state.router import Router
from headway.worker.state.router_events import (
    DeputyFrame,
    DeputyGone,
    Receipt,
    Recovered,
    SaveRecords,
    SendFrame,
    ServerFrame,
    StartDeputy,
)

FINE = Outcome(0, 1, exit_code=0)
ALICES, BOBS = 1, 2
"""Each is the id of a lease, and of its job."""


class Host:
    def __init__(self):
        self.now, self._numbers = 0.0, count(1)

    def new_id(self):
        return f"deputy{next(self._numbers)}"

    def account_for(self, account):
        return "there is no such account" if account.name == "ghost" else account

    def wall_time(self):
        return 1000 + self.now

    def server_offset(self):
        return 1000.0


def grant(id, name, share=0):
    account = Account(name, guest=True)
    needs, gpus = (Needs(gpus=1, each_gpu=GpuNeeds(share)), ("0",)) if share else (Needs(), ())
    terms = Terms(id, id, needs, 1, gpus, None, 0, account=account, staged=True)
    return ServerFrame([Grant(terms, ((1, 1),))], 0)


def says(deputy, *items, lease=ALICES, holds=None):
    status = Status(frozenset([lease]), holds or Holding())
    return DeputyFrame(deputy, FromDeputy(1, [*items], seen=1, status=status))


def of_type(actions, kind):
    return [action for action in actions if isinstance(action, kind)]


@pytest.fixture
def host():
    return Host()


@pytest.fixture(params=["granted", "adopted"])
def router(request, host):
    """Alice's deputy is deputy1, and Bob's is deputy2."""
    router = Router("w", host)
    (saved,) = of_type(router.handle([grant(ALICES, "alice"), grant(BOBS, "bob")], 0), SaveRecords)
    if request.param == "adopted":
        router = Router("w", host)
        router.handle([Recovered(saved.deputies, [])], 0)
    router.handle([says("deputy1"), says("deputy2", lease=BOBS)], 0)
    return router


@pytest.mark.parametrize(
    "claim",
    [
        Started(BOBS, BOBS, 1, 1, at=0),
        Ended(BOBS, BOBS, 1, 1, FINE),
        Ended(BOBS, ALICES, 1, 1, FINE),
        Ended(ALICES, BOBS, 1, 1, FINE),
        Ended(ALICES, ALICES, 1, 1, FINE, ends=(Output(BOBS, 1, 1, 0, Stream.STDOUT, 0, b"x"),)),
        Output(BOBS, 1, 1, 0, Stream.STDOUT, 0, b"x"),
        Returned(BOBS, ((1, 1),)),
        Lost(BOBS),
        NeedsStaging(BOBS, AttemptKey(BOBS, 1, 1)),
        NeedsStaging(ALICES, AttemptKey(BOBS, 1, 1)),
        Collect(AttemptKey(BOBS, 1, 1), FINE),
    ],
)
def test_a_deputy_is_not_believed_about_anothers_work(router, claim):
    actions = router.handle([says("deputy1", claim)], 1)

    assert actions == of_type(actions, Receipt)


def test_a_deputy_is_believed_about_its_own_work_within_the_time_that_it_had_it(router, host):
    host.now = 5
    claim = Ended(ALICES, ALICES, 1, 1, Outcome(-1e9, nan, exit_code=3))

    (ended,) = of_type(router.handle([says("deputy1", claim)], 5), Ended)

    assert ended.outcome == Outcome(1000, 1005, exit_code=3)


def test_a_deputy_keeps_others_from_no_more_than_it_was_given(router):
    greedy = says(
        "deputy1", holds=Holding({"cpus": 99}, {"0": 1000}, frozenset("0"), frozenset("0"))
    )

    (sent,) = of_type(router.handle([greedy], 1), SendFrame)

    assert (sent.deputy, sent.frame.items) == ("deputy2", [HeldElsewhere(Holding({"cpus": 1}))])


def test_a_deputy_is_told_the_sum_of_the_parts_that_others_were_given_and_hold(host):
    router = Router("w", host)
    router.handle([grant(ALICES, "alice", 250), grant(BOBS, "bob", 500), grant(3, "eve", 250)], 0)

    alices = says("deputy1", holds=Holding(gpus={"0": 1000}))
    bobs = says("deputy2", lease=BOBS, holds=Holding(gpus={"0": 500}))
    sent = {x.deputy: x.frame.items for x in of_type(router.handle([alices, bobs], 1), SendFrame)}

    assert sent["deputy3"] == [HeldElsewhere(Holding(gpus={"0": 750}))]


def test_a_deputy_is_believed_only_about_what_its_own_attempts_use(router):
    own, bobs = [(AttemptKey(job, 1, 1), UNMEASURED) for job in (ALICES, BOBS)]

    assert router.handle([says("deputy1", AttemptsMeasured([own, bobs]))], 1) == []

    assert router.use.take(2) == LiveUse([own], {})
    assert router.use.take(60) is None


def test_what_a_deputy_logs_cannot_pass_for_the_workers_own(router):
    actions = router.handle([says("deputy1", Logged("oops\nJoined"))], 1)

    assert actions == [Logged("The deputy of alice logged: oops\n    Joined")]


def test_a_dead_deputys_lease_is_lost_only_once_its_successor_has_killed_what_is_left(router):
    actions = router.handle([DeputyGone("deputy1")], 1)
    (successor,) = of_type(actions, StartDeputy)

    assert (successor.predecessor, of_type(actions, Lost)) == ("deputy1", [])
    assert of_type(router.handle([says(successor.deputy)], 2), Lost) == [Lost(ALICES)]
    assert of_type(router.handle([grant(ALICES, "alice")], 2), SendFrame) == []


def test_a_task_fails_with_the_cause_if_no_deputy_can_start(host):
    router = Router("w", host)
    actions = router.handle([grant(1, "ghost"), grant(2, "bob")], 0)
    actions += router.handle([DeputyGone("deputy1", "sudo says no")], 1)

    assert [(x.outcome.failure, x.outcome.message) for x in of_type(actions, Ended)] == [
        (Failure.START, "Cannot run it on w: there is no such account."),
        (Failure.START, "Cannot run it on w: sudo says no."),
    ]
