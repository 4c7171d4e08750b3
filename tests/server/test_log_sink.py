"""Output that a worker sends for a file that is appended to, which may come twice or not at all."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from headway.files import operations
from headway.model.commands import Command, LogLimits
from headway.model.home import Home
from headway.model.jobs import Failure, JobSpec, Outcome, Stream
from headway.model.messages import Ended, Output
from headway.server.background.log_sink import LogSink

SUCCESS = Ended(1, 1, 1, 1, Outcome(0, 1, exit_code=0))


class Files:
    async def run_async(self, account, operation):
        return operations.run(operation)


@pytest.fixture
def send(tmp_path):
    """Each piece goes to a new server, and the failure that it would cause is returned."""
    command = Command((b"x",), os.fsencode(tmp_path), stdout=b"log", append=True)
    job = SimpleNamespace(spec=JobSpec(user="u", name="x"), accepts=lambda *_: True)
    reader = SimpleNamespace(command=lambda _: command, rows=lambda *_: [])
    queries = SimpleNamespace(jobs={1: job})
    driver = SimpleNamespace(reader=reader, queries=queries, job=lambda _: job, report_hooks=[])

    def send(offset, data):
        sink = LogSink(Home(tmp_path / "home"), driver, Files(), "cluster", LogLimits())
        asyncio.run(sink.take("identity", "w", Output(1, 1, 1, 0, Stream.STDOUT, offset, data))())
        return sink.check(SUCCESS).outcome.failure

    return send


def test_a_piece_that_comes_again_is_appended_once(send, tmp_path):
    send(0, b"one ")
    with (tmp_path / "log").open("a") as log:
        log.write("other ")
    assert [send(0, b"one "), send(0, b"one two "), send(8, b"")] == [None] * 3
    assert (tmp_path / "log").read_text() == "one other two "


def test_a_piece_that_never_came_fails_the_attempt(send):
    send(0, b"one ")
    assert send(8, b"") is Failure.FILES
