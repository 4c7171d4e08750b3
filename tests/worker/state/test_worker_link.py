import pytest

from headway.model.jobs import Failure, Outcome
from headway.model.messages import Ended
from headway.model.resources import Offer
from headway.worker.state.machine import LeaseMachine
from headway.worker.state.protocol import ToDeputy
from headway.worker.state.worker_link import IDLE_ORPHAN_SECONDS, RESULT_ORPHAN_SECONDS, WorkerLink

FINE = Outcome(0, 1, exit_code=0)
INTERRUPTED = Outcome(0, 1, failure=Failure.LOST, interrupted=True)


@pytest.mark.parametrize(
    ("outcome", "is_pilots", "seconds"),
    [
        (FINE, False, RESULT_ORPHAN_SECONDS),
        (INTERRUPTED, False, IDLE_ORPHAN_SECONDS),
        (FINE, True, IDLE_ORPHAN_SECONDS),
    ],
)
def test_a_deputy_stays_only_with_a_result_that_a_worker_could_use(outcome, is_pilots, seconds):
    link = WorkerLink(LeaseMachine(Offer(1, 1)), 0, is_pilots)
    link.receive(ToDeputy(1, [], 0, None), 0)
    link.disconnect(100)

    link.send(Ended(1, 1, 1, 1, outcome), 101)

    assert link.exit_at() == 100 + seconds
