"""Deadlines of jobs that are submitted into a booking."""

from math import inf

import pytest

from headway import text
from headway.core.policies import IdlePolicy
from headway.core.reasons import base, obstacles, refusals, story, waits
from headway.core.reasons.obstacles import Holding, NeedsForce, Victim
from tests.cluster import refusal
from tests.core.expected import JOB_1

AT_RISK = story.DeadlineChanged("at_risk")


def test_a_deadline_is_planned_in_a_booking_that_has_not_begun(cluster):
    cluster.add_worker(cpus=4, gpus=4)
    booking = cluster.book(cpus=2, gpus=2, start=100, end=300)
    first_in_queue = cluster.submit(in_=booking, gpus=2, time=150, run=1, priority=5)
    sweep = cluster.submit(in_=booking, tasks=4, gpus=1, time=100, run=100, deadline=300)
    assert sweep.why() == waits.Explanation(waits.ReservedForDeadline(None), expected_start=100)

    cluster.run_until(400)

    assert sweep.stretches == [(100, 200)] * 2 + [(200, 300)] * 2
    assert (sweep.promise, first_in_queue.started) == ("met", 300)


def test_it_takes_nothing_outside_its_booking_and_shows_in_the_plan_as_inside(cluster):
    cluster.add_worker(cpus=2)
    booking = cluster.book(start=100, end=300)
    job = cluster.submit(in_=booking, time=100, deadline=200)

    cluster.book(start=0, end=1000, user="other")

    (worker,) = cluster.parts.roster.workers.values()
    (planned,) = (x for x in cluster.queries.timelines.reserved(worker) if x.job == job.id)
    assert (planned.kind, planned.booking, planned.start, planned.end) == ("planned", 1, 100, 200)


def test_other_work_in_the_booking_is_paused_for_it(cluster):
    cluster.add_worker(cpus=4)
    booking = cluster.book(start=0, end=1000)
    other = cluster.submit(in_=booking, run=200)

    job = cluster.submit(at=10, in_=booking, time=100, run=50, deadline=500)
    assert other.events(story.Paused) == [story.Paused(base.Displacer("job", job.id))]
    cluster.run_until(1000)

    assert (job.stretches, other.stretches) == ([(10, 60)], [(0, 10), (60, 250)])


def test_restarting_other_work_in_the_booking_needs_force_and_comes_late(cluster):
    cluster.add_worker(cpus=4, gpus=2)
    booking = cluster.book(cpus=2, gpus=1, start=0, end=1100)
    other = cluster.submit(in_=booking, gpus=1)
    terms = {"in_": booking, "gpus": 1, "time": 100, "run": 20, "deadline": 5000}

    assert refusal(cluster.submit, **terms).obstacle == NeedsForce([Victim(1, None, "u", 0)])
    job = cluster.submit(force=True, **terms)
    cluster.run_until(1000)

    assert (job.stretches, other.stretches[0]) == ([(900, 920)], (0, 900))


def test_a_task_with_a_limit_does_not_start_only_to_be_restarted_for_it(cluster):
    cluster.add_worker(cpus=2, gpus=1)
    booking = cluster.book(cpus=2, gpus=1, start=0, end=1000)
    job = cluster.submit(in_=booking, gpus=1, time=100, run=100, not_before=100, deadline=200)
    long = cluster.submit(in_=booking, gpus=1, time=101, run=101)
    promised = base.Occupant("reservation", job.id)
    assert long.why().cause == waits.PromisedTooSoon(long.id, promised, 100, 101, 101)
    short = cluster.submit(in_=booking, gpus=1, time=100, run=100)

    cluster.run_until(1000)

    assert (short.started, job.started, long.stretches) == (0, 100, [(200, 301)])


def test_deadlines_in_one_booking_make_way_for_each_other(cluster):
    cluster.add_worker(cpus=4)
    booking = cluster.book(start=100, end=300)
    terms = {"in_": booking, "time": 100, "run": 100, "preempt": "never"}
    loose = cluster.submit(deadline=300, **terms)
    tight = cluster.submit(deadline=200, **terms)

    assert refusal(cluster.submit, deadline=5000, **terms).earliest is None
    cluster.run_until(300)

    assert (tight.started, loose.started, loose.promise) == (100, 200, "met")


