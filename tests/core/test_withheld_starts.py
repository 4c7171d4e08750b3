"""While many jobs are cancelled in slices, those whose turn has yet to come start nothing."""

import pytest

from headway.core.events import StartsAllowed, StartsWithheld
from headway.core.reasons import waits
from headway.core.state import queues


def tell(cluster, news):
    cluster.post([news])
    cluster.run_for(0)


@pytest.mark.parametrize("waiting", [2, queues.SHORT_QUEUE + 5])
def test_other_jobs_pass_those_that_are_withheld(cluster, waiting):
    cluster.add_worker()
    running = cluster.submit()
    withheld = [cluster.submit(run=1) for _ in range(waiting)]
    other = cluster.submit(run=1)
    tell(cluster, StartsWithheld([job.id for job in withheld]))

    running.cancel()
    cluster.run_until(10)
    assert (other.state, {job.started for job in withheld}) == ("succeeded", {None})
    assert withheld[0].why().cause == waits.AwaitsCancel()

    tell(cluster, StartsAllowed([withheld[-1].id]))
    assert withheld[-1].started == 10


def test_a_job_waits_for_every_request_that_withheld_it(cluster):
    cluster.add_worker()
    first = cluster.submit()
    job = cluster.submit(after_any=[first], tasks=3, rows=[{"time": 5}, {"time": 6}])
    tell(cluster, StartsWithheld([job.id, job.id]))
    first.cancel()
    tell(cluster, StartsAllowed([job.id]))
    cluster.run_until(10)
    assert job.started is None

    tell(cluster, StartsAllowed([job.id]))
    assert job.started == 10


def test_a_job_under_a_deadline_is_withheld_too(cluster):
    cluster.add_worker()
    running = cluster.submit(time=100, preempt="never")
    job = cluster.submit(time=10, deadline=1000)
    tell(cluster, StartsWithheld([job.id]))
    running.cancel()
    cluster.run_until(200)
    assert job.started is None

    job.cancel()
    assert job.state == "cancelled"
