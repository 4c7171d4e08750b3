"""The CPUs and memory that a booking of GPUs holds without having asked for them."""

import pytest

from headway.core import events
from headway.core.promises.rearranging import Rearranger
from headway.core.reasons import refusals
from headway.core.reasons.moves import SparedJob
from headway.model.messages import MemoryGrew
from headway.model.users import Allowance
from tests.cluster import GB, refusal


@pytest.fixture
def worker(cluster):
    return cluster.add_worker(cpus=16, memory=64 * GB, gpus=4, name="a")


def book(cluster, gpus=2, start=100, end=200, **terms):
    unstated = tuple(kind for kind in ("cpus", "memory") if kind not in terms)
    return cluster.book(gpus=gpus, start=start, end=end, unstated=unstated, **terms)


def held(booking):
    ((cpus, memory),) = {(node.needs.cpus, node.needs.memory) for node in booking.nodes}
    return cpus, memory / GB


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"gpus": 4}, (16, 64)),
        ({"gpus": 1}, (4, 16)),
        ({"gpus": 0.5}, (2, 8)),
        ({"gpus": 0.125}, (1, 2)),
        ({"cpus": 1}, (1, 32)),
        ({"memory": GB}, (8, 1)),
    ],
)
def test_a_booking_holds_its_gpus_share_of_what_it_did_not_state(cluster, worker, terms, expected):
    assert held(book(cluster, **terms)) == expected


def test_four_tasks_run_at_once_in_a_booking_of_four_gpus(cluster, worker):
    job = cluster.submit(in_=book(cluster, gpus=4), tasks=4, gpus=1, cpus=4, memory=8 * GB, run=10)

    cluster.run_until(200)

    assert job.stretches == [(100, 110)] * 4


def test_they_pause_tasks_but_restart_none_even_with_force(cluster, worker):
    pausing = cluster.submit(cpus=6, memory=40 * GB, run=300)
    restarting = cluster.submit(cpus=6, preempt="restart", run=300)

    booking = book(cluster, gpus=4, force=True)
    cluster.run_until(1000)

    assert (held(booking), booking.warnings) == ((10, 24), [])
    assert (pausing.stretches, restarting.stretches) == ([(0, 100), (200, 400)], [(0, 300)])


def test_they_leave_no_other_gpu_idle(cluster, worker):
    training = cluster.submit(gpus=1, cpus=13, run=300)

    booking = book(cluster)
    cluster.run_until(1000)

    assert (held(booking), training.stretches) == ((3, 32), [(0, 300)])


def test_what_has_come_free_by_the_start_is_taken_then(cluster, worker):
    cluster.submit(memory=60 * GB, run=50)
    booking = book(cluster)
    assert held(booking) == (8, 4)

    cluster.run_until(100)

    assert held(booking) == (8, 32)


def test_an_active_booking_takes_back_what_it_gave_up_ahead_of_the_queue(cluster, worker):
    booking = book(cluster, gpus=4, start=0, end=1000)
    cluster.submit(user="v", cpus=15, memory=60 * GB, immediate=True, run=5)
    waiting = cluster.submit(user="v", cpus=15, run=5)
    assert held(booking) == (1, 4)

    inside = cluster.submit(at=10, in_=booking, tasks=4, gpus=1, run=10)
    cluster.run_until(2000)

    assert (held(booking), inside.stretches, waiting.started) == ((16, 64), [(10, 20)] * 4, 1000)


def test_what_comes_free_after_the_start_is_taken_then(cluster, worker):
    cluster.submit(cpus=15, time=150, preempt="never", run=120)
    booking = book(cluster, gpus=4, end=1000)
    inside = cluster.submit(in_=booking, tasks=4, gpus=1, run=100)

    cluster.run_until(500)

    assert inside.stretches == [(100, 200), *[(120, 220)] * 3]


@pytest.mark.parametrize(("cpu_time", "cpus"), [(1000, 10), (10**6, 16)])
def test_they_are_topped_up_as_far_as_an_allowance_goes(cluster, worker, cpu_time, cpus):
    cluster.submit(cpus=15, time=500, preempt="never", run=50)
    booking = book(cluster, gpus=4, allowance=Allowance(cpu_time=cpu_time))
    assert held(booking) == (1, 64)

    cluster.run_until(100)

    assert held(booking) == (cpus, 64)


@pytest.mark.parametrize("start", [0, 100])
@pytest.mark.parametrize("promise", ["booking", "deadline", "now"])
def test_they_shrink_by_as_much_as_another_promise_needs(cluster, worker, promise, start):
    booking = book(cluster, gpus=4, start=start, end=1000)
    terms = {"user": "v", "cpus": 10, "memory": 48 * GB}

    if promise == "booking":
        cluster.book(start=50, end=200, **terms)
    else:
        kind = {"immediate": True} if promise == "now" else {"deadline": 600}
        cluster.submit(time=200, preempt="never", run=200, **kind, **terms)

    assert held(booking) == (6, 16)
    cluster.restart_server()
    inside = cluster.submit(in_=booking, tasks=9, cpus=2)
    cluster.run_until(110)
    assert inside.counts["running"] == 3


def test_they_stay_if_another_worker_will_do(cluster, worker):
    booking = book(cluster, gpus=4)
    cluster.add_worker(cpus=8, name="b")

    assert cluster.book(cpus=8, start=100, end=200).nodes[0].worker == "b"
    assert held(booking) == (16, 64)


def test_they_shrink_before_another_promise_restarts_a_task(cluster, worker):
    task = cluster.submit(memory=32 * GB, run=300)
    booking = book(cluster)

    other = cluster.book(memory=24 * GB, start=100, end=200, force=True)
    cluster.run_until(1000)

    assert (held(booking), other.warnings, task.stretches) == ((8, 8), [], [(0, 300)])


