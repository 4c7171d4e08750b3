import pytest

from headway.model.errors import BadInputError, RefusedError
from tests.cluster import GB


def test_a_booking_names_its_worker_and_gpus_and_two_never_share_one(cluster):
    cluster.add_worker(cpus=8, gpus=4, name="gpu1")

    first, second = (cluster.book(gpus=2, start=100, end=200) for _ in range(2))

    assert [(seat.worker, seat.gpus) for seat in (*first.seats, *second.seats)] == [
        ("gpu1", ("0", "1")),
        ("gpu1", ("2", "3")),
    ]


def test_a_booking_goes_through_its_states(cluster):
    cluster.add_worker()
    booking, seen = cluster.book(start=100, end=200), []

    for time in (99, 100, 199, 200):
        cluster.run_until(time)
        seen.append((booking.state, booking.promise))

    assert seen == [("planned",) * 2, *[("active", "planned")] * 2, ("ended", "met")]


def test_a_refusal_says_what_is_in_the_way_and_when_it_would_work(cluster):
    cluster.add_worker(cpus=8, gpus=4, name="gpu1")
    cluster.book(gpus=3, start=3600, end=9000)

    with pytest.raises(RefusedError) as refusal:
        cluster.book(gpus=2, start=7200, duration=7200)

    assert str(refusal.value) == (
        "It needs 2 GPUs, and from 1970-01-01T02:00:00Z to 1970-01-01T04:00:00Z gpu1 has only "
        "1 GPU free (b1 holds 3 GPUs until 1970-01-01T02:30:00Z).\n"
        "The earliest start is 1970-01-01T02:30:00Z: use --from 1970-01-01T02:30:00Z, "
        "or --from earliest."
    )
    assert cluster.book(gpus=2, start=refusal.value.earliest.timestamp(), duration=7200).id == 2


def test_the_earliest_start_skips_gaps_that_are_too_short(cluster):
    cluster.add_worker()
    cluster.book(start=0, end=100)
    cluster.book(start=150, end=300)

    assert cluster.book(duration=51).start == 300
    assert cluster.book(duration=50).start == 100
    assert cluster.book(end=1000).start == 351


def test_a_start_that_has_only_just_passed_means_now(cluster):
    cluster.add_worker()
    booking = cluster.book(at=100, start=99, duration=10)

    assert (booking.start, booking.end, booking.state) == (100, 110, "active")
    with pytest.raises(BadInputError, match="has passed"):
        cluster.book(start=1, duration=1000)


def test_a_request_that_is_sent_twice_counts_once(cluster):
    cluster.add_worker(cpus=2)
    first, second = (cluster.book(start=10, end=20, key="k") for _ in range(2))

    first.extend(5, key="e")
    first.extend(5, key="e")

    assert (second.id, first.end) == (first.id, 25)


def test_only_work_submitted_into_a_booking_runs_there(cluster):
    cluster.add_worker(cpus=2, gpus=2)
    booking = cluster.book(gpus=1, start=0, end=100)
    outside = cluster.submit(tasks=2, gpus=1)
    assert outside.counts["running"] == 1

    inside = cluster.submit(tasks=2, gpus=1, in_=booking)

    assert [attempt.gpus for attempt in inside.attempts] == [booking.seats[0].gpus]
    assert "b1 has 0 GPUs free" in inside.why().reason


def test_work_in_a_future_booking_starts_when_it_does(cluster):
    cluster.add_worker(cpus=2)
    job = cluster.submit(in_=cluster.book(start=100, end=200), run=5)

    assert job.why() == ("It waits for b1 to begin.", 100)
    cluster.run_until(300)
    assert job.stretches == [(100, 105)]


def test_work_still_in_a_booking_at_its_end_becomes_ordinary_work(cluster):
    cluster.add_worker()
    job = cluster.submit(in_=cluster.book(start=0, end=100), tasks=2, run=150)

    cluster.run_until(1000)

    assert job.stretches == [(0, 150), (150, 300)]


def test_work_that_outlasts_its_booking_makes_way_for_the_next(cluster):
    cluster.add_worker()
    job = cluster.submit(in_=cluster.book(start=0, end=100), run=150)
    later = cluster.submit(in_=cluster.book(start=100, end=200), run=10)

    cluster.run_until(1000)

    assert (job.stretches, later.started) == ([(0, 100), (200, 250)], 100)


def test_a_job_that_its_booking_could_never_hold_is_refused(cluster):
    cluster.add_worker(cpus=8)
    booking = cluster.book(cpus=2, start=0, end=100)

    with pytest.raises(RefusedError, match="needs 4 CPUs, and the most that any node of b1"):
        cluster.submit(cpus=4, in_=booking)
    with pytest.raises(RefusedError, match="b1 is u's"):
        cluster.submit(user="other", in_=booking)
    assert "past the end of b1" in cluster.submit(time=101, in_=booking).warnings[0]


def test_cancelling_a_booking_spares_its_victims_and_frees_its_jobs(cluster):
    cluster.add_worker(gpus=1)
    victim = cluster.submit(gpus=1, run=500)
    booking = cluster.book(gpus=1, start=100, end=200)
    inside = cluster.submit(in_=booking, run=1)

    booking.cancel()
    cluster.run_until(1000)

    assert (victim.stretches, inside.started, booking.promise) == ([(0, 500)], 500, None)


