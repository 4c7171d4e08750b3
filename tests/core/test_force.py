"""No request restarts a running `auto` task without force, not even the requester's own."""

import pytest

from headway.core import events
from headway.core.reasons import notices, refusals
from headway.core.reasons.obstacles import NeedsForce, Victim
from headway.model.bookings import BookingSpec
from tests.cluster import refusal

FIRST_JOB = Victim(job=1, index=None, user="u", ran_seconds=0)


@pytest.mark.parametrize(
    ("kind", "terms"),
    [
        ("book", {"duration": 100}),
        ("submit", {"immediate": True}),
        ("submit", {"time": 100, "deadline": 500}),
    ],
)
def test_a_new_promise_needs_force_to_restart_its_makers_task(cluster, kind, terms):
    cluster.add_worker(cpus=2, gpus=1)
    own, ask = cluster.submit(gpus=1), getattr(cluster, kind)

    assert refusal(ask, gpus=1, **terms).obstacle == NeedsForce([FIRST_JOB])
    (warning,) = ask(gpus=1, force=True, **terms).warnings
    cluster.run_until(450)

    assert warning.victims == [FIRST_JOB]
    assert own.attempts[0].outcome.interrupted


def test_a_booking_is_forced_only_if_all_that_it_restarts_was_agreed(cluster):
    cluster.add_worker(cpus=2, gpus=2)
    shape = cluster.book(gpus=2, start=5000, end=6000).spec.shape
    first = cluster.submit(gpus=1, grace=10)
    second = cluster.submit(gpus=1, grace=10)
    spec = BookingSpec("u", shape, start=0, end=100)

    def book(*jobs):
        agreed = frozenset((job.id, None) for job in jobs)
        return cluster.ask(events.Book(spec, may_restart=agreed)).booking

    assert [x.job for x in refusal(book, first).obstacle.victims] == [first.id, second.id]
    booking = book(first, second)

    assert (booking.start, booking.end) == (10, 100)


@pytest.mark.parametrize(("start", "forced_start"), [(0, 10), (50, 50)])
def test_a_change_is_forced_only_if_what_it_restarts_was_agreed(cluster, start, forced_start):
    cluster.add_worker(cpus=2, gpus=2)
    job = cluster.submit(gpus=1, grace=10)
    booking = cluster.book(gpus=1, start=5000, end=6000)
    terms = {"start": start, "end": 100, "gpu_ids": ("0",)}

    reason = refusal(booking.rebook, may_restart=frozenset({(job.id + 1, None)}), **terms)
    booking.rebook(may_restart=frozenset({(job.id, None)}), **terms)

    assert reason.obstacle == NeedsForce([FIRST_JOB])
    assert (booking.start, booking.end) == (forced_start, 100)


@pytest.mark.parametrize("start", [None, 0])
def test_force_is_named_even_if_the_grace_time_is_in_the_way_too(cluster, start):
    cluster.add_worker(cpus=2, gpus=1)
    cluster.submit(gpus=1, grace=10)

    reason = refusal(cluster.book, gpus=1, start=start, duration=5)

    assert reason.obstacle == NeedsForce([FIRST_JOB])


def test_an_update_needs_force_of_its_own(cluster):
    cluster.add_worker(cpus=2, gpus=1)
    own = cluster.submit(gpus=1)
    job = cluster.submit(gpus=1, time=100, deadline=1000, force=True)

    reason = refusal(job.update, time=500)
    assert reason == refusals.ChangeBreaksDeadline(job.id, 1000, NeedsForce([FIRST_JOB]))
    accepted = job.update(time=500, force=True)
    cluster.run_until(450)

    assert accepted.warnings == [notices.WillRestart([FIRST_JOB], at=450)]
    assert (own.state, job.state) == ("waiting", "running")


def test_an_update_that_restarts_nothing_more_needs_no_force_and_leaves_it_given(cluster):
    cluster.add_worker(cpus=2, gpus=1)
    cluster.submit(gpus=1)
    job = cluster.submit(gpus=1, time=100, deadline=1000, force=True)

    assert not job.update(time=90).warnings

    assert (job.promise, job.stored.spec.force) == ("planned", True)


def test_a_task_that_starts_in_promised_room_is_restarted_without_force(cluster):
    cluster.add_worker(cpus=2, gpus=1)
    booking = cluster.book(gpus=1, start=100, end=200)
    late = cluster.submit(gpus=1)

    booking.extend(50)
    assert refusal(cluster.book, gpus=1, start=50, end=100).obstacle == NeedsForce([FIRST_JOB])
    cluster.run_until(150)

    assert (late.stretches, booking.state, booking.risk) == ([(0, 100)], "active", None)


@pytest.mark.parametrize(("force", "promise"), [(False, "at_risk"), (True, "planned")])
def test_a_booking_that_loses_its_worker_restarts_tasks_only_if_it_was_forced(
    cluster, force, promise
):
    cluster.add_worker(cpus=2, gpus=1)
    own = cluster.submit(gpus=1)
    booked = cluster.add_worker(cpus=2, gpus=1)
    booking = cluster.book(gpus=1, start=500, end=900, force=force)

    booked.kill()
    cluster.run_until(600)

    assert (booking.promise, own.state == "waiting") == (promise, force)


def test_force_can_be_given_to_a_deadline_that_has_lost_its_worker(cluster):
    cluster.add_worker(cpus=2, gpus=1)
    own = cluster.submit(gpus=1)
    planned_on = cluster.add_worker(cpus=2, gpus=1)
    job = cluster.submit(gpus=1, time=100, run=50, not_before=300, deadline=1000)
    planned_on.kill()
    cluster.run_until(400)
    assert (job.promise, own.runs.total(), own.state) == ("at_risk", 1, "running")

    (warning,) = job.update(force=True).warnings
    cluster.run_until(1000)

    assert (job.promise, warning.victims[0].job) == ("met", own.id)
