import pytest

from headway.model.messages import (
    HEARTBEAT_SECONDS,
    Hello,
    Profile,
    Recall,
    Up,
    decode_down,
    encode,
)
from headway.model.resources import Offer
from headway.runtime.sessions import Sessions

SESSION = (1, 1)


@pytest.fixture
def sessions():
    sessions = Sessions("cluster", 1)
    sessions.open("peer", 0)
    sessions.frames([], 0, 0)
    hello = Hello(Profile("id", "w", "h", 0, Offer(1, 1)))
    sessions.receive("peer", encode(Up(SESSION, 0, [hello])), 0)
    return sessions


def sent(sessions, *orders):
    frames = sessions.frames([("id", order) for order in orders], 0, 0)
    return [(frame.ack, frame.orders) for frame in (decode_down(data) for _, data in frames)]


def test_nothing_from_a_held_frame_on_is_acknowledged_until_it_is_released(sessions):
    sessions.receive("peer", encode(Up(SESSION, 1)), 0)
    release = sessions.hold_ack("peer")
    sessions.receive("peer", encode(Up(SESSION, 2)), 0)

    assert sent(sessions, Recall(7)) == [(1, [Recall(7)])]
    assert sent(sessions) == []
    release()
    assert sent(sessions) == [(3, [])]


@pytest.mark.parametrize(("workers", "seconds"), [(1, 2), (100, 5), (1000, HEARTBEAT_SECONDS)])
def test_the_more_workers_there_are_the_less_often_each_says_what_is_in_use(workers, seconds):
    sessions = Sessions("cluster", 1)
    for peer in range(workers):
        sessions.open(str(peer), 0)

    assert {decode_down(data).use_interval for _, data in sessions.frames([], 0, 0)} == {seconds}


def test_a_worker_gets_no_order_while_its_hello_waits(sessions):
    sessions.hold_ack("peer")
    sessions.set_greeted("id", False)
    assert sent(sessions, Recall(7)) == []

    sessions.set_greeted("id", True)
    assert sent(sessions, Recall(8)) == [(0, [Recall(8)])]
