"""Deadlines that fit only if several promises are planned together."""

from contextlib import suppress
from math import inf
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway.core.calendar.availability import FIELD_BITS, Availability
from headway.core.promises import rearranging
from headway.core.reasons import obstacles, story
from headway.core.reasons.refusals import RefusalError
from tests.cluster import GB, refusal

UNIT = 3
"""Seconds. In length the same calendars would take long to play through."""


def submit(cluster, cpus, length, start, due, unit=UNIT, **terms):
    seconds = length * unit
    window = {"not_before": start * unit, "deadline": due * unit}
    terms = {"preempt": "never", "time": seconds, "run": seconds - 1} | window | terms
    return cluster.submit(cpus=cpus, **terms)


def a_and_b(cluster, **terms):
    return submit(cluster, 4, 140, 120, 400, **terms), submit(cluster, 2, 80, 150, 390, **terms)


def c(cluster, **terms):
    return submit(cluster, 2, 70, 130, 240, **terms)


def plan(cluster):
    calendar = cluster.parts.calendar
    schedules = {id: lease.schedule for id, lease in calendar.leases.items()}
    return dict(calendar.reservations), schedules


def assert_kept(cluster, jobs):
    cluster.run_until(max(job.stored.deadline for job in jobs) + 1)
    for job in jobs:
        assert (job.state, job.promise) == ("succeeded", "met")
        assert job.events(story.DeadlineChanged) == [story.DeadlineChanged("met")]


def test_two_deadlines_change_places_for_a_third(cluster):
    cluster.add_worker(cpus=4)
    first, second = a_and_b(cluster, unit=60)

    third = c(cluster, unit=60)

    assert_kept(cluster, [first, second, third])
    assert [job.started / 60 for job in (third, second)] == [130, 150]
    assert first.started >= second.ended


def test_a_calendar_that_is_too_large_is_not_searched(cluster, monkeypatch):
    monkeypatch.setattr(rearranging, "MAX_RESERVATIONS", 1)
    cluster.add_worker(cpus=4)
    a_and_b(cluster)

    assert refusal(c, cluster).earliest > 240 * UNIT


def test_the_new_plan_survives_a_restart(cluster):
    cluster.add_worker(cpus=4)
    jobs = [*a_and_b(cluster), c(cluster)]

    cluster.restart_server()

    assert_kept(cluster, jobs)


def test_the_plan_is_found_again_when_the_clock_is_stepped(cluster):
    cluster.add_worker(cpus=4)
    jobs = [*a_and_b(cluster), c(cluster)]

    cluster.step_clock(50)

    assert_kept(cluster, jobs)


def test_a_change_of_terms_may_rearrange_too(cluster):
    cluster.add_worker(cpus=4)
    jobs = [*a_and_b(cluster), submit(cluster, 2, 20, 130, 240, run=60)]

    jobs[-1].update(time=70 * UNIT)

    assert_kept(cluster, jobs)


def test_ordinary_work_is_paused_for_the_new_plan(cluster):
    cluster.add_worker(cpus=4)
    ordinary = cluster.submit(tasks=4)

    assert_kept(cluster, [*a_and_b(cluster), c(cluster)])
    assert set(ordinary.runs.values()) == {1}


def test_a_new_plan_that_restarts_a_task_needs_force(cluster):
    cluster.add_worker(cpus=5, gpus=1)
    ordinary = cluster.submit(gpus=1)
    cluster.book(cpus=1, start=20 * UNIT, duration=1000 * UNIT)
    jobs = a_and_b(cluster)

    assert isinstance(refusal(c, cluster, gpus=1).obstacle, obstacles.NeedsForce)

    assert_kept(cluster, [*jobs, c(cluster, gpus=1, force=True)])
    assert ordinary.runs[1] == 2


@pytest.mark.parametrize("movable", [True, False])
def test_a_booking_moves_for_the_new_plan_only_if_it_may(cluster, movable):
    cluster.add_worker(cpus=4, name="large")
    booking = cluster.book(cpus=1, start=300 * UNIT, duration=1000 * UNIT, movable=movable)
    cluster.add_worker(cpus=1, name="small")
    jobs = [submit(cluster, 4, 140, 120, 400), submit(cluster, 2, 80, 150, 390)]

    if movable:
        jobs.append(c(cluster))
    else:
        refusal(c, cluster)

    assert booking.nodes[0].worker == ("small" if movable else "large")
    assert_kept(cluster, jobs)


def book_for_c(cluster):
    return cluster.book(cpus=2, start=130 * UNIT, duration=70 * UNIT)


def extend_for_c(cluster):
    return cluster.book(cpus=2, start=50 * UNIT, duration=50 * UNIT).extend(100 * UNIT)


def start_now_for_c(cluster):
    return cluster.submit(cpus=2, time=200 * UNIT, preempt="never", immediate=True)


@pytest.mark.parametrize("ask", [book_for_c, extend_for_c, start_now_for_c])
def test_deadlines_change_places_for_a_request_with_fixed_times(cluster, ask):
    cluster.add_worker(cpus=4)
    jobs = a_and_b(cluster)

    ask(cluster)

    assert_kept(cluster, jobs)
    assert jobs[1].started < jobs[0].started


