"""Requeueing, signalling and holding tasks, and cancelling some of them."""

import pytest
from msgspec.structs import replace

from headway import text
from headway.core.queries import Stage
from headway.core.reasons import notices, refusals, story, waits
from headway.model.jobs import EndWarning
from tests.cluster import DEFINITION, refusal


@pytest.fixture
def worker(cluster):
    return cluster.add_worker(cpus=2, name="w")


def signals(worker):
    return [(each.key.task, each.number, each.to) for _, each in worker.signals]


def test_a_requeued_task_is_ended_a_second_later_and_spends_no_retry(cluster, worker):
    job = cluster.submit(run=lambda _, n: 100 if n == 1 else 5, code=lambda _, n: n == 2, retries=1)
    cluster.run_until(10)

    assert job.requeue().tasks == 1
    assert job.why().cause == waits.BeingRequeued()
    cluster.run_until(100)

    assert (job.state, job.stretches) == ("succeeded", [(0, 11), (11, 16), (16, 21)])
    assert job.remarks(job.attempts[0]) == (story.WasRequeued(),)


@pytest.mark.parametrize("code", [0, 255])
def test_an_attempt_that_exits_after_its_requeue_decides_nothing(cluster, worker, code):
    job = cluster.submit(run=lambda _, n: 0.5 if n == 1 else 50, code=code)
    after = cluster.submit(after_any=[job])

    job.requeue()
    cluster.run_until(10)

    assert (job.state, job.stretches, after.state) == ("running", [(0, 0.5)], "waiting")
    assert (job.attempts[0].outcome.exit_code, job.attempts[0].outcome.failure) == (code, None)


def test_a_requeue_outlasts_a_restart_of_the_server(cluster, worker):
    job = cluster.submit(tasks=2)

    job.requeue(2)
    cluster.restart_server()
    cluster.run_for(5)

    assert (job.runs, job.counts) == ({1: 1, 2: 2}, {"running": 2})


def test_a_cancel_wins_over_a_requeue_in_either_order(cluster, worker):
    first, second = (cluster.submit(stubborn=True, grace=5.0) for _ in range(2))

    first.requeue()
    first.cancel()
    second.cancel()
    assert second.requeue().warnings == [notices.NothingToRequeue(second.id, None, True)]
    cluster.run_for(10)

    assert (first.state, second.state) == ("cancelled", "cancelled")
    assert first.runs == second.runs == {1: 1}


def test_requeueing_a_finished_job_runs_it_again_and_revives_what_it_skipped(cluster, worker):
    job = cluster.submit(tasks=2, run=1, code=lambda index, attempt: index == 2 and attempt == 1)
    after = cluster.submit(after=[job], run=1)
    cluster.run_for(5)
    assert after.state == "skipped"

    assert job.requeue().tasks == 2
    cluster.run_for(5)

    assert (job.runs, job.state, after.state) == ({1: 2, 2: 2}, "succeeded", "succeeded")


def test_a_job_that_may_not_run_twice_is_not_requeued(cluster, worker):
    job = cluster.submit(no_rerun=True)

    assert refusal(job.requeue) == refusals.MayNotRerun(job.id)


def test_a_signal_reaches_the_tasks_that_it_names_and_ends_none(cluster, worker):
    job = cluster.submit(tasks=3)

    assert job.signal(10).tasks == 2
    job.signal(12, 2, "steps")

    assert sorted(signals(worker)) == [(1, 10, "command"), (2, 10, "command"), (2, 12, "steps")]
    assert job.counts == {"running": 2, "waiting": 1}
    assert refusal(job.signal, 10, 3) == refusals.NothingRuns(job.id, 3, "waiting")
    assert text.describe_event(job.story[-1]) == "Sent SIGUSR2 to task 2"


def test_a_signal_for_a_worker_that_is_out_of_contact_is_said_to_be_lost(cluster, worker):
    other = cluster.add_worker(name="other")
    job = cluster.submit(tasks=3)
    worker.disconnect()

    accepted = job.signal(10)
    assert (accepted.tasks, accepted.warnings) == (1, [notices.SignalMissed(["w"])])
    other.disconnect()
    assert refusal(job.signal, 10) == refusals.SignalCannotReach(["other", "w"])


def test_a_task_has_its_warning_and_then_its_grace_before_an_eviction(cluster, worker, monkeypatch):
    warning = EndWarning(12, 90.0)
    command = replace(DEFINITION.command, warning=warning)
    monkeypatch.setattr("tests.cluster.DEFINITION", replace(DEFINITION, command=command))
    job = cluster.submit(warning=warning, grace=10.0, preempt="restart", run=900)
    cluster.book(cpus=2, start=500, end=600)

    cluster.run_until(2000)

    assert [(at, each.number) for at, each in worker.signals] == [(400, 12)]
    assert (job.state, job.stretches) == ("succeeded", [(0, 490), (600, 1500)])


def test_a_job_that_is_submitted_as_held_starts_when_it_is_resumed(cluster, worker):
    job = cluster.submit(held=True, run=1)
    cluster.restart_server()
    cluster.run_until(10)
    assert (job.state, job.why().cause) == ("paused", waits.PausedByUser(job.id))

    job.resume()
    cluster.run_until(20)

    assert job.stretches == [(10, 11)]
    assert refusal(cluster.submit, held=True, immediate=True) == refusals.HeldWithPromise()


def test_holding_a_job_lets_its_running_tasks_finish_and_a_pause_then_stops_them(cluster, worker):
    job = cluster.submit(tasks=4, run=lambda index, _: 10 * index)

    assert job.hold().tasks == 2
    cluster.restart_server()
    cluster.run_until(15)
    assert job.counts == {"succeeded": 1, "running": 1, "paused": 2}
    assert job.why(2).cause == waits.Running()
    job.pause()
    assert job.counts == {"succeeded": 1, "paused": 3}
    job.resume()
    cluster.run_until(100)

    assert job.state == "succeeded"


def test_holding_a_job_takes_back_the_queue_of_its_lane(cluster, worker):
    job = cluster.submit(tasks=1000, run=0.1)
    cluster.run_until(1.05)

    job.hold()
    started = job.runs.total()
    cluster.run_for(10)

    assert job.counts == {"succeeded": started, "paused": 1000 - started}


def test_ranges_of_tasks_are_cancelled_as_far_as_they_exist(cluster, worker):
    job = cluster.submit(indexes="0-18:2")

    assert job.cancel_some("2-5,6-12:3,17-40,50-60:2").tasks == 5

    assert [*job.stored.tasks.find([Stage.CANCELLED])] == [2, 4, 6, 12, 18]


def test_cancelling_the_waiting_tasks_spares_those_that_run(cluster, worker):
    job = cluster.submit(tasks=5, run=10)

    assert job.cancel_some(waiting=True).tasks == 3
    cluster.run_for(20)

    assert job.counts == {"succeeded": 2, "cancelled": 3}


def test_a_requeued_task_runs_again_although_its_job_has_failed_too_often(cluster, worker):
    job = cluster.submit(tasks=3, run=lambda i, _: 10 * i, code=lambda i, _: i == 1, max_failures=1)
    cluster.run_until(15)

    job.requeue(2)
    cluster.run_until(100)

    assert (job.runs[2], job.counts) == (2, {"succeeded": 1, "failed": 1, "cancelled": 1})
