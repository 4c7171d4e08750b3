"""Requests that the server deals with in slices give the answers that it would give at once."""

import os
from collections import Counter

import pytest

from headway import NewJob, RefusedError
from headway.client.transport import Transport
from headway.model.home import Home
from headway.model.views import Receipt
from headway.server.services.cancelling import SLICE_JOBS
from tests.end_to_end.driver import UNTIL_RELEASED, until

JOBS = 4 * SLICE_JOBS + 1


def test_no_job_starts_in_the_room_that_cancelling_another_frees(client):
    first = client.submit(["sleep", "600"], cpus=2)
    until(lambda: first.show().state == "running")
    jobs = client.submit_many(NewJob(["true"], name="many") for _ in range(JOBS))
    newest = client.submit(["sleep", "600"], cpus=2, priority=1, name="many")
    first.cancel()
    until(lambda: newest.show().state == "running")

    client.cancel(name="many")

    listed = client.jobs(name="many")
    assert [job.id for job in listed] == [job.id for job in (*jobs, newest)]
    assert {(job.state, job.started) for job in listed[:-1]} == {("cancelled", None)}
    assert [job.id for job in client.queue(name="many", since=first.show().submitted)] == [
        job.id for job in listed
    ]
    assert client.submit(["true"], after_any=jobs).wait().state == "succeeded"
    assert client.prune(0) == JOBS + 3


def test_a_sweep_that_runs_is_listed_as_it_was_at_one_moment(client):
    job = client.submit(["true"], array="1-2500")
    is_over = False
    while not is_over:
        (listed,) = client.queue([job.id])
        states = {x: each.state for each in listed.unstarted_tasks for x in each}
        assert set(states.values()) <= {"waiting", "running"}
        for task in listed.started_tasks:
            assert (task.state == "succeeded") == (task.attempts[-1].ended is not None)
            states[task.index] = task.state
        assert Counter(states.values()) == Counter(listed.counts)
        is_over = listed.state.finished
    assert [task.index for task in job.tasks()] == [*range(1, 2501)]


def test_the_table_of_a_job_that_is_refused_takes_no_room(server, client, tmp_path):
    (tmp_path / "rows.csv").write_text("\n".join(["a", *(f"{x:01000}" for x in range(20_000))]))
    client.prune(0)
    before = os.path.getsize(server.home / "state.db")

    with pytest.raises(RefusedError, match="3 CPUs"):
        client.submit(["true", "{a}"], each_row=tmp_path / "rows.csv", cpus=3)

    assert os.path.getsize(server.home / "state.db") < before + (1 << 20)


def test_a_repeated_rerun_finds_its_job_after_the_original_is_pruned(server, client):
    original = client.submit(["true"])
    original.wait()
    rerun = {"key": "once", "changes": {"held": True}}
    request = ("POST", f"/jobs/{original.id}/rerun", Receipt, rerun)
    transport = Transport(Home(server.home))
    first = transport.call(*request)
    client.prune(0)

    assert transport.call(*request).id == first.id


def test_a_retry_revives_more_jobs_than_one_slice_holds(client, tmp_path):
    root = client.submit(UNTIL_RELEASED, shell=True, held=True)
    jobs = client.submit_many(NewJob(["true"], after=[root]) for _ in range(JOBS // 2))
    last = client.submit(["true"], after=jobs)
    root.cancel()
    assert last.wait().state == "skipped"

    root.retry(cancelled=True)

    assert not last.show().state.finished
    (tmp_path / "release").touch()
    assert last.wait().state == "succeeded"