def test_a_booking_is_refused_if_no_plan_keeps_the_deadlines(cluster):
    cluster.add_worker(cpus=4)
    jobs = a_and_b(cluster)
    before = plan(cluster)

    refusal(cluster.book, cpus=4, start=130 * UNIT, duration=70 * UNIT)

    assert plan(cluster) == before
    assert_kept(cluster, jobs)


def test_deadlines_are_rearranged_inside_a_booking(cluster):
    cluster.add_worker(cpus=8)
    booking = cluster.book(cpus=4, start=100 * UNIT, duration=400 * UNIT)

    assert_kept(cluster, [*a_and_b(cluster, in_=booking), c(cluster, in_=booking)])


@pytest.mark.parametrize("delay", [0, 15, 30])
@pytest.mark.parametrize("now", [0, 20, 45])
def test_a_refusal_offers_a_deadline_that_takes_a_new_plan(cluster, now, delay):
    cluster.add_worker(cpus=4)
    jobs = a_and_b(cluster)
    before = plan(cluster)

    reason = refusal(submit, cluster, 2, 70, 130, 190, at=now)

    assert (reason.earliest, plan(cluster)) == (200 * UNIT, before)
    assert_kept(cluster, [*jobs, submit(cluster, 2, 70, 130, 200, at=now + delay)])


@pytest.mark.parametrize("seed", range(4))
def test_every_promise_and_every_offer_holds_on_a_crowded_calendar(cluster, seed, monkeypatch):
    monkeypatch.setattr(rearranging, "MAX_STEPS", 3000)
    random, jobs = Random(seed), []
    pick = random.choice
    cluster.add_worker(cpus=4, gpus=2)
    cluster.add_worker(cpus=6, gpus=1)
    cluster.submit(tasks=pick([1, 10]), preempt=pick(["auto", "restart", "checkpoint"]))
    cluster.book(cpus=2, start=100 * UNIT, duration=60 * UNIT, movable=True)
    for _ in range(16):
        length, start = random.randint(20, 120), random.randint(0, 150)
        terms = {
            "cpus": pick([1, 2, 4]),
            "length": length,
            "start": start,
            "due": start + length + random.randint(10, 150),
            "preempt": pick(["never", "never", "auto", "restart"]),
            **pick([{}, {}, {"gpus": 1}, {"gpus": 0.5}, {"memory": 10 * GB}, {"nodes": 2}]),
            **pick([{}, {}, {"tasks": 2}, {"tasks": 3, "max_parallel": 2}, {"after": jobs[-1:]}]),
        }
        cluster.settle()
        before = plan(cluster)
        try:
            jobs.append(submit(cluster, **terms))
        except RefusalError as refused:
            assert plan(cluster) == before
            if offer := refused.reason.earliest:
                jobs.append(submit(cluster, **terms | {"due": offer / UNIT}))
        if random.random() < 0.5:
            times = {"start": cluster.now + start * UNIT, "duration": 20 * UNIT}
            with suppress(RefusalError):
                cluster.book(cpus=pick([2, 4]), movable=True, **times)
        cluster.run_for(pick([0, 1, 10]))

    assert_kept(cluster, jobs)


spans = st.tuples(st.integers(0, 30), st.integers(1, 6))


def line_with(taken):
    line = Availability(len(taken) + 2, 1 << (FIELD_BITS - 1))
    for start, length in taken:
        line.take(start, start + length, 1)
    return line


@given(st.lists(spans, max_size=10), spans, st.integers(0, 3))
def test_the_latest_start_is_the_last_that_fits(taken, wanted, spare):
    line, (end, length), amount = line_with(taken), wanted, len(taken) + 2 - spare
    fitting = (x for x in range(-10, end - length + 1) if line.least(x, x + length) >= amount)

    assert line.latest(end, length, amount) == max(fitting)
    assert line.latest(end, length, 0, lambda free: free >= amount) == line.latest(
        end, length, amount
    )
    assert line.latest(end, length, len(taken) + 3) == -inf


@given(st.lists(spans, max_size=10), st.integers(0, 10), st.integers(11, 40), st.integers(1, 3))
def test_the_ends_of_a_line_have_what_it_has_or_nothing(taken, start, end, steps):
    line = line_with(taken)

    ends = line.ends_of(start, end, steps)

    assert all(ends.least(x, x + 1) in (0, line.least(x, x + 1)) for x in range(-1, 45))
    assert all(ends.least(x, x + 1) for x in (start, end - 1))


def test_slices_pause_other_work_where_the_first_victim_has_no_slack(cluster):
    cluster.add_worker(cpus=2)
    cluster.book(start=200, duration=100, cpus=2)
    cluster.submit()
    tight = cluster.submit(at=5, run=399, time=400, deadline=520)

    sliced = cluster.submit(at=100, run=199, time=200, deadline=410)

    assert_kept(cluster, [tight, sliced])
    assert sliced.stretches == [(100, 200), (300, 399)]
