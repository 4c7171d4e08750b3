"""Bookings that move before they begin."""

from functools import partial

import pytest

from headway import text
from headway.core import events
from headway.core.reasons import moves, notices, waits
from headway.core.reasons.base import Occupant
from headway.core.state.bookings import MAX_MOVES_KEPT
from headway.model.gpus import GpuSpec
from headway.model.users import Account
from tests.cluster import GB, refusal
from tests.core.expected import B1, B2

A100, T4 = GpuSpec("A100", 80 * GB), GpuSpec("T4", 16 * GB)
HOME = b"/home/u"


@pytest.fixture
def book(cluster):
    return partial(cluster.book, movable=True, start=100, duration=100)


def seats(booking):
    return [(node.worker, *node.gpus) for node in booking.nodes]


def causes(booking):
    return [move.cause for move in booking.moves]


def is_unharmed(job):
    return job.why().cause == waits.Running()


# Sparing what runs


@pytest.mark.parametrize("workers", [1, 3])
def test_no_run_is_killed_while_11_of_12_gpus_are_idle(cluster, book, workers):
    for _ in range(workers):
        cluster.add_worker(cpus=16, gpus=12 // workers)
    long = cluster.submit(gpus=1, run=1000)
    cluster.submit(gpus=1, tasks=11, time=500, run=50)
    booking = book(gpus=1, force=True)
    assert [type(warning) for warning in booking.warnings] == [notices.WillRestart]

    cluster.run_until(60)
    assert is_unharmed(long)
    cluster.run_until(2000)

    assert long.stretches == [(0, 1000)]
    assert (booking.promise, causes(booking)) == ("met", [moves.SparedJob(long.id)])


@pytest.mark.parametrize("mode", ["auto", "restart", "checkpoint"])
def test_an_eviction_is_called_off_up_to_its_notice(cluster, book, mode):
    cluster.add_worker(cpus=4, gpus=2)
    job = cluster.submit(gpus=1, run=1000, grace=10, preempt=mode)
    cluster.submit(gpus=1, time=500, run=89)
    booking = book(gpus=1, force=True)
    assert isinstance(job.why().cause, waits.RunningUntilPreempted)

    cluster.run_until(2000)

    assert job.stretches == [(0, 1000)]
    assert (seats(booking), booking.promise) == ([("w1", "1")], "met")


def test_nothing_moves_for_a_task_that_has_been_told_to_go(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    cluster.submit(gpus=1, grace=10, stubborn=True)
    cluster.submit(gpus=1, time=500, run=95)
    booking = book(gpus=1, force=True)

    cluster.run_until(99)

    assert not booking.moves


def test_a_pause_is_called_off_for_all_its_victims_when_a_worker_joins(cluster, book):
    cluster.add_worker(cpus=2)
    job = cluster.submit(tasks=2, run=1000)
    booking = book(cpus=2)

    cluster.add_worker(cpus=2)

    assert is_unharmed(job)
    assert (seats(booking), causes(booking)) == ([("w2",)], [moves.SparedJob(job.id)])


def test_a_restart_becomes_a_pause_where_only_the_gpu_can_be_spared(cluster, book):
    cluster.add_worker(cpus=2, gpus=2)
    job = cluster.submit(gpus=1, run=1000)
    cluster.submit(gpus=1, time=500, run=50)
    book(cpus=2, gpus=1, force=True)

    cluster.run_until(2000)

    assert job.stretches == [(0, 100), (200, 1100)]


def test_a_restart_is_put_off_until_a_booking_that_cannot_move(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    job = cluster.submit(gpus=1, run=800)
    cluster.submit(gpus=1, time=500, run=50)
    book(gpus=1, force=True)
    book(gpus=2, start=900, force=True)

    cluster.run_until(2000)

    assert job.stretches == [(0, 800)]


def test_a_booking_keeps_the_gpus_that_it_can_and_spares_the_older_task(cluster, book):
    cluster.add_worker(cpus=4, gpus=3)
    older, younger = cluster.submit(gpus=1), cluster.submit(at=5, gpus=1)
    cluster.submit(gpus=1, time=500, run=50)
    booking = book(gpus=2, force=True)

    cluster.run_until(90)

    assert seats(booking) == [("w1", "1", "2")]
    assert is_unharmed(older)
    assert not is_unharmed(younger)
    assert causes(booking) == [moves.SparedJob(older.id)]


def test_a_running_task_gets_a_free_gpu_before_a_waiting_one(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    running = cluster.submit(gpus=1)
    cluster.submit(gpus=1, time=500, run=50)
    book(gpus=1, force=True)
    waiting = cluster.submit(gpus=1, time=500)

    cluster.run_until(300)

    assert (running.runs, waiting.started) == ({1: 1}, 200)


def test_a_task_that_outlasts_its_own_booking_is_spared_by_the_next(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    cluster.submit(gpus=1, time=500, run=50)
    first = book(gpus=1, start=10, duration=90)
    book(gpus=1)
    job = cluster.submit(gpus=1, in_=first, run=1000)

    cluster.run_until(2000)

    assert job.stretches == [(10, 1010)]


def test_every_node_of_a_gang_is_spared(cluster, book):
    for _ in range(4):
        cluster.add_worker()
    gang = cluster.submit(nodes=2, run=1000, preempt="restart")
    cluster.submit(nodes=2, time=500, run=50, preempt="never")
    booking = book(nodes=2)

    cluster.run_until(2000)

    assert gang.stretches == [(0, 1000)] * 2
    assert (sorted(seats(booking)), len(booking.moves)) == ([("w3",), ("w4",)], 1)


def test_a_part_of_a_gpu_moves_beside_other_parts(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    job = cluster.submit(gpus=1)
    cluster.submit(gpus=0.5, time=500)
    cluster.submit(gpus=0.5, time=500, run=50)
    booking = book(gpus=0.5, force=True)

    cluster.run_until(90)

    assert is_unharmed(job)
    assert seats(booking) == [("w1", "1")]


def test_a_checkpoint_is_not_called_off_at_the_cost_of_the_head_of_the_queue(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    cluster.submit(gpus=1, preempt="checkpoint")
    cluster.submit(gpus=1, time=500, run=50)
    book(gpus=1)
    head = cluster.submit(gpus=2, time=50, run=50, preempt="never", priority=1)
    cluster.submit(time=10, run=10)

    cluster.run_until(300)

    assert head.started == 200


# Letting work start


@pytest.fixture
def staggered(cluster, book):
    """Each of two GPUs is booked, at different times."""
    cluster.add_worker(cpus=4, gpus=2)
    first, blocker, second = book(gpus=1), book(gpus=1, start=300), book(gpus=1, start=300)
    blocker.cancel()
    assert seats(first) + seats(second) == [("w1", "0"), ("w1", "1")]
    return first, second


@pytest.mark.parametrize(
    "terms",
    [{"time": 1000}, {}, {"no_rerun": True}, {"preempt": "checkpoint"}],
    ids=["timed", "untimed", "no_rerun", "checkpoint"],
)
def test_a_task_starts_unharmed_once_bookings_share_one_gpu(cluster, staggered, terms):
    first, second = staggered

    job = cluster.submit(gpus=1, run=900, **terms)

    assert job.warnings == []
    assert is_unharmed(job)
    assert (causes(first), causes(second)) == ([], [moves.LetJobStart(job.id)])
    cluster.run_until(2000)
    assert job.stretches == [(0, 900)]


def test_a_deadline_that_could_wait_for_the_bookings_starts_at_once(cluster, staggered):
    job = cluster.submit(gpus=1, time=1000, run=900, deadline=5000)
    cluster.run_until(2000)

    assert (job.stretches, job.promise) == ([(0, 900)], "met")
    assert causes(staggered[1]) == [moves.LetJobStart(job.id)]


def test_nothing_moves_for_a_task_that_fits_as_things_are_or_cannot_fit_at_all(cluster, staggered):
    assert cluster.submit(gpus=1, time=250).state == "running"
    assert cluster.submit(gpus=1, time=1000, cpus=4, preempt="never").state == "waiting"

    assert [booking.moves for booking in staggered] == [(), ()]


def test_a_task_that_cannot_restart_starts_if_it_need_only_pause(cluster, book):
    cluster.add_worker(cpus=2, gpus=2)
    first, blocker = book(cpus=2, gpus=1), book(gpus=1, start=300)
    book(gpus=1, start=300)
    blocker.cancel()

    job = cluster.submit(gpus=1, no_rerun=True, run=500)
    cluster.run_until(1000)

    assert (job.stretches, first.promise) == ([(0, 100), (200, 600)], "met")


def test_one_booking_displaces_another_in_turn(cluster, book):
    for _ in range(3):
        cluster.add_worker()
    cluster.submit(time=250, on=("w3",), preempt="never")
    first = book(start=200, duration=200, prefer=("w1", "w2"))
    second = book(start=300, duration=200, prefer=("w2", "w3"))
    assert seats(first) + seats(second) == [("w1",), ("w2",)]

    job = cluster.submit(time=1000, on=("w1",), preempt="never")

    assert job.state == "running"
    assert seats(first) + seats(second) == [("w2",), ("w3",)]


def test_the_head_of_the_queue_has_its_room_kept_as_early_as_moves_allow(cluster, staggered):
    cluster.submit(cpus=4, time=50, run=50, preempt="never")
    head = cluster.submit(cpus=2, gpus=1, time=1000, preempt="never")

    cluster.run_until(60)

    assert head.started == 50


def test_no_booking_moves_into_the_room_of_the_head_of_the_queue(cluster, book):
    cluster.use("easy")
    cluster.add_worker(cpus=1)
    cluster.add_worker(cpus=2)
    cluster.submit(time=50, run=50, on=("w2",), preempt="never")
    booking = book(prefer=("w1", "w2"))
    assert seats(booking) == [("w1",)]
    head = cluster.submit(cpus=2, time=500, preempt="never")

    later = cluster.submit(time=1000, on=("w1",), preempt="never")
    cluster.run_until(300)

    assert (head.started, later.started, booking.moves) == (50, 200, ())


# Making way for promises


def test_a_new_booking_fits_once_earlier_ones_share_a_gpu(cluster, book, staggered):
    third = book(gpus=1, duration=300)

    assert causes(staggered[1]) == [moves.MadeWayForPromise(Occupant("booking", third.id))]
    assert seats(third) == [("w1", "1")]


def test_the_earliest_start_counts_on_moves(cluster, book, staggered):
    assert book(gpus=1, start=None, duration=1000).start == 0


def test_a_refusal_moves_nothing(cluster, book, staggered):
    refusal(book, gpus=2, duration=300)
    refusal(cluster.submit, gpus=2, time=500, deadline=600)

    assert [seats(booking) for booking in staggered] == [[("w1", "0")], [("w1", "1")]]


@pytest.mark.parametrize("terms", [{"deadline": 1100}, {"immediate": True}], ids=str)
def test_a_job_is_promised_the_room_that_moves_make(cluster, staggered, terms):
    job = cluster.submit(gpus=1, time=1000, run=1000, **terms)
    cluster.run_until(2000)

    assert job.stretches == [(0, 1000)]
    moved = [cause for booking in staggered for cause in causes(booking)]
    assert moved == [moves.MadeWayForPromise(Occupant("job", job.id))]
    assert [booking.promise for booking in staggered] == ["met", "met"]


@pytest.mark.parametrize("kind", ["booking", "deadline", "now"])
def test_moves_are_preferred_to_victims(cluster, book, kind):
    cluster.add_worker(cpus=8, gpus=3)
    bystander = cluster.submit(gpus=1, preempt="restart")
    book(gpus=1)
    blocker, _ = book(gpus=1, start=300), book(gpus=1, start=300)
    blocker.cancel()

    if kind == "booking":
        promise = book(gpus=1, duration=300)
    elif kind == "deadline":
        promise = cluster.submit(gpus=1, time=1000, deadline=1100)
    else:
        promise = cluster.submit(gpus=1, time=1000, immediate=True)

    assert promise.warnings == []
    assert is_unharmed(bystander)


def test_a_booking_that_needs_both_a_move_and_a_pause_gets_them(cluster, book):
    cluster.add_worker(cpus=2)
    job = cluster.submit(run=1000)
    first = book()
    cluster.add_worker(cpus=1)

    second = book(cpus=2)
    cluster.run_until(2000)

    assert seats(first) + seats(second) == [("w2",), ("w1",)]
    assert job.stretches == [(0, 100), (200, 1100)]


def test_an_extension_keeps_its_own_gpus_and_moves_the_next_booking(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    first, second = book(gpus=1), book(gpus=1, start=200)

    first.extend(50)

    assert seats(first) + seats(second) == [("w1", "0"), ("w1", "1")]
    assert causes(second) == [moves.MadeWayForPromise(B1)]


# Where a booking may go


@pytest.fixture
def threatened(cluster, book):
    """Books the only GPU, on which a task runs."""

    def make(**terms):
        worker = cluster.add_worker(cpus=2, gpus=[A100], name="a", traits={"labels": ("ssd",)})
        cluster.submit(gpus=1)
        return worker, book(gpus=1, force=True, **terms)

    return make


@pytest.mark.parametrize(
    ("terms", "other", "moves_there"),
    [
        ({}, {}, True),
        ({"movable": False}, {}, False),
        ({}, {"gpus": [T4]}, False),
        ({}, {"gpus": [GpuSpec("A100", 40 * GB)]}, False),
        ({}, {"gpus": [T4, A100]}, True),
        ({"on": ("ssd",)}, {}, False),
        ({"on": ("ssd",)}, {"labels": ("ssd",)}, True),
        ({"prefer": ("ssd",)}, {}, False),
        ({"prefer": ("b",)}, {}, True),
        ({}, {"owner": "v"}, False),
        ({}, {"lifetime": 150}, False),
        ({}, {"lifetime": 1000}, True),
        ({"folder": HOME}, {"no_shared_fs": True}, False),
    ],
    ids=str,
)
def test_it_goes_only_to_a_worker_that_is_as_good(cluster, threatened, terms, other, moves_there):
    _, booking = threatened(**terms)

    cluster.join("b", **{"cpus": 2, "gpus": [A100]} | other)

    assert (booking.nodes[0].worker == "b") == moves_there


def test_it_waits_to_know_that_a_worker_shares_its_folder(cluster, threatened):
    _, booking = threatened(folder=HOME)
    other = cluster.join("b", cpus=2, gpus=[A100])
    assert not booking.moves

    other.shares(HOME, True, Account("u"))

    assert seats(booking) == [("b", "0")]


@pytest.mark.parametrize("bare", ["b", "c"])
@pytest.mark.parametrize("change", ["rebooked", "lost"])
def test_it_prefers_the_workers_that_share_its_folder_by_now(cluster, book, change, bare):
    first = cluster.add_worker(gpus=1, name="a")
    booking = book(gpus=1, folder=HOME, start=1000)
    cluster.book(gpus=1, start=2000, duration=100)
    for name in "bc":
        cluster.add_worker(gpus=1, name=name).shares(HOME, name != bare, Account("u"))

    if change == "rebooked":
        booking.rebook(start=2000)
    else:
        first.disconnect()
        cluster.run_until(900)

    assert booking.nodes[0].worker not in ("a", bare)


def test_it_does_not_go_to_a_draining_worker_or_a_gpu_in_use_by_hand(cluster, book):
    cluster.add_worker(gpus=1, name="a")
    other = cluster.add_worker(gpus=1, name="b")
    cluster.submit(gpus=1, on=("a",))
    other.used_by_hand("0")
    booking = book(gpus=1, force=True)
    cluster.submit(time=10, on=("b",), run=1)
    cluster.ask(events.DrainWorker("b"))
    other.used_by_hand()
    cluster.run_for(5)
    assert not booking.moves

    cluster.ask(events.ResumeWorker("b"))

    assert seats(booking) == [("b", "0")]


@pytest.mark.parametrize("terms", [{"on": ("a",)}, {"time": 5000}], ids=str)
def test_it_stays_where_a_job_in_it_can_run_even_one_that_is_blocked(cluster, threatened, terms):
    _, booking = threatened()
    cluster.submit(in_=booking, after=[cluster.submit()], **terms)
    cluster.restart_server()

    cluster.join("b", cpus=2, gpus=[A100], lifetime=1000)

    assert not booking.moves


def test_jobs_in_it_follow_it(cluster, threatened):
    _, booking = threatened()
    job = cluster.submit(in_=booking, gpus=1, run=10)

    cluster.join("b", cpus=2, gpus=[T4, A100])
    cluster.run_until(150)

    assert [(attempt.worker, attempt.gpus) for attempt in job.attempts] == [("b", ("1",))]


def test_it_stays_once_it_has_begun(cluster, book):
    cluster.add_worker(cpus=2, gpus=1)
    booking = book(gpus=1)
    cluster.run_until(100)
    cluster.add_worker(cpus=1, gpus=1)

    assert cluster.submit(cpus=2, gpus=1).state == "waiting"
    assert not booking.moves


@pytest.mark.parametrize(("user", "gpu"), [("stranger", "1"), ("u", "0")])
def test_it_leaves_a_gpu_that_anyone_but_its_owner_takes_by_hand(cluster, book, user, gpu):
    worker = cluster.add_worker(gpus=2)
    booking = book(gpus=1)

    worker.used_by_hand("0", by=user)

    assert seats(booking) == [("w1", gpu)]
    if gpu == "1":
        assert (booking.promise, causes(booking)) == ("planned", [moves.LeftTakenGpus()])


# The record


def test_a_move_outlasts_a_restart_and_a_step_of_the_clock_and_is_not_undone(cluster, threatened):
    _, booking = threatened()
    cluster.run_until(7)
    cluster.join("b", cpus=2, gpus=[A100])

    cluster.restart_server()
    cluster.run_for(1)
    cluster.step_clock(-20)
    cluster.run_until(150)

    (move,) = booking.moves
    assert (move.at, move.before[0].worker, move.after[0].worker) == (7, "a", "b")
    assert (seats(booking), booking.state) == ([("b", "0")], "active")


def test_after_a_loss_it_goes_back_to_where_it_had_moved(cluster, threatened):
    _, booking = threatened(start=1000)
    second = cluster.add_worker(cpus=2, gpus=[A100], name="b")
    cluster.add_worker(cpus=2, gpus=[A100], name="c")

    second.kill()
    cluster.run_for(200)
    assert seats(booking) == [("c", "0")]
    cluster.add_worker(cpus=2, gpus=[A100], name="b")

    assert seats(booking) == [("b", "0")]
    assert causes(booking) == [moves.SparedJob(1), moves.LostItsPlace(), moves.WentBack()]


def test_only_the_latest_moves_are_kept(cluster, book):
    cluster.add_worker()
    cluster.add_worker()
    booking = book(start=10_000)

    for _ in range(MAX_MOVES_KEPT + 2):
        job = cluster.submit(on=(booking.nodes[0].worker,), time=20_000, run=1, preempt="never")
        cluster.run_for(2)

    assert len(booking.moves) == MAX_MOVES_KEPT
    assert causes(booking)[-1] == moves.LetJobStart(job.id)


@pytest.mark.parametrize(
    ("cause", "sentence"),
    [
        (moves.SparedJob(7), "It spared job 7."),
        (moves.LetJobStart(7), "It made room for job 7 to run."),
        (moves.MadeWayForPromise(B2), "It made way for b2."),
        (moves.LeftTakenGpus(), "Its GPUs could not be used."),
        (moves.LostItsPlace(), "It had lost its place."),
        (moves.WentBack(), "Its worker had returned."),
    ],
)
def test_each_cause_has_its_sentence(cause, sentence):
    assert text.describe_move(cause) == sentence


# Warnings


def test_submit_warns_only_the_task_that_will_really_be_restarted(cluster, book):
    cluster.add_worker(cpus=4, gpus=1)
    cluster.add_worker(cpus=4, gpus=1)
    book(gpus=1)

    safe, doomed, waiting = (cluster.submit(gpus=1, grace=10) for _ in range(3))

    assert safe.warnings == waiting.warnings == []
    assert doomed.warnings == [notices.PromiseAhead("auto", B1, at=90)]
    assert doomed.why().cause.preemption == waits.Preemption("restart", 90)


def test_book_does_not_warn_of_a_restart_that_its_own_turn_calls_off(cluster, book):
    cluster.add_worker(cpus=2, gpus=3)
    job = cluster.submit(gpus=1)
    book(gpus=1)
    blocker, _ = book(gpus=1, start=300), book(gpus=1, start=300)
    blocker.cancel()
    cluster.submit(time=50, preempt="never")
    cluster.add_worker(cpus=1)

    booking = book(gpus=1, duration=300, force=True)
    cluster.run_until(500)

    assert (booking.warnings, job.runs) == ([], {1: 1})


def test_work_in_a_booking_is_not_warned_of_a_next_one_that_can_move(cluster, book):
    cluster.add_worker(cpus=4, gpus=2)
    first = book(gpus=1, start=10, duration=90)
    book(gpus=1)

    job = cluster.submit(gpus=1, in_=first, run=500)
    cluster.run_until(1000)

    assert (job.warnings, job.stretches) == ([], [(10, 510)])