def test_a_deadline_too_soon_after_the_start_is_refused_with_the_earliest(cluster):
    cluster.add_worker()
    booking = cluster.book(start=600, end=2000)

    reason = refusal(cluster.submit, in_=booking, time=100, deadline=650)

    assert reason == refusals.CannotMeetDeadline(650, obstacles.BookingBeginsLate(1, 600, 100), 720)
    assert "b1 begins at" in str(text.error_for(reason))


def test_a_job_that_would_outlast_its_booking_is_refused_however_late_its_deadline(cluster):
    cluster.add_worker(cpus=4)
    booking = cluster.book(start=100, end=300)
    terms = {"in_": booking, "tasks": 3, "time": 100, "deadline": 9000}

    reason = refusal(cluster.submit, **terms)
    assert (reason.obstacle, reason.earliest) == (
        obstacles.BookingEndsTooSoon(1, end=300, needed_until=400, dependency=None),
        None,
    )
    assert "`headway extend`, or leave out --in." in str(text.error_for(reason))

    booking.extend(100)
    assert cluster.submit(**terms).promise == "planned"


def test_a_refusal_names_the_work_that_fills_the_booking(cluster):
    cluster.add_worker(cpus=4, gpus=2)
    booking = cluster.book(cpus=2, gpus=1, start=0, end=2000)
    cluster.submit(in_=booking, gpus=1, time=500)

    reason = refusal(cluster.submit, in_=booking, gpus=1, time=100, deadline=300)

    assert reason.obstacle.holdings == [Holding(JOB_1, 1, until=500, user="u")]
    assert reason.earliest == 600
    assert "b1 on w1 has 0 GPUs free" in str(text.error_for(reason))


def test_a_deadline_covers_dependencies_in_and_out_of_a_booking(cluster):
    cluster.add_worker()
    cluster.submit()
    booking = cluster.book(start=200, end=300)
    prepare = cluster.submit(time=100, run=100)
    train = cluster.submit(in_=booking, time=100, run=100, after=[prepare])

    report = cluster.submit(time=100, run=100, deadline=400, after=[train])
    cluster.run_until(400)

    assert (prepare.started, train.started, report.started) == (0, 200, 300)
    assert report.promise == "met"


def test_a_dependency_must_fit_in_its_booking_and_be_in_ones_own(cluster):
    cluster.add_worker()
    first = cluster.submit(in_=cluster.book(start=200, end=300), time=101)
    terms = {"time": 10, "deadline": 9000, "after": [first]}

    reason = refusal(cluster.submit, **terms)
    assert reason.obstacle == obstacles.BookingEndsTooSoon(1, 300, 301, dependency=first.id)
    assert "It waits for job 1, which may run until" in str(text.error_for(reason))

    reason = refusal(cluster.submit, user="other", **terms)
    assert reason == refusals.DependencyUnplannable(first.id, "in_booking", 1)


@pytest.mark.parametrize("cancel_at", [50, 150])
def test_a_cancelled_booking_leaves_the_deadline_its_room(cluster, cancel_at):
    cluster.add_worker(cpus=2, gpus=1)
    booking = cluster.book(gpus=1, start=100, end=400)
    job = cluster.submit(in_=booking, gpus=1, tasks=3, time=100, run=100, deadline=400)
    cluster.submit(user="other", gpus=1, time=1000)

    cluster.run_until(cancel_at)
    booking.cancel()
    cluster.run_until(400)

    assert job.promise == "met"
    assert story.LeftBooking(1) in job.story
    assert AT_RISK not in job.story


