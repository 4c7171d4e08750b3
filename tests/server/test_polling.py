from math import inf

import pytest

from headway.model.sites import PilotState
from headway.server.background.pilots.polling import listing_due

POLL = 10
HOUR = 3600


def listings_in_an_hour(state, fails=False):
    """The times at which a pilot that came into a state at 0, and stays in it, is looked up."""
    times, last = [], -inf
    while last < HOUR:
        due = listing_due(state, 0, last, POLL, failures=len(times) if fails else 0)
        times.append(last := max(due, last + POLL))
    return times[:-1]


@pytest.mark.parametrize(
    ("state", "first", "count"),
    [
        (PilotState.RUNNING, [300, 600, 900], 11),
        (PilotState.QUEUED, [3, 13, 23], 36),
        (PilotState.LEAVING, [1, 11, 21], 37),
    ],
)
def test_a_pilot_is_looked_up_ever_less_often_while_nothing_changes(state, first, count):
    times = listings_in_an_hour(state)

    assert (times[:3], len(times)) == (first, count)


def test_a_site_that_keeps_failing_is_asked_ever_less_often():
    times = listings_in_an_hour(PilotState.QUEUED, fails=True)

    assert times[:8] == [3, 13, 33, 73, 153, 313, 613, 913]


def test_a_workers_exit_ends_a_long_pause():
    assert listing_due(PilotState.AWAY, changed_at=400, listed_at=300, poll=POLL) == 401
