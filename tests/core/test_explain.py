import pytest

from headway import text
from headway.core.reasons import fit, waits
from headway.model.workers import WorkerState
from tests.core.expected import excluded, none_free


def test_a_wait_for_resources_names_them_and_their_holders(cluster):
    cluster.add_worker(cpus=4, gpus=1, name="gpu1")
    cluster.submit(gpus=1, time=600)

    why = cluster.submit(gpus=1).why()

    assert why == waits.Explanation(none_free("gpus", "gpu1", jobs=[1]), expected_start=600)


def test_the_expected_start_counts_the_jobs_ahead(cluster):
    cluster.add_worker()
    cluster.submit(time=100)
    cluster.submit(time=50, tasks=2)

    why = cluster.submit().why()

    assert (why.jobs_ahead, why.expected_start) == ([2], 200)


def test_no_start_is_expected_behind_a_task_without_a_limit(cluster):
    cluster.add_worker()
    cluster.submit()

    assert cluster.submit().why().expected_start is None


def test_room_that_is_kept_for_the_head_is_explained(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit()
    cluster.submit(cpus=2)

    assert cluster.submit().why().cause == waits.KeptForAnother(2)


def test_every_other_kind_of_wait_has_its_reason(cluster):
    first = cluster.submit(tasks=2, max_parallel=1)
    assert first.why().cause == waits.AwaitsWorker()
    large = cluster.submit(cpus=9)
    worker = cluster.add_worker(cpus=4)

    assert large.why().cause == waits.TooLarge(
        fit.NoneHasEnough("cpus", needed=9, most=4, largest="w1", providers=fit.Providers())
    )
    assert first.why() == waits.Explanation(waits.AtMaxParallel(1), running=1, waiting=1)
    assert cluster.submit(after=[first]).why().cause == waits.AwaitsJobs([1], must_succeed=True)
    assert cluster.submit(after_any=[first]).why().cause == waits.AwaitsJobs(
        [1], must_succeed=False
    )
    paired = cluster.submit(tasks=2, after_each=[first])
    assert paired.why(2).cause == waits.AwaitsPartner(index=2, job=1, partner=2)
    worker.disconnect()
    assert cluster.submit().why().cause == excluded(fit.TakesNoWork(WorkerState.AWAY), "w1")
    assert first.why(1).cause == waits.WorkerAway("w1")
    first.pause()
    assert first.why().cause == waits.PausedByUser(1)


@pytest.mark.parametrize("start", [0, 50])
def test_a_job_behind_its_owners_booking_is_pointed_into_it(cluster, start):
    cluster.add_worker(cpus=4, gpus=1)
    booking = cluster.book(cpus=2, gpus=1, start=start, end=1000)

    job = cluster.submit(gpus=1, time=100)

    assert job.why().own_booking == booking.id
    assert "submit it again with --in b1." in text.explain(job.why())


@pytest.mark.parametrize(
    "terms", [{"user": "other"}, {"cpus": 3}, {"time": 1001}, {"gpus": 2}, {"on": ("w2",)}]
)
def test_a_job_is_not_pointed_into_a_booking_that_could_not_run_it(cluster, terms):
    cluster.add_worker(cpus=4, gpus=2)
    cluster.book(cpus=2, gpus=1, start=0, end=1000)
    cluster.add_worker(cpus=4, gpus=2)
    cluster.submit(gpus=1, tasks=3)

    job = cluster.submit(**{"gpus": 1, "time": 100} | terms)

    assert (job.state, job.why().own_booking) == ("waiting", None)


def test_a_job_is_not_pointed_into_a_booking_that_is_not_in_its_way(cluster):
    cluster.add_worker(cpus=4, gpus=1)
    cluster.book(gpus=1, start=500, end=1000)
    cluster.submit(gpus=1, time=50)

    job = cluster.submit(gpus=1, time=100)

    assert (job.why().expected_start, job.why().own_booking) == (50, None)