def test_a_booking_is_shortened_only_as_far_as_its_deadlines_allow(cluster):
    cluster.add_worker()
    booking = cluster.book(start=100, end=1000)
    job = cluster.submit(in_=booking, tasks=2, time=100, run=100, deadline=5000)

    reason = refusal(booking.rebook, end=299)
    assert (reason, booking.end) == (refusals.BookingHoldsDeadline(1, job.id, 5000, None), 1000)
    assert "cancel the job first" in str(text.error_for(reason))
    booking.rebook(end=300)
    cluster.run_until(300)

    assert job.promise == "met"


def test_shortening_needs_force_if_a_deadline_then_restarts_a_task_sooner(cluster):
    cluster.add_worker(cpus=2, gpus=1)
    booking = cluster.book(cpus=2, gpus=1, start=0, end=1100)
    cluster.submit(in_=booking, gpus=1)
    job = cluster.submit(in_=booking, gpus=1, time=100, run=100, deadline=5000, force=True)

    assert refusal(booking.rebook, end=500).restarts == NeedsForce([Victim(1, None, "u", 0)])
    booking.rebook(end=500, force=True)
    cluster.run_until(500)

    assert job.promise == "met"


@pytest.mark.parametrize("start", [50, 400])
def test_a_booking_that_is_moved_in_time_takes_its_deadlines_along(cluster, start):
    cluster.add_worker(cpus=2)
    booking = cluster.book(start=200, end=300)
    job = cluster.submit(in_=booking, time=100, run=100, deadline=500)

    assert refusal(booking.rebook, start=401).deadline_job == job.id
    assert job.why().expected_start == 200
    booking.rebook(start=start)
    cluster.run_until(500)

    assert (job.started, job.promise) == (start, "met")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_booking_that_moves_to_other_gpus_takes_its_deadlines_along(cluster, workers):
    for _ in range(workers):
        cluster.add_worker(cpus=4, gpus=2 // workers)
    booking = cluster.book(gpus=1, start=100, end=300, movable=True)
    job = cluster.submit(in_=booking, gpus=1, tasks=2, time=100, run=100, deadline=300)
    cluster.submit(user="other", gpus=1, run=50, time=1000)
    long = cluster.submit(user="other", gpus=1)
    before = booking.nodes

    cluster.run_until(300)

    assert booking.nodes != before
    assert (long.runs.total(), long.state, job.promise) == (1, "running", "met")
    assert {attempt.gpus for attempt in job.attempts} == {booking.nodes[0].gpus}


def test_it_follows_its_booking_off_a_lost_worker(cluster):
    lost = cluster.add_worker(name="a")
    booking = cluster.book(start=500, end=700)
    job = cluster.submit(in_=booking, time=100, run=100, deadline=600)

    lost.kill()
    cluster.run_until(100)
    assert job.promise == "at_risk"
    reason = refusal(cluster.submit, in_=booking, time=10, deadline=700)
    assert reason == refusals.NoDeadlineInBooking(1, booking.risk)
    cluster.add_worker(name="b")
    assert job.promise == "planned"
    cluster.run_until(600)

    assert (job.promise, job.attempts[0].worker) == ("met", "b")


def test_it_is_planned_around_a_gpu_that_the_owner_uses_by_hand(cluster):
    worker = cluster.add_worker(cpus=2, gpus=2)
    booking = cluster.book(cpus=2, gpus=2, start=0, end=1000)
    job = cluster.submit(in_=booking, gpus=1, time=100, run=100, not_before=100, deadline=200)

    worker.used_by_hand("0", "1", by="u")
    cluster.run_until(20)
    assert job.promise == "at_risk"
    worker.used_by_hand("0", by="u")
    cluster.run_until(200)

    assert (job.promise, job.attempts[0].gpus) == ("met", ("1",))


def test_a_retry_that_no_longer_fits_is_planned_once_the_booking_has_ended(cluster):
    cluster.add_worker()
    booking = cluster.book(start=0, end=150)
    cluster.book(start=150, end=200, user="other")
    fails_once = {"code": lambda _, attempt: attempt == 1, "retries": 1, "preempt": "never"}
    job = cluster.submit(in_=booking, time=100, run=90, deadline=400, **fails_once)

    cluster.run_until(100)
    assert job.promise == "at_risk"
    cluster.run_until(150)
    assert job.promise == "planned"
    cluster.run_until(400)

    assert (job.ended, job.promise) == (290, "met")


def test_the_plan_outlasts_restarts_of_the_server(cluster):
    cluster.add_worker(cpus=2)
    booking = cluster.book(start=100, end=400)
    cluster.submit(in_=booking)
    job = cluster.submit(in_=booking, tasks=3, time=100, run=100, deadline=400)

    for time in range(0, 400, 70):
        cluster.run_until(time)
        cluster.restart_server()
    cluster.run_until(400)

    assert (job.promise, AT_RISK in job.story) == ("met", False)


def test_the_extra_cpus_that_a_deadline_counts_on_are_not_given_away(cluster):
    cluster.add_worker(cpus=4, gpus=2)
    booking = cluster.book(gpus=2, start=100, end=200, unstated=("cpus", "memory"))
    job = cluster.submit(in_=booking, gpus=1, tasks=2, time=100, run=100, deadline=200)

    assert refusal(cluster.book, cpus=3, start=100, end=200, user="other").earliest < inf
    cluster.book(cpus=2, start=100, end=200, user="other")
    cluster.run_until(200)

    assert job.promise == "met"


def test_extras_shrink_to_spare_a_task_only_as_far_as_the_plan_allows(cluster):
    cluster.add_worker(cpus=4, gpus=2)
    booking = cluster.book(gpus=2, start=100, end=200, unstated=("cpus", "memory"))
    job = cluster.submit(in_=booking, gpus=1, tasks=2, time=100, run=100, deadline=200)
    spared = cluster.submit(user="other", cpus=2, preempt="restart")
    restarted = cluster.submit(user="other", preempt="restart")

    cluster.run_until(199)
    assert (booking.nodes[0].needs.cpus, job.counts) == (2, {"running": 2})
    assert (spared.state, restarted.state) == ("running", "waiting")
    cluster.run_until(200)

    assert (job.promise, AT_RISK in job.story) == ("met", False)


@pytest.mark.parametrize("how", ["by itself", "by rebook"])
def test_a_plan_that_has_moved_to_another_worker_outlasts_a_restart(cluster, how):
    cluster.add_worker(name="a", cpus=4, gpus=2)
    booking = cluster.book(gpus=2, start=100, end=300, movable=True, unstated=("cpus", "memory"))
    job = cluster.submit(in_=booking, gpus=1, tasks=4, time=100, run=100, deadline=300)
    if how == "by itself":
        cluster.submit(user="other", gpus=2)
    cluster.add_worker(name="b", cpus=4, gpus=2)
    if how == "by rebook":
        booking.rebook(on=("b",))

    cluster.restart_server()
    cluster.run_until(300)

    assert (job.promise, AT_RISK in job.story) == ("met", False)
    assert {attempt.worker for attempt in job.attempts} == {"b"}


def test_a_booking_that_a_deadline_waits_for_is_released_only_after_that_job(cluster):
    cluster.use(idle=IdlePolicy(release_after=600))
    cluster.add_worker(cpus=4, gpus=2)
    booking = cluster.book(gpus=1, start=0, end=10_000)
    job = cluster.submit(in_=booking, gpus=1, time=100, run=100, not_before=2000, deadline=2100)

    cluster.run_until(2699)
    assert (booking.state, job.promise) == ("active", "met")
    cluster.run_until(2700)

    assert booking.state == "cancelled"


@pytest.mark.parametrize("at", [50, 150], ids=["before it begins", "once it has"])
@pytest.mark.parametrize("by", [-20, 20])
def test_the_plan_outlasts_a_step_of_the_clock(cluster, at, by):
    cluster.add_worker(cpus=4, gpus=2)
    booking = cluster.book(gpus=2, start=100, end=400, unstated=("cpus", "memory"))
    job = cluster.submit(in_=booking, gpus=1, tasks=4, time=100, run=100, deadline=320)

    cluster.run_until(at)
    cluster.step_clock(by)
    cluster.run_until(400)

    assert (job.promise, AT_RISK in job.story) == ("met", False)
