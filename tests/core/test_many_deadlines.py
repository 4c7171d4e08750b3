"""Hundreds of separate jobs with deadlines."""

import sys

import pytest

from headway.core.passes.early_starts import MAX_PASSED_OVER
from headway.core.scheduler import Scheduler
from tests.cluster import GB, Cluster

FAR = 1e7
MANY = 2 * MAX_PASSED_OVER


def lines_run(action):
    """How many lines of the core an action runs."""
    count = 0

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        return on_line

    former = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if "headway/core" in frame.f_code.co_filename else None)
    try:
        action()
    finally:
        sys.settrace(former)
    return count


def costs_behind(waiting, held):
    """The cost of accepting 21 more deadlines, and of starting 21."""
    cluster = Cluster()
    cluster.add_worker(cpus=4, gpus=1)
    holder = cluster.submit(time=3600, preempt="never", **held)

    def submit(count):
        for number in range(count):
            terms = held | {"cpus": 1 + number % 3, "time": 60 * (1 + number % 7)}
            cluster.submit(run=1, deadline=FAR, **terms)

    def run():
        holder.cancel()
        while len(cluster.starts) < 22:
            cluster.run_for(1)

    submit(waiting)
    return lines_run(lambda: submit(21)), lines_run(run)


@pytest.mark.parametrize("held", [{"cpus": 4}, {"gpus": 1}], ids=["CPUs", "GPU"])
def test_a_deadline_costs_no_more_behind_many_others(held, monkeypatch):
    monkeypatch.setattr(Scheduler, "check_invariants", lambda _: None)
    monkeypatch.setattr("headway.core.calendar.deadline_search.STEPS_AT_EACH_END", 8)

    few, many = costs_behind(84, held), costs_behind(252, held)

    assert many[0] < 1.1 * few[0]
    assert many[1] < 1.1 * few[1]


def test_jobs_that_wait_for_a_gpu_do_not_hide_one_that_could_start(cluster):
    cluster.add_worker(cpus=3, gpus=1)
    cluster.submit(gpus=1, time=1000, preempt="never")
    cluster.submit(cpus=2, time=FAR / 2, run=10, preempt="never")
    for _ in range(MANY):
        cluster.submit(gpus=1, time=100, deadline=FAR - 1)
    job = cluster.submit(cpus=2, time=100, deadline=FAR)

    cluster.run_until(20)

    assert job.started == 10


def test_the_next_reservation_moves_up_though_many_have_nearer_deadlines(cluster):
    cluster.add_worker()
    cluster.submit(time=100, run=90, preempt="never")
    jobs = [cluster.submit(time=100, run=50, deadline=FAR - x) for x in range(MANY)]

    cluster.run_until(95)

    assert jobs[0].started == 90


def test_a_job_that_fits_passes_one_of_its_kind_that_does_not(cluster):
    cluster.add_worker(cpus=2, memory=8 * GB)
    cluster.submit(memory=4 * GB, time=1000, preempt="never")
    cluster.submit(time=500, run=10, preempt="never")
    cluster.submit(memory=8 * GB, time=100, deadline=FAR - 1)
    job = cluster.submit(memory=GB, time=100, deadline=FAR)

    cluster.run_until(20)

    assert job.started == 10


def test_a_tight_deadline_finds_a_gap_in_the_middle_of_a_long_plan(cluster, monkeypatch):
    monkeypatch.setattr("headway.core.calendar.deadline_search.STEPS_AT_EACH_END", 2)
    cluster.add_worker()
    cluster.submit(time=100, preempt="never")
    for start in (110, 210, 310, 500, 600, 700):
        cluster.book(cpus=1, start=start, duration=90)

    job = cluster.submit(time=100, deadline=795, preempt="never")

    assert job.why().expected_start == 400