def test_each_booking_keeps_a_cpu_for_each_gpu_before_any_keeps_more(cluster, worker):
    first, second = book(cluster), book(cluster)

    cluster.book(cpus=11, start=100, end=200)

    assert (held(first)[0], held(second)[0]) == (3, 2)


def test_what_a_job_in_the_booking_has_asked_for_is_not_given_up(cluster, worker):
    booking = book(cluster, gpus=4)
    cluster.submit(in_=booking, cpus=12)

    reason = refusal(cluster.book, cpus=5, start=100, end=200)
    assert (reason.obstacle.free, held(booking)) == (4, (16, 64))

    cluster.book(cpus=4, start=100, end=200)
    assert held(booking) == (12, 64)


def test_what_the_tasks_in_the_booking_use_is_not_given_up(cluster, worker):
    booking = book(cluster, gpus=4, start=0)
    cluster.submit(in_=booking, tasks=4, cpus=3)

    assert refusal(cluster.book, cpus=5, start=100, end=200).obstacle.free == 4


def test_a_task_that_starts_later_is_not_restarted_for_them(cluster, worker):
    booking = book(cluster, gpus=4)

    task = cluster.submit(memory=16 * GB, run=300)
    cluster.run_until(1000)

    assert (held(booking), task.stretches) == ((16, 48), [(0, 100), (200, 400)])


def test_a_booking_moves_to_spare_a_task_even_where_they_do_not_fit(cluster, worker):
    task = cluster.submit(gpus=4, run=300)
    booking = book(cluster, force=True, movable=True)
    assert held(booking) == (8, 32)

    cluster.add_worker(cpus=3, memory=8 * GB, gpus=2, name="b")
    cluster.run_until(1000)

    assert (booking.nodes[0].worker, held(booking), task.stretches) == ("b", (3, 8), [(0, 300)])
    assert [move.cause for move in booking.moves] == [SparedJob(task.id)]


@pytest.mark.parametrize("time", [None, 400])
def test_a_task_that_pauses_for_them_keeps_the_memory_that_it_really_uses(cluster, worker, time):
    task = cluster.submit(run=300, time=time)
    booking = book(cluster, gpus=4)

    cluster.post([events.Reported(worker.profile.identity, [MemoryGrew(1, 10 * GB)])])
    cluster.run_until(99)

    assert held(booking) == (16, 54)
    cluster.run_until(1000)
    assert task.stretches == [(0, 100), (200, 400)]


@pytest.mark.parametrize("at", [50, 150])
def test_an_extension_holds_less_rather_than_be_refused(cluster, worker, at):
    booking = book(cluster)
    cluster.book(cpus=13, memory=60 * GB, start=200, end=300)
    cluster.run_until(at)

    booking.extend(50)

    assert (booking.end, held(booking)) == (250, (3, 4))


def test_an_extension_keeps_what_was_paused_for_them_paused(cluster, worker):
    task = cluster.submit(cpus=16, run=300)
    booking = book(cluster)
    cluster.run_until(150)

    booking.extend(50)
    cluster.run_until(1000)

    assert (held(booking), task.stretches) == ((8, 32), [(0, 100), (250, 450)])


def test_a_moved_booking_takes_what_it_can_at_its_new_time(cluster, worker):
    booking = book(cluster)
    cluster.book(cpus=13, start=300, end=400)

    booking.rebook(start=300)
    assert held(booking) == (3, 32)
    booking.rebook(start=400)
    assert held(booking) == (8, 32)


def test_a_booking_leaves_a_lost_worker_for_a_smaller_one(cluster, worker):
    booking = book(cluster)
    cluster.add_worker(cpus=4, memory=8 * GB, gpus=2, name="b")
    neighbour = book(cluster, on=("b",), gpus=0, cpus=1, memory=GB)

    worker.kill()
    cluster.run_until(50)

    assert (booking.promise, booking.nodes[0].worker, held(booking)) == ("planned", "b", (3, 7))
    assert neighbour.promise == "planned"


def test_they_fill_an_allowance_and_never_pass_it(cluster, worker):
    limit = Allowance(cpu_time=1000)

    first = book(cluster, gpus=4, allowance=limit)
    assert held(first) == (10, 64)

    second = cluster.book(cpus=4, start=300, end=400, allowance=limit)
    assert held(first) == (6, 64)

    first.extend(100, allowance=limit)
    cluster.run_until(100)
    assert held(first) == (3, 64)
    assert refusal(second.extend, 101, allowance=limit) == refusals.OverAllowance(
        "u", "cpus", limit=1000, held=600, more=404
    )


def test_a_part_of_a_gpu_counts_as_that_part_of_an_allowance(cluster, worker):
    terms = {"gpus": 0.5, "allowance": Allowance(gpu_time=100)}
    book(cluster, **terms), book(cluster, **terms)

    assert refusal(book, cluster, **terms) == refusals.OverAllowance(
        "u", "gpus", limit=100, held=100, more=50
    )


def test_a_deadline_that_is_refused_is_searched_for_in_full_only_once(cluster, worker, monkeypatch):
    book(cluster, end=10_000, start=1)
    cluster.submit(cpus=15, time=100, not_before=200, deadline=300, preempt="never")
    searches, cover = [], Rearranger.cover
    monkeypatch.setattr(Rearranger, "cover", lambda *x: searches.append(x) or cover(*x))
    book(cluster, gpus=1, start=1000, end=2000)

    reason = refusal(cluster.submit, cpus=15, time=100, not_before=200, deadline=350)

    assert isinstance(reason, refusals.CannotMeetDeadline)
    assert reason.earliest is not None
    assert len(searches) == 1
