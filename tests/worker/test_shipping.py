"""Output from a joined worker, through its uplink and the server's sessions."""

import random

import pytest

from headway.core.events import Reported
from headway.core.sessions import Sessions
from headway.model.jobs import Outcome, Stream
from headway.model.messages import Profile
from headway.model.resources import Offer
from headway.worker.events import Exited, Key, Lingering
from headway.worker.machine import WorkerMachine
from headway.worker.shipping import PIECE_BYTES, Shipper
from headway.worker.uplink import WINDOW_BYTES, Uplink

KEY, OTHER = Key(1, 1, 1), Key(1, 2, 1)
EXIT = Exited(KEY, Outcome(0, 1, exit_code=0))


@pytest.fixture
def shipper(tmp_path):
    return Shipper(str(tmp_path))


def test_an_exit_waits_for_its_output(shipper):
    shipper.spool(KEY, 0, Stream.STDOUT, announce=False).write(b"last words")

    assert (shipper.delay(EXIT), shipper.exits(give_up=False)) == (Lingering(KEY), [])
    assert [piece.data for piece in shipper.pieces()] == [b"last words"]
    assert shipper.exits(give_up=False) == [EXIT]


def test_a_flood_does_not_starve_a_trickle(shipper):
    shipper.spool(KEY, 0, Stream.STDOUT, announce=False).write(bytes(20 * PIECE_BYTES))
    shipper.spool(OTHER, 0, Stream.STDOUT, announce=False).write(b"hello")

    assert [next(shipper.pieces()).index for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_output_arrives_whole_over_a_link_that_loses_frames(shipper, tmp_path, seed):
    dice, offer = random.Random(seed), Offer(1, 1)
    uplink = Uplink(Profile("id", "w", "h", 0, offer), WorkerMachine(offer))
    sessions, spool = Sessions("cluster", 1), shipper.spool(KEY, 0, Stream.STDOUT, announce=False)
    sessions.open("peer", 0)
    written, log, most = b"", bytearray(), 0

    for now in range(1000):
        if now < 30:
            spool.write(data := dice.randbytes(dice.choice([10, 1 << 20])))
            written += data
        for _, frame in sessions.frames([], now, now):
            if dice.random() > 0.2:
                uplink.receive(frame, now)
        uplink.expire(now)
        while uplink.has_room and (piece := next(shipper.pieces(), None)):
            uplink.aside(piece, now)
        if (frame := uplink.frame(now)) and dice.random() > 0.2:
            most = max(most, len(frame))
            for event in sessions.receive("peer", frame, now):
                for piece in event.asides if isinstance(event, Reported) else ():
                    assert piece.offset <= len(log), "a follower must never meet a hole"
                    log[piece.offset : piece.offset + len(piece.data)] = piece.data

    assert (log == written, uplink.settled) == (True, True)
    assert most < WINDOW_BYTES + 2 * PIECE_BYTES
    assert list(tmp_path.iterdir()) == []
