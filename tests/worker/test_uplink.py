import pytest

from headway.model.jobs import Outcome
from headway.model.messages import Ended, Profile, Started, decode_up
from headway.model.resources import Offer
from headway.runtime.sessions import Sessions
from headway.worker.state.router import Router
from headway.worker.uplink import Uplink

STARTED = Started(lease=1, job=1, index=0, attempt=1, at=0)
ENDED = Ended(lease=1, job=1, index=0, attempt=1, outcome=Outcome(0, 1, exit_code=0))


@pytest.fixture
def uplink():
    profile = Profile("id", "w", "h", 0, Offer(1, 1))
    uplink = Uplink(profile, Router("w", host=None), start_delay=0.5)
    sessions = Sessions("cluster", 1)
    sessions.open("peer", 0)
    for _, frame in sessions.frames([], 0, 0):
        uplink.receive(frame, 0)
    assert uplink.frame(0), "its Hello"
    return uplink


def test_a_short_commands_start_and_end_share_a_frame(uplink):
    uplink.send(STARTED, 1)
    assert uplink.frame(1) is None

    uplink.send(ENDED, 1.25)

    assert decode_up(uplink.frame(1.25)).reports == [STARTED, ENDED]


def test_a_start_waits_no_longer_than_its_delay(uplink):
    uplink.send(STARTED, 1)

    assert uplink.next_wake() == 1.5
    assert decode_up(uplink.frame(1.5)).reports == [STARTED]
