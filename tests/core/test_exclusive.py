"""Tasks that have their workers to themselves, and workers that a job excludes."""

import pytest

from headway import text
from headway.core.reasons import refusals
from tests.cluster import refusal


@pytest.fixture
def pair(cluster):
    return [cluster.add_worker(2, name="small"), cluster.add_worker(8, gpus=2, name="large")]


def held(job):
    return sorted((each.worker, each.needs.cpus, each.gpus) for each in job.attempts)


def test_each_task_has_all_the_cpus_and_gpus_of_whichever_worker_it_gets(cluster, pair):
    job = cluster.submit(exclusive=True, tasks=3, run=10)
    assert held(job) == [("large", 8, ("0", "1")), ("small", 2, ())]

    job.cancel(3)
    cluster.run_until(10)

    (charge,) = cluster.reader.charges(0, 100)
    assert (charge.cpu_seconds, charge.gpu_seconds) == (100, 20)


def test_what_it_asks_for_is_the_least_that_its_worker_has(cluster, pair):
    job = cluster.submit(exclusive=True, cpus=3, tasks=2)

    assert held(job) == [("large", 8, ("0", "1"))]
    assert isinstance(refusal(cluster.submit, exclusive=True, cpus=9), refusals.TooLarge)


def test_its_nodes_may_differ_in_size(cluster, pair):
    cluster.submit(exclusive=True, nodes=2)

    terms = [process.spawn.terms for worker in pair for process in worker.processes.values()]

    assert [(each.needs.cpus, each.gpus) for each in terms] == [(2, ()), (8, ("0", "1"))]


def test_it_leaves_alone_a_gpu_that_is_used_by_hand(cluster, pair):
    pair[1].used_by_hand("0")

    assert held(cluster.submit(exclusive=True, on=("large",))) == [("large", 8, ("1",))]


@pytest.mark.parametrize("time", [None, 100])
def test_it_waits_for_an_empty_worker_and_is_not_starved(cluster, time):
    cluster.add_worker(4, name="w")
    cluster.submit(run=50, time=time)
    job = cluster.submit(exclusive=True, time=10, run=10)
    cluster.submit(tasks=100, run=70, time=time and 200, preempt="pause")
    assert text.explain(job.why()).startswith("It needs a worker to itself, and w is in use by")

    cluster.run_until(300)

    assert job.stretches == [(50, 60)]


def test_a_deadline_and_a_start_at_once_make_room_for_all_of_it(cluster):
    cluster.add_worker(4)
    background = cluster.submit()

    at_once = cluster.submit(exclusive=True, immediate=True, time=10, run=10)
    cluster.run_until(10)
    promised = cluster.submit(exclusive=True, tasks=2, time=50, run=50, deadline=200)
    cluster.run_until(300)

    assert (at_once.stretches, promised.promise) == ([(0, 10)], "met")
    for start, end in at_once.stretches + promised.stretches:
        assert all(b <= start or end <= a for a, b in background.stretches)
    assert {each.needs.cpus for each in at_once.attempts + promised.attempts} == {4}


def test_it_runs_in_a_booking_only_if_that_has_the_whole_worker(cluster, pair):
    part = cluster.book(cpus=8, on=("large",), start=0, end=100)
    whole = cluster.book(cpus=2, on=("small",), start=0, end=100)

    assert refusal(cluster.submit, exclusive=True, in_=part) == refusals.BookingNotWhole(part.id)
    assert held(cluster.submit(exclusive=True, in_=whole)) == [("small", 2, ())]


def test_a_job_keeps_off_the_workers_that_it_excludes(cluster, pair):
    job = cluster.submit(not_on=("large", "unknown"), tasks=3)
    other = cluster.submit()

    assert {each.worker for each in job.attempts} == {"small"}
    assert text.explain(job.why()).endswith("large is excluded by the job.")
    assert other.state == "running"


@pytest.mark.parametrize("terms", [{"cpus": 3}, {"nodes": 2}, {"on": ("large",)}])
def test_excluding_a_worker_that_it_cannot_do_without_is_refused(cluster, pair, terms):
    reason = refusal(cluster.submit, not_on=("large",), **terms)

    assert reason == refusals.TooManyExcluded(["large"])
