"""Named GPUs, moving and shortening a booking, and what their refusals offer."""

import pytest

from headway.core.reasons import base, notices, obstacles, refusals
from headway.core.reasons.obstacles import Holding, Vacancy
from headway.model.gpus import Allocation
from headway.model.users import Allowance
from tests.cluster import refusal
from tests.core.expected import B1, B2


@pytest.fixture
def worker(cluster):
    return cluster.add_worker(cpus=4, gpus=4, name="a")


def place(booking):
    return booking.nodes[0].worker, "".join(booking.nodes[0].gpus), booking.start, booking.end


def named(cluster, ids, start=100, **terms):
    terms = {"gpus": len(ids), "on": ("a",), "duration": 100} | terms
    return cluster.book(gpu_ids=tuple(ids), start=start, **terms)


# Named GPUs


def test_a_booking_gets_the_gpus_that_it_names_or_a_part_of_one(cluster, worker):
    assert place(named(cluster, "32")) == ("a", "32", 100, 200)
    assert named(cluster, "1", gpus=0.25).nodes[0].devices == (Allocation("1", 250),)


def test_a_refusal_of_named_gpus_says_whose_they_are_and_which_are_free(cluster, worker):
    named(cluster, "12", user="v")
    named(cluster, "0", start=0, duration=150)

    reason = refusal(named, cluster, "23", start=150)

    holdings = [Holding(B1, 2, until=200, user="v")]
    assert reason == refusals.CannotBook(
        obstacles.GpusHeld("a", ["2"], 150, 250, (), holdings),
        earliest=200,
        vacancy=Vacancy(["a"], ("0", "3")),
    )
    assert place(named(cluster, "23", start=None, duration=101)) == ("a", "23", 200, 301)


def test_named_gpus_restart_only_the_task_that_is_on_them_and_only_with_force(cluster, worker):
    first, second = cluster.submit(gpus=1, run=500), cluster.submit(gpus=1, run=500)

    assert [x.job for x in refusal(named, cluster, "0").obstacle.victims] == [first.id]
    named(cluster, "0", force=True)
    cluster.run_until(1000)

    assert (first.runs[1], second.runs[1]) == (2, 1)


def test_a_named_gpu_that_is_used_by_hand_is_not_promised(cluster, worker):
    worker.used_by_hand("2")

    reason = refusal(named, cluster, "2")

    assert reason.obstacle.foreign_holders == (base.GpuHolder("2", "process 7 of stranger"),)
    assert reason.earliest is None


def test_ids_must_be_one_workers_own(cluster, worker):
    cluster.add_worker(gpus=1, name="b")

    assert refusal(named, cluster, "7") == refusals.UnknownGpuId("a", "7", tuple("0123"))
    assert refusal(named, cluster, "0", on=("a", "b")) == refusals.GpuIdsNeedOneWorker(["a", "b"])


def test_named_gpus_are_not_swapped_for_others_when_their_worker_returns_without_them(
    cluster, worker
):
    booking = named(cluster, "3", start=500)

    worker.kill()
    cluster.run_until(100)
    cluster.add_worker(cpus=4, gpus=2, name="a")

    assert (booking.promise, booking.nodes[0].gpus) == ("at_risk", ("3",))


# Refusals


def test_a_refusal_names_the_owner_and_another_worker_that_is_free(cluster, worker):
    cluster.book(user="v", gpus=4, start=0, end=500)
    cluster.add_worker(gpus=1, name="small"), cluster.add_worker(gpus=2, name="b")

    reason = refusal(cluster.book, gpus=2, on=("a",), start=100, end=200)

    assert (reason.obstacle.holdings[0].user, reason.vacancy) == ("v", Vacancy(["b"]))


@pytest.mark.parametrize(("at", "start", "rebooks"), [(0, 100, 1), (150, 200, 0)])
def test_a_refused_extension_names_the_booking_that_has_its_gpus_and_a_free_worker(
    cluster, worker, at, start, rebooks
):
    booking = named(cluster, "0")
    named(cluster, "0", start=230, user="v")
    named(cluster, "1", start=230, user="w")
    cluster.add_worker(gpus=1, name="b")
    cluster.run_until(at)

    assert refusal(booking.extend, 50) == refusals.CannotExtend(
        obstacles.PromisedAfterBooking(1, "a", B2, "v", start=230, free_seconds=30),
        refusals.OtherPlace(["b"], start, 250, rebooks),
    )


# Moving


def test_a_new_start_keeps_the_length_and_the_gpus_and_may_overlap_the_old_time(cluster, worker):
    cluster.book(gpus=1, start=0, end=110)
    booking = cluster.book(gpus=3, start=100, end=200, movable=True)
    job = cluster.submit(in_=booking, run=1)

    booking.rebook(start=150)
    cluster.restart_server()
    cluster.run_until(1000)

    assert (place(booking), job.started) == (("a", "123", 150, 250), 150)


def test_a_booking_can_move_to_the_earliest_start(cluster, worker):
    cluster.book(gpus=4, start=0, end=50)
    booking = cluster.book(gpus=4, start=100, end=200)

    booking.rebook(earliest=True, duration=120)

    assert place(booking) == ("a", "0123", 50, 170)


@pytest.mark.parametrize("movable", [True, False])
def test_only_provisional_ids_change_for_a_new_time(cluster, worker, movable):
    booking = cluster.book(gpus=1, start=100, end=200, movable=movable)
    named(cluster, "0", start=300)

    if movable:
        booking.rebook(start=300)
    else:
        assert refusal(booking.rebook, start=300).earliest == 400

    assert place(booking) == (("a", "1", 300, 400) if movable else ("a", "0", 100, 200))


