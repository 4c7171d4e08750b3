"""What the loop does when a commit fails, as the in-memory cluster runs it."""

import pytest

from headway.model.errors import UnavailableError


def test_a_request_that_cannot_be_stored_fails_and_starts_nothing(cluster):
    worker = cluster.add_worker()
    cluster.store.failures = 1

    with pytest.raises(UnavailableError):
        cluster.submit()
    cluster.run_for(10)

    assert (cluster.queries.jobs, worker.processes) == ({}, {})
    job = cluster.submit()
    assert (job.id, job.state) == (1, "running")


def test_a_result_that_cannot_be_stored_is_reported_again_and_its_task_runs_once(cluster):
    cluster.add_worker()
    job = cluster.submit(run=10)
    cluster.store.failures = 3

    cluster.run_until(10)
    assert job.state == "running"
    cluster.run_until(20)

    assert (job.state, job.runs, cluster.store.failures) == ("succeeded", {1: 1}, 0)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_clock_counts_once_though_its_first_commit_fails(cluster, step):
    cluster.add_worker()
    booking = cluster.book(at=10_000, start=10_000, duration=100)
    cluster.store.failures = 1

    cluster.step_clock(step)
    cluster.run_for(10)

    assert (booking.state, booking.end) == ("active", 10_100 + step)