def test_an_extension_keeps_the_same_gpus_and_what_runs_on_them(cluster):
    cluster.add_worker(gpus=1)
    paused = cluster.submit(run=50)
    booking = cluster.book(gpus=1, start=10, end=100)
    inside = cluster.submit(at=20, gpus=1, in_=booking, run=120)

    booking.extend(50)
    cluster.run_until(1000)

    assert (inside.stretches, paused.stretches) == ([(20, 140)], [(0, 10), (150, 190)])


def test_an_extension_into_another_booking_is_refused_with_the_most_that_would_fit(cluster):
    cluster.add_worker()
    booking, _ = cluster.book(start=0, end=100), cluster.book(start=160, end=200)

    with pytest.raises(RefusedError, match=r"promised to b2 from .* extended by 1m at most"):
        booking.extend(61)

    assert booking.end == 100


def test_a_booking_across_nodes_has_distinct_workers_among_those_named(cluster):
    for name in "abc":
        cluster.add_worker(cpus=4, name=name)

    booking = cluster.book(nodes=2, on=("b", "c"), start=0, end=100)

    assert sorted(seat.worker for seat in booking.seats) == ["b", "c"]
    with pytest.raises(RefusedError, match="needs 4 nodes"):
        cluster.book(nodes=4, start=0, end=100)


def test_a_booking_prefers_a_worker_with_nothing_to_preempt(cluster):
    for name in "abc":
        cluster.add_worker(name=name)
    cluster.submit(on=("a", "c"), tasks=2)

    assert cluster.book(start=10, end=20).seats[0].worker == "b"


def test_a_booking_is_kept_across_a_restart_and_while_the_server_is_down(cluster):
    cluster.add_worker(memory=8 * GB)
    victim = cluster.submit(run=150)
    booking = cluster.book(start=100, end=200)
    inside = cluster.submit(in_=booking, run=1)

    cluster.run_until(99)
    cluster.restart_server(reconnect=False)
    cluster.run_until(110)
    cluster.workers[0].connect()
    cluster.run_until(1000)

    assert (victim.stretches, inside.started) == ([(0, 100), (200, 250)], 110)
    assert booking.promise == "met"


def test_a_booking_on_a_lost_worker_is_at_risk_at_once_and_then_moves(cluster):
    first, _ = cluster.add_worker(name="a"), cluster.add_worker(name="b")
    booking = cluster.book(start=100, end=200)

    first.kill()
    cluster.run_for(0)
    assert (booking.promise, booking.trouble) == ("at_risk", "a is out of contact.")

    cluster.run_for(5)
    assert (booking.promise, booking.seats[0].worker) == ("planned", "b")


def test_a_worker_that_comes_back_under_its_name_gets_its_bookings_back(cluster):
    worker = cluster.add_worker(cpus=2, gpus=2, name="a")
    cluster.book(gpus=1, start=0, end=50)
    booking = cluster.book(gpus=1, start=0, end=900)

    worker.kill()
    cluster.run_until(500)
    assert booking.promise == "at_risk"
    cluster.add_worker(cpus=2, gpus=2, name="a")

    assert (booking.promise, booking.seats[0].gpus) == ("planned", ("1",))
    assert cluster.submit(gpus=1, in_=booking).attempts[0].gpus == ("1",)


@pytest.mark.parametrize("step", [-3600, 600])
def test_a_step_of_the_clock_ends_nothing_early(cluster, step):
    cluster.add_worker(cpus=3)
    cluster.run_until(10_000)
    active = cluster.book(start=10_000, duration=100)
    timed = cluster.submit(time=100, run=99)
    future = cluster.submit(in_=cluster.book(start=20_000, duration=100), run=1)

    cluster.step_clock(step)

    cluster.run_for(99)
    assert (active.state, timed.state) == ("active", "succeeded")
    cluster.run_for(1)
    assert active.state == "ended"
    cluster.run_until(30_000)
    assert future.stretches[0][0] + step == 20_000


def test_a_refusal_of_the_earliest_start_before_an_end_names_all_the_time_until_then(cluster):
    cluster.add_worker()
    cluster.book(start=0, end=100)

    with pytest.raises(RefusedError, match="from 1970-01-01T00:00:00Z to 1970-01-01T00:00:05Z"):
        cluster.book(start=None, end=5)


def test_new_terms_may_not_ask_for_more_memory_than_the_booking_holds(cluster):
    cluster.add_worker(cpus=2)
    booking = cluster.book(memory=2 * GB, start=10, end=100)
    job = cluster.submit(in_=booking, memory=GB, run=1, code=1)

    with pytest.raises(RefusedError, match="book more"):
        job.update(memory=3 * GB)
    job.update(memory=2 * GB)
    cluster.run_until(20)
    with pytest.raises(RefusedError, match="book more"):
        job.retry(memory=3 * GB)

    cluster.run_until(200)
    assert job.retry(memory=3 * GB).tasks == 1
