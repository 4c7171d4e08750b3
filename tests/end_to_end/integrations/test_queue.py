"""Listing jobs with their tasks, and signalling and requeueing them, through a real server."""

import os
import time
from datetime import timedelta

import pytest

from headway import BadInputError, Client, NotFoundError
from tests.end_to_end.driver import COMMAND, UNTIL_RELEASED, until


@pytest.fixture
def client(headway, monkeypatch):
    monkeypatch.chdir(headway.folder)
    with Client(headway.home) as client:
        yield client


def ranges(job):
    return {(each.state, each.reason_code): each.indexes for each in job.unstarted_tasks}


def test_waiting_tasks_are_ranges_and_started_ones_have_their_attempts(client):
    script = f"[ {{index}} = 0 ] && exit 3; {UNTIL_RELEASED}"
    job = client.submit(script, shell=True, array="0-1999998:2", max_parallel=1, time=600, gpus=1)
    after = client.submit(["true"], after=job, name="after", annotations={"a": "b"})
    until(lambda: job.task(2).state == "running")
    job.cancel("9-11")
    assert job.cancel(2, waiting=True).tasks == 0

    first, second = client.queue()

    assert ranges(first) == {
        ("waiting", "max_parallel"): "4-8:2,12-1999998:2",
        ("cancelled", None): "10",
    }
    assert (first.own, first.cwd) == (True, os.getcwd())
    failed, running = first.started_tasks
    assert (failed.index, failed.state, failed.attempts[0].exit_code) == (0, "failed", 3)
    (attempt,) = running.attempts
    assert (attempt.workers, attempt.time, attempt.ended) == (("bench1",), 600, None)
    assert (ranges(second), second.awaits) == ({("waiting", "dependency"): "1"}, [job.id])
    assert second.annotations == after.show().annotations == client.jobs()[-1].annotations != {}

    (unfinished,) = client.queue([job], tasks="unfinished")
    assert [task.index for task in unfinished.started_tasks] == [2]
    assert [each.state for each in unfinished.unstarted_tasks] == ["waiting"]
    (recent,) = client.queue([job], since=failed.attempts[0].ended + timedelta(milliseconds=1))
    assert ([task.index for task in recent.started_tasks], ranges(recent)) == ([2], ranges(first))
    (chosen,) = client.queue([f"{job.id}.0", f"{job.id}.6", f"{job.id}.7", 10**12])
    assert [task.index for task in chosen.started_tasks] == [0]
    assert [*ranges(chosen).values()] == ["6"]
    assert [each.id for each in client.queue(name="after")] == [after.id]
    assert client.queue(user="nobody") == client.queue([]) == []


def test_a_finished_job_is_listed_by_its_id_or_since_a_time(client):
    job = client.submit(["true"], name="brief")
    ended = job.wait().ended

    assert client.queue(name="brief") == []
    assert [each.id for each in client.queue(name="brief", since=ended.replace(microsecond=0))] == [
        job.id
    ]
    until(lambda: time.time() > ended.timestamp() + 0.01)
    assert client.queue([job], since="now") == []
    assert [each.state for each in client.queue([job])] == ["succeeded"]


def test_numbered_tasks_take_the_numbers_after_their_job(client):
    job = client.submit(["true"], array="5,7,8", numbered=True, held=True)
    following = client.submit(["true"], held=True)

    assert following.id == job.id + 3
    assert [task.number for task in job.tasks()] == [job.id + 1, job.id + 2, job.id]
    (listed,) = client.queue([job.id + 2])
    (found,) = listed.unstarted_tasks
    assert (found.state, [*listed.numbers(found)]) == ("paused", [(7, job.id + 2)])
    assert client.queue([following.id + 1]) == []
    with pytest.raises(NotFoundError, match=rf"number of task {job.id}\.7"):
        client.job(job.id + 2)


def test_a_task_requeues_itself_and_its_exit_code_is_ignored(headway, client):
    script = f"""
        [ $HEADWAY_ATTEMPT = 2 ] && exit 0
        {COMMAND} requeue $HEADWAY_JOB_ID.$HEADWAY_TASK_INDEX
        exit 9
    """
    job = client.submit(script, shell=True, env={"HEADWAY_HOME": str(headway.home)})

    assert job.wait().state == "succeeded"
    first, _ = job.task(1).history
    assert (first.failure, first.message) == (None, "It was requeued.")
    with pytest.raises(BadInputError, match="has no task that runs"):
        job.signal("USR1")


def test_the_command_line_signals_a_task_and_names_what_is_wrong(headway):
    job = headway.shell(f"trap 'touch got' USR1; touch ready; {UNTIL_RELEASED}")
    until((headway.folder / "ready").exists)

    assert f"Signalled 1 task of job {job}" in headway("signal", "USR1", job).stderr
    until((headway.folder / "got").exists)

    assert "is not a signal" in headway("signal", "USR9", job, code=2).stderr
    assert "has no task 2" in headway("requeue", job, f"{job}.2", code=None).stderr
    assert "tasks_signalled" in [line["code"] for line in headway.json("show", job)["story"]]


def test_an_exclusive_task_is_told_all_that_it_has(headway, client):
    first = client.submit(["true"])
    job = client.submit(
        "echo $HEADWAY_CPUS $CUDA_VISIBLE_DEVICES",
        shell=True,
        exclusive=True,
        after_start=f"{first.id}.1",
    )

    job.wait()

    assert job.logs() == b"2 0,1\n"
    shown = headway("show", job.id).stdout
    assert "each to itself" in shown
    assert f"after the start of {first.id}.1" in shown
