"""The output of a retry in a user's file, which a worker that ships output opens a moment late."""

import asyncio
import os
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from headway.core.state.job import Job, Progress
from headway.core.state.tasks import Stage, Tasks
from headway.files import redirects
from headway.model.commands import Command
from headway.model.home import Home
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, Failure, JobSpec, Outcome, Stream
from headway.server.services.logs import Cursor, Log, Selection
from tests.server.test_log_sink import Files


@pytest.fixture
def retried(tmp_path):
    """A job whose first attempt has written to `out` and failed, and whose second runs."""
    job = Job(1, JobSpec(user="u", name="x"), Progress(submitted=1.0), Tasks(Indexes.parse("1")))
    for _ in range(2):
        job.tasks.move(1, Stage.READY)
        job.tasks.send(1, [1])
    first = Attempt(1, 1, 1, "w", job.spec.groups[0].needs, gpus=(), time=None, started=1.0)
    failure = Outcome(1.0, 2.0, exit_code=1, failure=Failure.EXIT)
    attempts = [replace(first, outcome=failure), replace(first, number=2)]
    (tmp_path / "out").write_text("one\n")
    command = Command((b"x",), os.fsencode(tmp_path), stdout=b"out", stderr=b"/dev/null")
    reader = SimpleNamespace(
        command=lambda _: command, rows=lambda *_: [], attempts=lambda *_: (x for x in attempts)
    )
    log = Log(Home(tmp_path / "home"), reader, Files(), "cluster", job, [*Stream])
    return lambda selection, cursor: asyncio.run(log.piece(job, selection, cursor))


def test_a_retry_has_no_output_until_it_opens_the_file(retried):
    assert retried(Selection(attempt=1), Cursor()).data == b"one\n"
    assert retried(Selection(attempt=2), Cursor()).data == b""
    assert retried(Selection(), Cursor()).data == b""


@pytest.mark.parametrize("appends", [False, True])
def test_a_follower_gets_each_attempts_output_once(retried, tmp_path, appends):
    following = Selection(follow=True, every_attempt=True)
    before = retried(following, Cursor())

    spec = redirects.RedirectSpec(redirects.archive_name("cluster", 1), 2, appends)
    with open(redirects.open_for(bytes(tmp_path / "out"), 0o022, spec), "w") as file:
        file.write("the second\n")

    assert (before.data, retried(following, before.next).data) == (b"one\n", b"the second\n")
