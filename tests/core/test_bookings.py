import pytest

from headway.core.reasons import base, fit, notices, obstacles, refusals, waits
from headway.core.reasons.obstacles import Holding
from headway.model.jobs import Preempt
from tests.cluster import GB, refusal
from tests.core.expected import B1, B2, held, none_free


def test_a_booking_names_its_worker_and_gpus_and_two_never_share_one(cluster):
    cluster.add_worker(cpus=8, gpus=4, name="gpu1")

    first, second = (cluster.book(gpus=2, start=100, end=200) for _ in range(2))

    assert [(node.worker, node.gpus) for node in (*first.nodes, *second.nodes)] == [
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

    reason = refusal(cluster.book, gpus=2, start=7200, duration=7200)

    holding = Holding(B1, 3, until=9000, user="u")
    obstacle = held("gpus", holding, start=7200, end=14400, needed=2, free=1, worker="gpu1")
    assert reason == refusals.CannotBook(obstacle, earliest=9000)
    assert cluster.book(gpus=2, start=reason.earliest, duration=7200).id == 2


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
    assert refusal(cluster.book, start=1, duration=1000) == refusals.TimeHasPassed("start", at=1)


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

    assert [attempt.gpus for attempt in inside.attempts] == [booking.nodes[0].gpus]
    assert inside.why().cause == none_free("gpus", "w1", booking=1, jobs=[inside.id])


def test_work_in_a_future_booking_starts_when_it_does(cluster):
    cluster.add_worker(cpus=2)
    job = cluster.submit(in_=cluster.book(start=100, end=200), run=5)

    assert job.why() == waits.Explanation(waits.AwaitsBooking(1), expected_start=100)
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

    assert refusal(cluster.submit, cpus=4, in_=booking) == refusals.TooLargeForBooking(
        fit.NoneHasEnough(
            "cpus", needed=4, most=2, largest="w1", providers=fit.Providers(booking=1)
        )
    )
    assert refusal(cluster.submit, user="other", in_=booking) == refusals.AnotherUsersBooking(
        1, owner="u"
    )
    assert cluster.submit(time=101, in_=booking).warnings == [
        notices.RunsPastBooking(1, end=100, preempt=Preempt.AUTO)
    ]


def test_cancelling_a_booking_spares_its_victims_and_frees_its_jobs(cluster):
    cluster.add_worker(gpus=1)
    victim = cluster.submit(gpus=1, run=500)
    booking = cluster.book(gpus=1, start=100, end=200, force=True)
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

    reason = refusal(booking.extend, 61)
    assert reason == refusals.CannotExtend(
        obstacles.PromisedAfterBooking(1, "w1", B2, "u", start=160, free_seconds=60)
    )

    assert booking.end == 100


def test_a_booking_across_nodes_has_distinct_workers_among_those_named(cluster):
    for name in "abc":
        cluster.add_worker(cpus=4, name=name)

    booking = cluster.book(nodes=2, on=("b", "c"), start=0, end=100)

    assert sorted(node.worker for node in booking.nodes) == ["b", "c"]
    assert refusal(cluster.book, nodes=4, start=0, end=100) == refusals.TooLarge(
        fit.TooFewNodes(4, {"cpus": 1}, found=3), is_booking=True
    )


def test_a_booking_prefers_a_worker_with_nothing_to_preempt(cluster):
    for name in "abc":
        cluster.add_worker(name=name)
    cluster.submit(on=("a", "c"), tasks=2)

    assert cluster.book(start=10, end=20).nodes[0].worker == "b"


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
    assert (booking.promise, booking.risk) == (
        "at_risk",
        base.BookedWorkerGone("a", has_left=False),
    )

    cluster.run_for(15)
    assert (booking.promise, booking.nodes[0].worker) == ("planned", "b")


def test_a_worker_that_comes_back_under_its_name_gets_its_bookings_back(cluster):
    worker = cluster.add_worker(cpus=2, gpus=2, name="a")
    cluster.book(gpus=1, start=0, end=50)
    booking = cluster.book(gpus=1, start=0, end=900)

    worker.kill()
    cluster.run_until(500)
    assert booking.promise == "at_risk"
    cluster.add_worker(cpus=2, gpus=2, name="a")

    assert (booking.promise, booking.nodes[0].gpus) == ("planned", ("1",))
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

    reason = refusal(cluster.book, start=None, end=5)
    assert reason == refusals.CannotBook(
        held("cpus", Holding(B1, 1, until=100, user="u"), start=0, end=5), None
    )


def test_new_terms_may_not_ask_for_more_memory_than_the_booking_holds(cluster):
    cluster.add_worker(cpus=2)
    booking = cluster.book(memory=2 * GB, start=10, end=100)
    job = cluster.submit(in_=booking, memory=GB, run=1, code=1)
    too_large = refusals.TooLargeForBooking(
        fit.NoneHasEnough(
            "memory", 3 * GB, most=2 * GB, largest="w1", providers=fit.Providers(booking=1)
        )
    )

    assert refusal(job.update, memory=3 * GB) == too_large
    job.update(memory=2 * GB)
    cluster.run_until(20)
    assert refusal(job.retry, memory=3 * GB) == too_large

    cluster.run_until(200)
    assert job.retry(memory=3 * GB).tasks == 1


def test_a_node_never_moves_to_the_worker_of_another_that_has_lost_its_place(cluster):
    workers = [cluster.add_worker(2, name=name) for name in "ab"]
    booking = cluster.book(nodes=2, cpus=2, start=1000, end=2000)
    for worker in workers:
        worker.kill()
    cluster.run_for(100)
    cluster.add_worker(1, name="b").kill()  # It is too small to take the node over.
    cluster.run_for(100)

    cluster.add_worker(2, name="b")
    cluster.run_for(20)

    assert [node.worker for node in booking.nodes] == ["a", "b"]
