"""No request restarts a running `auto` task without force, not even the requester's own."""

import pytest

from headway.core.reasons import notices, refusals
from headway.core.reasons.obstacles import NeedsForce, Victim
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
