"""The reasons and expected starts of many jobs at once."""

import pytest

from headway.core.calendar.overlay import BackfillOverlay
from headway.core.queries.forecast import MAX_TASKS_FORECAST
from headway.core.reasons import waits
from headway.core.reasons.outlook import Unforeseeable
from tests.scenario import Scenario


def outlooks(cluster, *jobs):
    queries = cluster.queries
    found = queries.outlooks(queries.jobs[job.id] for job in jobs)
    return [found[job.id] for job in jobs]


def starts(cluster, *jobs):
    return [outlook.start for outlook in outlooks(cluster, *jobs)]


def test_a_queue_is_planned_once_for_all_its_jobs_and_they_start_as_foreseen(cluster, monkeypatch):
    cluster.use("easy")
    cluster.add_worker(cpus=2)
    jobs = [cluster.submit(time=100, run=100) for _ in range(132)][2:]
    searches = []
    earliest = BackfillOverlay.earliest

    with monkeypatch.context() as patch:
        patch.setattr(BackfillOverlay, "earliest", lambda *x: searches.append(x) or earliest(*x))
        found = outlooks(cluster, *jobs)

    assert len(searches) <= 2 * len(jobs)
    assert [outlook.jobs_ahead for outlook in found] == [*range(130)]
    assert all(isinstance(outlook.explanation.cause, waits.Shortage) for outlook in found)
    cluster.run_for(7000)
    assert [job.started for job in jobs] == pytest.approx([x.start for x in found], abs=1)


def test_without_backfilling_no_job_is_expected_before_the_one_ahead_of_it(cluster):
    cluster.use("fcfs")
    cluster.add_worker(cpus=2)
    cluster.submit(time=100, run=100)
    wide = cluster.submit(cpus=2, time=100, run=100)
    small = cluster.submit(time=10, run=10)

    assert starts(cluster, wide, small) == [100, 200]
    cluster.run_for(300)
    assert (wide.started, small.started) == pytest.approx((100, 200), abs=1)


def test_a_job_without_an_expected_start_says_why(cluster):
    cluster.use("easy")
    cluster.add_worker(cpus=2)
    untimed = cluster.submit(tasks=2, max_parallel=1)
    expected = {
        untimed: Unforeseeable.OWN_TASKS,
        cluster.submit(cpus=2, time=10): Unforeseeable.NO_TIME_LIMIT,
        cluster.submit(after=[untimed]): Unforeseeable.DEPENDENCY,
        cluster.submit(held=True): Unforeseeable.PAUSED,
    }
    cluster.submit(cpus=2, tasks=MAX_TASKS_FORECAST)
    expected[cluster.submit(cpus=2)] = Unforeseeable.TOO_FAR_BACK

    assert starts(cluster, *expected) == [*expected.values()]


def test_a_job_with_no_worker_has_no_expected_start(cluster):
    assert starts(cluster, cluster.submit()) == [Unforeseeable.NO_WORKER]


def test_a_job_that_its_booking_has_no_time_for_has_no_expected_start(cluster):
    cluster.add_worker()
    booking = cluster.book(start=0, end=150)
    cluster.submit(in_=booking, time=100)
    late = cluster.submit(in_=booking, time=100, preempt="never")

    assert starts(cluster, late) == [Unforeseeable.BOOKING_ENDS]


@pytest.mark.parametrize("seed", range(6))
def test_outlooks_agree_with_the_explanation_of_each_job(cluster, seed):
    scenario = Scenario(cluster, seed)
    for _ in range(25):
        scenario.submit()
        scenario.random.choice(scenario.promises)()
        cluster.run_for(0.5)
        queries = cluster.queries
        jobs = [job for job in queries.jobs.values() if not job.finished]
        for id, outlook in queries.outlooks(jobs).items():
            alone = queries.explain(queries.jobs[id])
            start = None if isinstance(outlook.start, Unforeseeable) else outlook.start
            assert (outlook.explanation.cause, start) == (alone.cause, alone.expected_start)
            assert outlook.jobs_ahead == len(alone.jobs_ahead)
            if outlook.jobs_ahead and start is not None and start <= queries.now:
                assert isinstance(alone.cause, waits.AboutToStart)
