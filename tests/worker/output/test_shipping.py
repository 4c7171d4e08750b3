"""Output from a deputy, through its worker's uplink and the server's sessions."""

import random

import pytest

from headway.core.events import Reported
from headway.model.jobs import Outcome, Stream
from headway.model.messages import AttemptKey, Ended, HoldOutput, Profile
from headway.model.resources import Offer
from headway.runtime.sessions import Sessions
from headway.worker.open_files import LogFileQuota
from headway.worker.output import shipping
from headway.worker.output.shipping import PIECE_BYTES, Shipper, Spool
from headway.worker.state.events import Exited, Lingering, LogSpec
from headway.worker.state.machine import LeaseMachine
from headway.worker.state.protocol import ToDeputy
from headway.worker.state.router import Router
from headway.worker.state.router_events import Receipt
from headway.worker.state.worker_link import WINDOW_BYTES, WorkerLink
from headway.worker.uplink import Uplink

KEY, OTHER = AttemptKey(1, 1, 1), AttemptKey(1, 2, 1)
EXIT = Exited(KEY, Outcome(0, 1, exit_code=0))


@pytest.fixture
def shipper():
    return Shipper()


@pytest.fixture
def new_spool(shipper, tmp_path):
    def new_spool(key=KEY):
        spool = Spool(LogSpec(key, 0, Stream.STDOUT), str(tmp_path), LogFileQuota())
        shipper.add(spool)
        return spool

    return new_spool


def test_an_exit_waits_for_its_output(shipper, new_spool):
    new_spool().write(b"last words")

    assert (shipper.hold_exit(EXIT), shipper.released_exits(give_up=False)) == (Lingering(KEY), [])
    assert [piece.data for piece in shipper.pieces()] == [b"last words"]
    assert shipper.released_exits(give_up=False) == [EXIT]


def test_a_result_says_where_its_output_ends_even_if_that_was_not_sent(shipper, new_spool):
    new_spool().write(b"last words")
    shipper.hold_exit(EXIT)

    assert shipper.released_exits(give_up=True) == [EXIT]
    (end,) = shipper.add_stream_ends(Ended(1, *KEY, EXIT.outcome)).ends
    assert (end.offset, end.data) == (10, b"")


def test_a_spool_whose_folder_comes_and_goes_asks_its_task_to_wait_and_loses_nothing(tmp_path):
    dice, folder = random.Random(1), tmp_path / "spool"
    spool = Spool(LogSpec(KEY, 0, Stream.STDOUT), str(folder), LogFileQuota())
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


def test_a_held_stream_waits_while_others_pass_until_its_attempt_exits(shipper):
    for key in (KEY, OTHER):
        shipper.add(spool := Spool(LogSpec(key, 0, Stream.STDOUT), "/", LogFileQuota()))
        spool.write(b"output")
    shipper.hold(HoldOutput([(KEY, Stream.STDOUT)]))

    assert [piece.index for piece in shipper.pieces()] == [OTHER.task]
    shipper.hold_exit(EXIT)
    assert [piece.index for piece in shipper.pieces()] == [KEY.task]


def test_a_flood_does_not_starve_a_trickle(shipper, new_spool):
    new_spool().write(bytes(20 * PIECE_BYTES))
    new_spool(OTHER).write(b"hello")

    assert [next(shipper.pieces()).index for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_output_arrives_whole_through_lost_frames_and_dead_workers(
    shipper, new_spool, tmp_path, seed
):
    dice, offer, spool = random.Random(seed), Offer(1, 1), new_spool()
    link, sessions = WorkerLink(LeaseMachine(offer), 0), Sessions("cluster", 1)
    written, log, most = b"", bytearray(), 0

    for now in range(1500):
        if now < 30:
            spool.write(data := dice.randbytes(dice.choice([10, 1 << 20])))
            written += data
        if now in (0, 10, 25, 40):  # The worker dies, and the next knows nothing.
            link.disconnect(now)
            uplink = Uplink(Profile("id", "w", "h", 0, offer), Router("w", host=None))
            sessions.open("peer", now)
            link.receive(ToDeputy(1, [], 0, None), now)
        for _, frame in sessions.frames([], now, now):
            for event in uplink.receive(frame, now) if dice.random() > 0.2 else ():
                if isinstance(event, Receipt):
                    link.receive(ToDeputy(1, [], event.frame, None), now)
        uplink.expire(now)
        while link.has_room and (piece := next(shipper.pieces(), None)):
            link.send(piece, now)
        if sent := link.frame(now):
            for item in (*sent.items, Receipt("deputy", sent.number)):
                uplink.send(item, now)
        if (frame := uplink.frame(now)) and dice.random() > 0.2:
            most = max(most, len(frame))
            for event in sessions.receive("peer", frame, now):
                for piece in event.side_messages if isinstance(event, Reported) else ():
                    assert piece.offset <= len(log), "a follower must never meet a hole"
                    log[piece.offset : piece.offset + len(piece.data)] = piece.data

    assert (log == written, uplink.all_delivered) == (True, True)
    assert most < WINDOW_BYTES + 2 * PIECE_BYTES
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("bound", "size"), [("DISK_BYTES", 8 << 20), ("KEPT_FREE_BYTES", 1 << 60)])
def test_a_spool_at_its_bound_makes_its_task_wait(shipper, new_spool, monkeypatch, bound, size):
    monkeypatch.setattr(shipping, bound, size)
    spool = new_spool()

    megabytes = next(n for n in range(1, 99) if spool.write(bytes(1 << 20)) or spool.full)

    assert megabytes == (13 if bound == "DISK_BYTES" else 5)
    assert sum(len(piece.data) for piece in shipper.pieces()) == megabytes << 20


def test_a_spool_that_may_open_no_file_makes_its_task_wait(shipper, new_spool, monkeypatch):
    monkeypatch.setattr(LogFileQuota, "has_room", False)
    spool = new_spool()

    spool.write(bytes(5 << 20))

    assert spool.full
    assert sum(len(piece.data) for piece in shipper.pieces()) == 5 << 20
