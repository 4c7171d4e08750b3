import random

from headway.model.jobs import Stream
from headway.model.steps import PIECE_BYTES
from headway.worker.steps.backlog import FULL_BYTES, Backlog


def test_a_caller_who_loses_replies_still_gets_each_stream_once_and_in_order():
    for seed in range(20):
        chance = random.Random(seed)
        backlog = Backlog()
        written = dict.fromkeys(Stream, b"")
        received = dict.fromkeys(Stream, b"")
        offset = 0
        for turn in range(60):
            if turn < 40:
                stream = chance.choice(list(Stream))
                data = chance.randbytes(chance.choice([1, 100, 100_000]))
                backlog.add(stream, data)
                written[stream] += data
            piece = backlog.read(offset)
            assert sum(len(data) for _, data in piece) <= PIECE_BYTES
            if turn >= 40 or chance.random() < 0.1:
                for stream, data in piece:
                    received[stream] += data
                    offset += len(data)
        assert received == written
        assert backlog.ends_at(offset)


def test_it_is_full_until_the_caller_has_asked_for_what_follows():
    backlog = Backlog()
    backlog.add(Stream.STDOUT, bytes(FULL_BYTES))
    backlog.read(0)
    assert backlog.is_full

    backlog.read(PIECE_BYTES)

    assert not backlog.is_full
    assert not backlog.has(0)
    assert not backlog.has(FULL_BYTES + 1)