def test_a_refused_move_changes_nothing(cluster, worker):
    victim = cluster.submit(cpus=4, run=300)
    booking = cluster.book(gpus=4, start=100, end=200, movable=True)
    cluster.book(user="v", gpus=1, start=250, end=400)
    before = repr(cluster.reader.booking(1))

    assert refusal(booking.rebook, start=200).obstacle.holdings[0].user == "v"

    assert repr(cluster.reader.booking(1)) == before
    cluster.run_until(1000)
    assert victim.stretches[:2] == [(0, 100), (200, 250)]


def test_a_move_spares_what_the_old_time_would_have_restarted(cluster, worker):
    victim = cluster.submit(gpus=4, run=300)
    booking = cluster.book(gpus=1, start=100, end=200, force=True)

    booking.rebook(start=400)
    cluster.run_until(1000)

    assert victim.stretches == [(0, 300)]


def test_a_move_needs_force_of_its_own(cluster, worker):
    victim = cluster.submit(gpus=4)
    booking = cluster.book(gpus=1, start=500, end=600, force=True)

    assert isinstance(refusal(booking.rebook, start=100).obstacle, obstacles.NeedsForce)
    (warning,) = booking.rebook(start=100, force=True).warnings

    assert (warning.victims[0].job, warning.at) == (victim.id, 100)


def test_a_later_start_warns_of_a_restart_only_if_it_still_needs_one(cluster, worker):
    cluster.add_worker(gpus=1, name="b")
    victim = cluster.submit(gpus=4)
    booking = cluster.book(gpus=1, on=("a",), start=100, end=200, force=True)

    (warning,) = booking.rebook(start=500).warnings

    assert (warning.victims[0].job, warning.at) == (victim.id, 500)
    assert booking.rebook(start=700, on=("b",)).warnings == []


def test_a_new_worker_frees_the_ids_and_new_ids_fix_them(cluster, worker):
    cluster.add_worker(gpus=2, name="b")
    booking = named(cluster, "3")

    booking.rebook(on=("b",))
    assert (place(booking), booking.spec.movable) == (("b", "0", 100, 200), True)

    booking.rebook(gpu_ids=("1",))
    assert (place(booking), booking.spec.movable) == (("b", "1", 100, 200), False)
    assert refusal(booking.rebook, gpu_ids=("0", "1")) == refusals.WrongNumberOfGpuIds(1, 1, 1)


def test_a_booking_does_not_move_away_from_the_only_worker_that_its_job_allows(cluster, worker):
    cluster.add_worker(gpus=2, name="b")
    booking = cluster.book(on=("a",), start=100, end=200)
    job = cluster.submit(in_=booking, on=("a",))

    assert refusal(booking.rebook, on=("b",)) == refusals.JobCannotFollow(job.id, booking.id)


def test_a_booking_that_is_at_risk_can_be_moved_out_of_it(cluster, worker):
    cluster.add_worker(gpus=2, name="b")
    booking = named(cluster, "0", start=500)
    worker.kill()
    cluster.run_until(100)
    assert booking.promise == "at_risk"

    booking.rebook(on=("b",))

    assert (booking.promise, place(booking)) == ("planned", ("b", "0", 500, 600))


def test_a_change_that_is_sent_twice_counts_once(cluster, worker):
    cluster.book(gpus=4, start=0, end=50)
    booking = cluster.book(gpus=4, start=100, end=200)

    booking.rebook(earliest=True, key="k")
    cluster.run_until(60)
    booking.rebook(earliest=True, key="k")

    assert place(booking) == ("a", "0123", 50, 150)


def test_only_more_time_or_a_later_end_is_held_to_an_allowance(cluster, worker):
    booking = cluster.book(gpus=2, start=1000, end=1100)
    limits = Allowance(ahead=500, gpu_time=10)

    booking.rebook(start=900, allowance=limits)
    booking.rebook(duration=50, allowance=limits)

    assert isinstance(refusal(booking.rebook, start=901, allowance=limits), refusals.TooFarAhead)
    assert refusal(booking.rebook, start=0, duration=60, allowance=limits) == (
        refusals.OverAllowance("u", "gpus", limit=10, held=100, more=20)
    )


# Once it has begun


def test_only_the_end_of_an_active_booking_can_change(cluster, worker):
    booking = cluster.book(start=0, end=100, movable=True)
    cluster.run_until(50)

    assert refusal(booking.rebook, start=60) == refusals.BookingHasBegun(1)
    assert refusal(booking.rebook, duration=50) == refusals.EndHasPassed(1, at=50)
    booking.rebook(end=300)
    assert (booking.start, booking.end) == (0, 300)


def test_what_was_paused_goes_on_at_the_new_end(cluster, worker):
    paused = cluster.submit(cpus=4, run=100)
    booking = cluster.book(start=10, end=500)
    cluster.run_until(20)

    assert booking.rebook(end=50).warnings == []
    cluster.run_until(1000)

    assert (paused.stretches, booking.state) == ([(0, 10), (50, 140)], "ended")


def test_work_in_a_shortened_booking_runs_on_and_what_waits_becomes_ordinary(cluster, worker):
    booking = cluster.book(gpus=1, start=0, end=500)
    inside = cluster.submit(in_=booking, gpus=1, tasks=2, time=200, run=100, preempt="never")
    brief = cluster.submit(in_=booking, time=10, run=1)
    cluster.run_until(20)

    warnings = booking.rebook(end=50).warnings
    assert refusal(cluster.book, gpus=4, start=50, end=60).earliest == 200
    cluster.restart_server()
    cluster.run_until(1000)

    assert warnings == [notices.MayOutlastBooking(1, 50, [inside.id])]
    assert (inside.stretches, brief.started) == ([(0, 100), (50, 150)], 50)
