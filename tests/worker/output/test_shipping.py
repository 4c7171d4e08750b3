"""Output from a joined worker, through its uplink and the server's sessions."""

import random

import pytest

from headway.core.events import Reported
from headway.model.jobs import Outcome, Stream
from headway.model.messages import AttemptKey, Ended, Profile
from headway.model.resources import Offer
from headway.runtime.sessions import Sessions
from headway.worker.open_files import LogFileQuota
from headway.worker.output.shipping import PIECE_BYTES, Shipper
from headway.worker.state.events import Exited, Lingering, LogSpec
from headway.worker.state.machine import LeaseMachine
from headway.worker.uplink import WINDOW_BYTES, Uplink

KEY, OTHER = AttemptKey(1, 1, 1), AttemptKey(1, 2, 1)
EXIT = Exited(KEY, Outcome(0, 1, exit_code=0))


@pytest.fixture
def shipper(tmp_path):
    return Shipper(str(tmp_path), LogFileQuota())


def test_an_exit_waits_for_its_output(shipper):
    shipper.spool(LogSpec(KEY, 0, Stream.STDOUT)).write(b"last words")

    assert (shipper.hold_exit(EXIT), shipper.released_exits(give_up=False)) == (Lingering(KEY), [])
    assert [piece.data for piece in shipper.pieces()] == [b"last words"]
    assert shipper.released_exits(give_up=False) == [EXIT]


def test_a_result_says_where_its_output_ends_even_if_that_was_not_sent(shipper):
    shipper.spool(LogSpec(KEY, 0, Stream.STDOUT)).write(b"last words")
    shipper.hold_exit(EXIT)

    assert shipper.released_exits(give_up=True) == [EXIT]
    (end,) = shipper.add_stream_ends(Ended(1, *KEY, EXIT.outcome)).ends
    assert (end.offset, end.data) == (10, b"")


def test_a_spool_whose_folder_comes_and_goes_asks_its_task_to_wait_and_loses_nothing(tmp_path):
    dice, folder = random.Random(1), tmp_path / "spool"
    spool = Shipper(str(folder), LogFileQuota()).spool(LogSpec(KEY, 0, Stream.STDOUT))
    written, sent, waits = bytearray(), bytearray(), 0

    for step in range(400):
        if step % 100 == 0:
            folder.rmdir() if folder.exists() else folder.mkdir()
        if spool.full or (spool.pending and step % 100 > 40):
            waits += spool.full
            piece = spool.take()
            assert piece.offset == len(sent)
            sent += piece.data
        else:
            spool.write(data := dice.randbytes(dice.choice([10, 700_000])))
            written += data
    while spool.pending:
        sent += spool.take().data

    assert (sent == written, waits > 0) == (True, True)


def test_a_flood_does_not_starve_a_trickle(shipper):
    shipper.spool(LogSpec(KEY, 0, Stream.STDOUT)).write(bytes(20 * PIECE_BYTES))
    shipper.spool(LogSpec(OTHER, 0, Stream.STDOUT)).write(b"hello")

    assert [next(shipper.pieces()).index for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_output_arrives_whole_over_a_link_that_loses_frames(shipper, tmp_path, seed):
    dice, offer = random.Random(seed), Offer(1, 1)
    uplink = Uplink(Profile("id", "w", "h", 0, offer), LeaseMachine(offer))
    sessions, spool = Sessions("cluster", 1), shipper.spool(LogSpec(KEY, 0, Stream.STDOUT))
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
            uplink.send_side_message(piece, now)
        if (frame := uplink.frame(now)) and dice.random() > 0.2:
            most = max(most, len(frame))
            for event in sessions.receive("peer", frame, now):
                for piece in event.side_messages if isinstance(event, Reported) else ():
                    assert piece.offset <= len(log), "a follower must never meet a hole"
                    log[piece.offset : piece.offset + len(piece.data)] = piece.data

    assert (log == written, uplink.all_delivered) == (True, True)
    assert most < WINDOW_BYTES + 2 * PIECE_BYTES
    assert list(tmp_path.iterdir()) == []


def test_a_spool_that_may_open_no_file_makes_its_task_wait(shipper, monkeypatch):
    monkeypatch.setattr(LogFileQuota, "has_room", False)
    spool = shipper.spool(LogSpec(KEY, 0, Stream.STDOUT))

    spool.write(bytes(5 << 20))

    assert spool.full
    assert sum(len(piece.data) for piece in shipper.pieces()) == 5 << 20
