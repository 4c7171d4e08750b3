import asyncio
from types import SimpleNamespace

from headway.model.messages import Hello, Output, Up, decode_up, encode
from headway.server.gate import Gate


async def heard(cluster, profile, piece):
    """What the server hears of a piece of output that comes with a worker's `Hello`."""
    frames = []
    driver = SimpleNamespace(queries=cluster.queries, reader=cluster.reader, job=cluster.reader.job)
    book = SimpleNamespace(find=lambda ticket: SimpleNamespace(pilot=0))
    gate = Gate(SimpleNamespace(start=lambda _: asyncio.sleep(0)), driver, book, None, "cluster")
    await gate.start(SimpleNamespace(received=lambda _, frame: frames.append(decode_up(frame))))
    gate.received("peer", encode(Up((1, 1), 0, [Hello(profile)], side_messages=[piece])))
    return frames[0].side_messages


def test_only_its_own_worker_may_bring_the_output_of_an_attempt_that_was_given_up(cluster):
    worker = cluster.join("a", gpus=1)
    other = cluster.join("b")
    worker.cut()
    job = cluster.submit(gpus=1)
    cluster.run_for(150)
    piece = Output(job.id, 1, 1, 0, "stdout", 0, b"text")

    assert asyncio.run(heard(cluster, worker.profile, piece)) == [piece]
    assert asyncio.run(heard(cluster, other.profile, piece)) == []
