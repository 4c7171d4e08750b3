"""What a task that is paused after its quick start means to promises and to requests."""

import pytest

from headway import text
from headway.core import events
from headway.core.reasons import story
from tests.cluster import GB

TERMS = [{}, {"time": 3000}, {"preempt": "pause"}, {"preempt": "pause", "time": 3000}]


def newcomer(cluster, older_runs=1000, **terms):
    """It holds 6G of 16G, runs from 100, and is parked at 400."""
    cluster.add_worker().has_spare(8 * GB)
    cluster.submit(run=older_runs, time=older_runs + 1)
    return cluster.submit(at=100, run=1500, memory=6 * GB, **terms)


@pytest.mark.parametrize("terms", TERMS, ids=str)
@pytest.mark.parametrize("at", [200, 500])
def test_it_is_requeued_for_a_promise_that_needs_its_memory(cluster, at, terms):
    new = newcomer(cluster, older_runs=2000, **terms)

    window = {"not_before": 1000, "deadline": 1100}
    urgent = cluster.submit(at=at, run=50, time=100, memory=12 * GB, **window)
    cluster.run_until(600)
    assert "00:16:40Z, it is restarted" in text.explain(new.why())
    cluster.run_until(4000)

    assert (urgent.started, urgent.promise) == (1000, "met")
    assert (new.state, new.runs[1]) == ("succeeded", 2)


@pytest.mark.parametrize("terms", [{}, {"time": 3000}], ids=str)
def test_it_loses_nothing_if_it_can_end_before_that_promise(cluster, terms):
    new = newcomer(cluster, **terms)

    cluster.book(at=200, start=5000, duration=100, memory=12 * GB)
    assert "paused as its quick start ends" in text.explain(new.why())
    cluster.restart_server()
    cluster.run_until(4000)

    assert new.stretches == [(100, 400), (1300, 2500)]


def test_nor_if_that_promise_is_cancelled(cluster):
    new = newcomer(cluster, time=3000)
    booking = cluster.book(at=500, start=1000, duration=100, memory=12 * GB)

    booking.cancel()
    cluster.run_until(4000)

    assert new.stretches == [(100, 400), (1300, 2500)]


def test_no_cpus_are_kept_for_it_if_it_cannot_end_before_that_promise(cluster):
    new = newcomer(cluster, time=3000)
    cluster.book(at=500, start=3000, duration=100, memory=12 * GB)

    later = cluster.submit(run=100, no_quick_start=True)
    cluster.run_until(5000)

    assert later.started == 1300
    assert new.stretches == [(100, 400), (3100, 4600)]


def test_it_stays_paused_while_its_job_is_held(cluster):
    new = newcomer(cluster)

    new.hold()
    cluster.run_until(2000)
    assert "`headway resume` puts it back" in text.explain(new.why())
    new.resume()
    cluster.run_until(4000)

    assert new.stretches == [(100, 400), (2000, 3200)]


@pytest.mark.parametrize("at", [200, 500])
def test_it_ends_on_a_worker_that_is_drained(cluster, at):
    new = newcomer(cluster)
    cluster.run_until(at)

    cluster.ask(events.DrainWorker("w1"))
    cluster.run_until(4000)

    assert new.stretches == [(100, 400), (1300, 2500)]
    assert new.events(story.Continued) == [story.Continued()]


def test_after_an_hour_later_jobs_no_longer_overtake_it_on_another_worker(cluster):
    cluster.add_worker().has_spare(8 * GB)
    cluster.submit()
    new = cluster.submit(at=100, run=1000)
    cluster.run_until(500)
    for _ in range(8):
        cluster.submit(run=1000, no_quick_start=True)
    cluster.add_worker()

    cluster.run_until(7000)

    assert new.stretches == [(100, 400), (5500, 6500)]


def test_it_can_end_while_the_task_with_its_cpu_waits_for_it(cluster):
    new = newcomer(cluster, older_runs=100_000)
    cluster.run_until(400)

    cluster.workers[0].sleep_until(2000)

    assert new.state == "succeeded"
    assert (new.stretches, new.runs[1]) == ([(100, 400), (460, 1660)], 1)


def test_it_takes_no_turns_while_its_user_has_paused_it(cluster):
    new = newcomer(cluster, older_runs=100_000)
    cluster.run_until(400)
    cluster.workers[0].sleep_until(500)

    new.pause()
    cluster.workers[0].sleep_until(1000)
    new.resume()
    cluster.workers[0].sleep_until(3000)

    assert new.stretches == [(100, 400), (460, 500), (1000, 2160)]


def test_a_task_that_it_has_paused_goes_on_while_it_waits_for_that(cluster):
    worker = cluster.add_worker()
    worker.has_spare(8 * GB)
    older = cluster.submit(run=120)
    cluster.submit(at=100)

    worker.sleep_until(300)

    assert (older.state, older.stretches) == ("succeeded", [(0, 100), (160, 180)])


def test_a_task_that_gave_way_to_the_head_of_the_queue_takes_turns_too(cluster):
    worker = cluster.add_worker(cpus=2)
    cluster.submit(run=100, time=100)
    cluster.submit(cpus=2, priority=5)
    overtaker = cluster.submit(run=500, time=1000)
    cluster.run_until(200)
    assert overtaker.state == "paused"

    worker.sleep_until(1000)

    assert overtaker.state == "succeeded"


def test_a_task_that_is_paused_for_a_booking_takes_none(cluster):
    worker = cluster.add_worker()
    paused = cluster.submit(run=200, time=1000)
    booking = cluster.book(start=100, duration=1000)
    cluster.submit(run=900, booking=booking.id)

    worker.sleep_until(1500)

    assert paused.stretches == [(0, 100), (1100, 1200)]
