"""GPUs that a process outside Headway has taken."""

import pytest

from headway.core.reasons import base, fit, waits
from headway.model.messages import GpuHolder, Occupied
from tests.cluster import refusal
from tests.core.expected import excluded, none_free

STRANGER = base.GpuHolder("0", "process 7 of stranger")


@pytest.fixture
def worker(cluster):
    return cluster.add_worker(cpus=4, gpus=2, name="a")


def gpus(job):
    return [attempt.gpus for attempt in job.attempts]


def test_it_is_withheld_until_it_is_free_and_why_names_its_holder(cluster, worker):
    worker.used_by_hand("0")

    sweep, both = cluster.submit(gpus=1, tasks=2, run=10), cluster.submit(gpus=2, run=1)
    assert gpus(sweep) == [("1",)]
    assert sweep.why().cause == none_free("gpus", "a", foreign_holders=[STRANGER], jobs=[sweep.id])
    assert both.why().cause == excluded(fit.GpusUsedByHand((STRANGER,)), "a")
    assert cluster.submit(cpus=3).state == "running"

    cluster.restart_server()
    cluster.run_until(30)
    assert (gpus(sweep), both.state) == ([("1",), ("1",)], "waiting")
    worker.used_by_hand()
    assert gpus(both) == [("0", "1")]


def test_a_task_that_was_sent_just_too_late_comes_back_and_takes_another(cluster, worker):
    cluster.delays = lambda: [1.0]
    job = cluster.submit(gpus=1, no_rerun=True)

    worker.handle([Occupied({"0": GpuHolder("process 7")})])
    cluster.run_for(10)

    assert (gpus(job), job.attempts[0].number) == ([("1",)], 1)


def test_a_booking_of_it_is_at_risk_and_one_of_another_gpu_is_not(cluster, worker):
    first, second = (cluster.book(gpus=1, start=100, end=200) for _ in range(2))

    worker.used_by_hand("0")
    assert (first.promise, second.promise) == ("at_risk", "planned")
    assert first.risk == base.BookedGpusTaken("a", (STRANGER,))

    inside = cluster.submit(in_=first, gpus=1, run=1)
    cluster.run_until(150)
    assert (inside.state, inside.why()) == ("waiting", waits.Explanation(first.risk))
    worker.used_by_hand()
    cluster.run_until(200)
    assert (first.promise, inside.started) == ("met", 150)


def test_its_owner_may_use_a_booking_by_hand_once_it_has_begun(cluster, worker):
    booking = cluster.book(gpus=1, start=100, end=200)

    worker.used_by_hand("0", by="u")
    assert booking.promise == "at_risk"
    cluster.run_until(100)
    assert booking.promise == "planned"

    inside = cluster.submit(in_=booking, gpus=1)
    in_use = fit.GpusUsedByHand((base.GpuHolder("0", "process 7 of u"),))
    assert (inside.state, inside.why().cause) == ("waiting", excluded(in_use, "a"))


def test_nothing_new_is_promised_on_it(cluster, worker):
    worker.used_by_hand("0")

    assert cluster.book(gpus=1, start=100, end=200).nodes[0].gpus == ("1",)
    one, two = (refusal(cluster.book, gpus=needs, start=100, end=200) for needs in (1, 2))
    assert one.obstacle.foreign_holders == (STRANGER,)
    assert two.nowhere == excluded(fit.GpusUsedByHand((STRANGER,)), "a")


def test_a_deadline_is_planned_again_around_it_or_else_is_at_risk(cluster, worker):
    job = cluster.submit(gpus=1, time=10, run=10, not_before=100, deadline=110)

    worker.used_by_hand("0", "1")
    assert job.promise == "at_risk"
    worker.used_by_hand("0")
    cluster.run_until(200)

    assert (job.promise, gpus(job)) == ("met", [("1",)])


def test_its_owners_use_of_a_booking_is_expected_to_end_with_it(cluster, worker):
    mine = cluster.book(gpus=2, start=0, end=100)
    theirs = cluster.book(user="v", gpus=2, start=100, end=200)
    worker.used_by_hand("0", by="u")
    due = cluster.submit(user="v", gpus=2, time=10, run=1, deadline=300)
    assert (mine.promise, theirs.promise, due.promise) == ("planned",) * 3

    cluster.run_until(100)

    assert (mine.promise, theirs.promise, due.promise) == ("met", "at_risk", "at_risk")


def test_no_task_starts_beside_a_booked_part_that_its_owner_uses_by_hand(cluster, worker):
    booking = cluster.book(gpus=0.25, start=0, end=100)
    worker.used_by_hand("0", by="u")

    job = cluster.submit(gpus=0.5)

    assert (booking.promise, gpus(job)) == ("planned", [("1",)])
