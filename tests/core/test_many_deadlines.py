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


def unlike(number):
    return {"cpus": 1 + number % 3, "time": 60 * (1 + number % 7), "deadline": FAR}


HOLDS = {"time": 3600, "preempt": "never"}

# What runs first, and the terms of each deadline by how many are yet to come.
SHAPES = {
    "CPUs": (HOLDS | {"cpus": 4}, unlike),
    "GPU": (HOLDS | {"gpus": 1}, lambda left: unlike(left) | {"gpus": 1}),
    "ever nearer": (
        HOLDS | {"gpus": 1},
        lambda left: {"gpus": 1, "time": 100, "deadline": 9000 + 150 * left},
    ),
    "work without a limit": ({"tasks": 4}, lambda _: {"time": 600, "deadline": FAR}),
}


def costs_behind(waiting, shape):
    """The cost of accepting 21 more deadlines, and of starting 21."""
    first, terms = SHAPES[shape]
    cluster = Cluster()
    cluster.add_worker(cpus=4, gpus=1)
    holder = cluster.submit(**first)
    cluster.book(cpus=1, start=FAR / 2, duration=60, movable=True)

    def submit(numbers):
        for left in reversed(numbers):
            cluster.submit(run=1, **terms(left))

    def run():
        if "time" in first:
            holder.cancel()
        while len(cluster.starts) < 22:
            cluster.run_for(1)

    submit(range(21, 21 + waiting))
    return lines_run(lambda: submit(range(21))), lines_run(run)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_deadline_costs_no_more_behind_many_others(shape, monkeypatch):
    monkeypatch.setattr(Scheduler, "check_invariants", lambda _: None)
    monkeypatch.setattr("headway.core.calendar.deadline_search.STEPS_AT_EACH_END", 8)

    few, many = costs_behind(147, shape), costs_behind(441, shape)

    assert many[0] < 1.15 * few[0]
    assert many[1] < 1.15 * few[1]


def test_a_deadline_with_time_to_spare_does_not_pause_another(cluster):
    cluster.add_worker(cpus=2)
    ordinary = cluster.submit(tasks=2)
    jobs = [cluster.submit(at=1 + x, time=600, run=10, deadline=FAR) for x in range(6)]

    cluster.run_until(100)

    assert [job.stretches for job in jobs] == [[(x, x + 10)] for x in (1, 2, 11, 12, 21, 22)]
    assert ordinary.counts == {"running": 2}


def test_a_deadline_pauses_another_at_once_if_it_cannot_wait(cluster):
    cluster.add_worker()
    long = cluster.submit(time=9000, run=8000, deadline=FAR)

    urgent = cluster.submit(at=10, time=100, run=50, deadline=5000)
    cluster.run_until(9000)

    assert (urgent.started, urgent.promise, long.promise) == (10, "met", "met")


def test_a_wide_deadline_pauses_again_what_went_on_in_a_gap(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit(tasks=2)
    for run in (10, 20):
        cluster.submit(time=600, run=run, deadline=FAR)
    wide = cluster.submit(cpus=2, time=600, run=10, deadline=FAR)

    cluster.run_until(100)

    assert wide.stretches == [(20, 30)]


def test_a_deadline_that_is_planned_in_free_room_pauses_nothing_to_move_up(cluster):
    cluster.add_worker(cpus=3)
    ordinary = cluster.submit()
    for run in (10, 1000):
        cluster.submit(time=1000, run=run, preempt="never")
    cluster.book(cpus=3, start=5000, duration=100)
    job = cluster.submit(cpus=2, time=100, run=10, deadline=4000)

    cluster.run_until(5001)

    assert (job.started, ordinary.stretches) == (1000, [(0, 5000)])


def test_deadlines_that_come_ever_nearer_are_all_accepted_and_kept(cluster, monkeypatch):
    monkeypatch.setattr("headway.core.promises.planner.LONG_PLAN", 4)
    monkeypatch.setattr("headway.core.promises.planner.MAX_JOBS_MOVED", 0)
    monkeypatch.setattr("headway.core.promises.rearranging.MAX_RESERVATIONS", 0)
    cluster.add_worker()
    cluster.submit(time=10, preempt="never")
    terms = {"time": 10, "run": 9.9, "preempt": "never"}
    jobs = [cluster.submit(deadline=10 + 15 * x, **terms) for x in range(30, 0, -1)]

    cluster.run_until(500)

    assert {job.promise for job in jobs} == {"met"}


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
