"""Since when a booking has been idle, and its release."""

import pytest

from headway.core import events
from headway.core.policies import IdlePolicy
from headway.core.reasons.base import ReleasedIdle
from headway.core.state.bookings import Idle
from headway.model.messages import GpuProblems


@pytest.fixture
def worker(cluster):
    cluster.use(idle=IdlePolicy(release_after=600))
    return cluster.add_worker(cpus=4, gpus=2, name="a")


@pytest.fixture
def booking(cluster, worker):
    return cluster.book(gpus=1, start=100, end=10_000)


def test_by_default_an_idle_booking_is_only_shown_as_such(cluster):
    cluster.add_worker(gpus=1)
    booking = cluster.book(gpus=1, start=100, end=10_000)
    assert booking.idle is None

    cluster.run_until(9999)
    assert booking.idle == Idle(since=100, watched=True)
    cluster.run_until(10_000)
    assert (booking.state, booking.idle) == ("ended", None)


def test_a_forgotten_booking_is_released_to_the_work_that_waits_and_says_why(cluster, booking):
    waiting = cluster.submit(at=200, gpus=2, run=1)
    assert booking.idle == Idle(since=100, watched=True, release_at=700)

    cluster.run_until(1000)

    assert (booking.state, booking.ended, waiting.started) == ("cancelled", 700, 700)
    assert booking.release == ReleasedIdle(600)


def test_idleness_counts_from_the_end_of_its_last_task(cluster, booking):
    cluster.submit(in_=booking, run=1000)

    cluster.run_until(1000)
    assert booking.idle is None
    cluster.run_until(2000)
    assert booking.ended == 1700


@pytest.mark.parametrize("account", ["u", "root"])
def test_no_booking_is_released_under_a_process_on_its_gpu(cluster, worker, booking, account):
    cluster.run_until(200)
    worker.used_by_hand("0", by=account)
    cluster.run_until(2000)
    worker.used_by_hand()

    cluster.run_until(5000)

    assert booking.ended == 2600


def test_its_owners_use_of_another_gpu_does_not_count(cluster, worker, booking):
    worker.used_by_hand("1", by="u")

    cluster.run_until(1000)

    assert booking.ended == 700


def test_a_booking_that_is_kept_alive_is_in_use_until_that_stops(cluster, booking):
    for time in range(100, 2001, 20):
        cluster.run_until(time)
        booking.keep_alive()
        assert booking.idle is None

    cluster.run_until(5000)

    assert booking.ended == 2000 + 60 + 600


def test_a_booking_for_which_a_job_waits_is_not_released(cluster, booking):
    job = cluster.submit(in_=booking, not_before=3000, run=1)

    cluster.run_until(2999)
    assert (booking.state, booking.idle) == ("active", Idle(since=100, watched=True))
    cluster.run_until(5000)

    assert (job.started, booking.ended) == (3000, 3601)


def test_a_job_that_waits_in_it_can_be_cancelled_and_submitted_again(cluster, booking):
    job = cluster.submit(in_=booking, not_before=3000, run=1)
    cluster.run_until(1999)

    job.cancel()

    assert booking.idle == Idle(since=100, watched=True, release_at=2299)
    cluster.run_until(5000)
    assert booking.ended == 2299


@pytest.mark.parametrize(("restart", "ended"), [(200, 700), (690, 990)])
def test_idle_time_outlasts_a_restart_and_use_has_time_to_show(cluster, booking, restart, ended):
    cluster.run_until(restart)
    cluster.restart_server()
    cluster.run_for(1)
    assert booking.idle.since == 100

    cluster.run_until(5000)

    assert booking.ended == ended


def test_nothing_is_released_while_its_worker_is_out_of_contact(cluster, worker, booking):
    cluster.run_until(690)
    worker.disconnect()

    cluster.run_until(5000)

    assert (booking.state, booking.idle) == ("active", None)


@pytest.mark.parametrize(("unwatched", "ended"), [(False, 10_000), (True, 600)])
def test_where_use_by_hand_cannot_be_seen_release_must_be_asked_for(cluster, unwatched, ended):
    cluster.use(idle=IdlePolicy(600, release_unwatched=unwatched))
    cluster.add_worker()
    booking = cluster.book(start=0, end=10_000)
    assert not booking.idle.watched

    cluster.run_until(10_000)

    assert booking.ended == ended


def test_time_in_which_its_gpu_could_not_be_watched_does_not_count(cluster, worker, booking):
    def report(problems):
        cluster.post([events.Reported(worker.profile.identity, [problems])])

    report(GpuProblems(unwatched={"0": "it is under MIG"}))
    cluster.run_until(2000)
    assert booking.idle == Idle(since=100, watched=False)

    report(GpuProblems())
    cluster.run_until(5000)

    assert booking.ended == 2600


def test_a_step_of_the_clock_releases_nothing_early(cluster, booking):
    cluster.run_until(200)

    cluster.step_clock(3600)

    cluster.run_until(699)
    assert booking.state == "active"
    cluster.run_until(700)
    assert booking.state == "cancelled"
