import pytest

from headway.model.jobs import Outcome
from headway.model.messages import Ended, Profile, Started, decode_up
from headway.model.resources import Offer
from headway.runtime.sessions import Sessions
from headway.worker.state.router import Router
from headway.worker.uplink import BRIEF_SECONDS, BURST_SECONDS, Uplink


def started(job):
    return Started(lease=job, job=job, index=0, attempt=1, at=0)


def ended(job, ran=0.001):
    return Ended(lease=job, job=job, index=0, attempt=1, outcome=Outcome(0, ran, exit_code=0))


@pytest.fixture
def uplink():
    profile = Profile("id", "w", "h", 0, Offer(1, 1))
    uplink = Uplink(profile, Router("w", host=None))
    sessions = Sessions("cluster", 1)
    sessions.open("peer", 0)
    for _, frame in sessions.frames([], 0, 0):
        uplink.receive(frame, 0)
    assert uplink.frame(0), "its Hello"
    return uplink


def sent(uplink, now, *reports):
    for report in reports:
        uplink.send(report, now)
    frame = uplink.frame(now)
    return decode_up(frame).reports if frame else []


@pytest.mark.parametrize(
    ("earlier", "pause"), [([], 0), ([ended(1)], BURST_SECONDS), ([ended(1), ended(2, ran=1)], 0)]
)
def test_outside_a_burst_a_start_is_reported_at_once(uplink, earlier, pause):
    assert sent(uplink, 1, *earlier) == earlier

    assert sent(uplink, 1 + pause, started(3)) == [started(3)]


def test_in_a_burst_starts_and_ends_share_a_frame(uplink):
    assert sent(uplink, 1, ended(1)) == [ended(1)]

    assert sent(uplink, 1, started(2), started(3)) == []
    assert sent(uplink, 1.001, ended(2)) == []
    assert sent(uplink, 1.002, ended(3)) == [started(2), started(3), ended(2), ended(3)]


def test_a_start_that_no_end_follows_waits_only_briefly(uplink):
    sent(uplink, 1, ended(1))
    sent(uplink, 1, started(2), started(3), ended(3))

    assert uplink.next_wake() == 1 + BRIEF_SECONDS
    assert sent(uplink, 1 + BRIEF_SECONDS) == [started(2), started(3), ended(3)]
    assert sent(uplink, 1 + BRIEF_SECONDS, ended(4)) == [ended(4)]
