"""Waiting for a failure, a start, one task, or the earlier jobs of the same name."""

import pytest

from headway import text
from headway.core.reasons import refusals
from tests.cluster import refusal


@pytest.fixture(autouse=True)
def _worker(cluster):
    cluster.add_worker(cpus=8)


def why(job):
    return text.explain(job.why())


def test_after_failure_runs_once_a_job_has_ended_with_any_task_failed(cluster):
    first = cluster.submit(tasks=2, run=lambda index, _: 10 * index, code=lambda i, _: i == 1)
    rescue = cluster.submit(after_failure=[first], run=1)
    assert why(rescue) == "It waits for job 1 to fail."

    cluster.run_until(30)

    assert rescue.stretches == [(20, 21)]


def test_a_success_skips_a_whole_chain_of_rescues_until_a_rerun_fails(cluster):
    first = cluster.submit(run=1, code=lambda _, attempt: attempt == 2)
    second = cluster.submit(after_failure=[first], run=1, code=1)
    third = cluster.submit(after_failure=[second], run=1)
    cluster.run_for(5)
    assert (second.state, third.state) == ("skipped", "skipped")
    assert text.describe_event(second.story[-1]) == "Skipped: a dependency did not end as required"

    first.requeue()
    cluster.run_for(5)

    assert (second.state, third.state) == ("failed", "succeeded")


def test_a_cancelled_job_counts_as_failed_and_as_started(cluster):
    first = cluster.submit(held=True)
    waiting = [cluster.submit(after_failure=[first]), cluster.submit(after_start=[first])]
    assert [job.state for job in waiting] == ["waiting"] * 2

    first.cancel()

    assert [job.state for job in waiting] == ["running"] * 2


def test_after_start_waits_for_the_last_task_to_start(cluster):
    first = cluster.submit(tasks=3, run=10, max_parallel=1)
    second = cluster.submit(after_start=[first])
    assert why(second) == "It waits for every task of job 1 to start."
    cluster.restart_server()

    cluster.run_until(25)

    assert second.started == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize(
    ("index", "condition", "started"),
    [
        (1, "after", None),
        (1, "after_failure", 10),
        (1, "after_any", 10),
        (2, "after", 20),
        (2, "after_failure", None),
        (3, "after_start", 20),
    ],
)
def test_a_job_can_wait_for_one_task_of_another(cluster, index, condition, started):
    first = cluster.submit(tasks=9, run=10, code=lambda index, _: index == 1, max_parallel=1)
    second = cluster.submit(after_tasks=[(first, index, condition)])
    assert why(second).startswith(f"It waits for task 1.{index} to ")

    cluster.run_until(25)

    assert second.state == ("running" if started else "skipped")
    assert second.started == pytest.approx(started, abs=0.5)


def test_a_dependency_on_a_task_that_does_not_exist_is_refused(cluster):
    first = cluster.submit(tasks=2)

    reason = refusal(cluster.submit, after_tasks=[(first, 3, "after")])

    assert reason == refusals.NoSuchTask(first.id, 3, "1-2")


def test_singletons_run_in_turn_even_if_one_between_them_is_cancelled(cluster):
    cluster.submit(name="chain", run=10, code=1)
    second, third, fourth = (cluster.submit(name="chain", singleton=True, run=10) for _ in "abc")
    others = [cluster.submit(singleton=True, **x) for x in ({}, {"name": "chain", "user": "v"})]

    second.cancel()
    cluster.restart_server()
    assert why(third) == "It waits for its owner's earlier jobs of the same name: job 1."
    cluster.run_until(100)

    assert [job.started for job in (third, fourth, *others)] == [10, 20, 0, 0]


def test_a_singletons_deadline_allows_for_the_jobs_before_it(cluster):
    cluster.submit(time=100, run=100)

    reason = refusal(cluster.submit, singleton=True, time=50, deadline=149)
    assert isinstance(reason, refusals.CannotMeetDeadline)
    job = cluster.submit(singleton=True, time=50, run=50, deadline=150)
    cluster.run_until(200)

    assert (job.started, job.promise) == (100, "met")
