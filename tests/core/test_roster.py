"""Joining and leaving, names, draining, lifetimes, and where a job may go."""

import pytest

from headway.core import events
from headway.model.errors import NotFoundError, RefusedError

FOLDER = b"/home/u/paper"


def edition(cluster):
    stored = cluster.reader.snapshot().edition
    assert stored == cluster.scheduler.world.roster.edition
    return stored.epoch, stored.version


def where(job):
    return [attempt.worker for attempt in job.attempts]


def test_the_version_counts_joins_and_exits_and_a_new_target_begins_an_epoch(cluster):
    first, _ = cluster.add_worker(), cluster.add_worker()
    assert edition(cluster) == (0, 2)

    first.kill()
    cluster.run_for(3)
    assert edition(cluster) == (0, 3)

    for _ in range(2):
        cluster.ask(events.SetTarget(8))
    assert edition(cluster) == (1, 0)

    cluster.ask(events.Shutdown())
    assert edition(cluster) == (2, 0)


def test_a_blip_or_a_restart_of_the_server_is_no_exit(cluster):
    worker = cluster.add_worker()

    worker.connect()
    cluster.run_for(1)
    cluster.restart_server()
    cluster.run_for(100)

    assert edition(cluster) == (0, 1)


def test_nothing_is_given_up_for_a_minute_after_the_engine_fails(cluster):
    worker = cluster.add_worker()
    job = cluster.submit()
    cluster.add_worker()

    worker.disconnect(engine_down=True)
    cluster.run_for(100)

    assert [attempt.started for attempt in job.attempts] == [0, 60]


def test_a_second_worker_of_one_name_is_refused_and_gets_no_work(cluster):
    cluster.join("a")
    twin = cluster.join("a")

    job = cluster.submit(tasks=2)

    assert twin.machine.retire_order.refused
    assert "The name a is taken" in twin.machine.retire_order.reason
    assert (job.counts, edition(cluster)) == ({"running": 1, "waiting": 1}, (0, 1))


def test_a_successor_replaces_a_forerunner_whose_death_is_not_yet_known(cluster):
    old = cluster.join("a")
    job, booking = cluster.submit(run=5), cluster.book(start=100, end=200)
    old.frozen = True

    new = cluster.join("a", succeeds=old.profile.identity)
    cluster.run_for(5)

    assert (job.state, booking.promise, new.machine.retire_order) == ("succeeded", "planned", None)


def test_a_namesake_waits_until_the_tasks_of_one_that_is_away_are_given_up(cluster):
    old = cluster.join("a")
    job = cluster.submit(run=lambda _, attempt: 10 * attempt, code=lambda _, attempt: attempt - 1)
    old.disconnect()
    assert (cluster.join("a").machine.retire_order.try_again, job.state) == (True, "running")

    cluster.run_for(3)
    cluster.join("a")
    cluster.run_for(15)
    old.connect()
    cluster.run_for(10)

    assert (old.machine.retire_order.refused, job.state) == (True, "failed")


def test_a_machine_that_has_rebooted_does_not_wait(cluster):
    cluster.join("a", boot="first")
    job = cluster.submit()
    cluster.workers[0].kill()

    cluster.join("a", boot="second")

    assert [attempt.started for attempt in job.attempts] == [0, 0]


def test_the_local_workers_name_is_kept_for_it(cluster):
    local = cluster.add_worker(name="home")
    cluster.ask(events.Dismiss("home"))
    local.kill()

    assert "the server's own worker" in cluster.join("home").machine.retire_order.reason


def test_a_booking_moves_off_a_lost_worker_and_returns_with_it(cluster):
    first = cluster.join("a", gpus=2)
    booking = cluster.book(gpus=2, start=100, end=200)
    seats = booking.seats
    cluster.join("b", gpus=4)

    first.kill()
    cluster.run_for(0)
    assert booking.promise == "at_risk"
    cluster.run_for(3)
    assert (booking.promise, booking.seats[0].worker) == ("planned", "b")

    cluster.join("a", gpus=2)
    assert (booking.promise, booking.seats) == ("planned", seats)


def test_a_booking_that_has_begun_elsewhere_stays_there(cluster):
    first = cluster.join("a")
    booking = cluster.book(start=10, end=200)
    cluster.join("b")
    first.kill()
    cluster.run_until(20)

    cluster.join("a")

    assert booking.seats[0].worker == "b"


def test_a_booking_with_nowhere_else_to_go_waits_for_its_worker_through_a_restart(cluster):
    worker = cluster.join("a")
    booking = cluster.book(start=1000, end=2000)
    worker.kill()
    cluster.run_for(10)
    before = edition(cluster)

    cluster.restart_server()
    cluster.run_for(1)
    assert booking.promise == "at_risk"
    cluster.run_for(100)
    assert edition(cluster) == before

    cluster.join("a")
    assert booking.promise == "planned"


def test_a_draining_worker_finishes_what_runs_and_takes_no_more_until_resumed(cluster):
    cluster.join("a")
    job = cluster.submit(tasks=2, run=10)

    cluster.ask(events.Drain("a"))
    cluster.restart_server()
    cluster.run_until(100)
    assert job.counts == {"succeeded": 1, "waiting": 1}
    assert job.why().reason == "No worker can take it: a is draining."
    with pytest.raises(RefusedError, match="a is draining"):
        cluster.book(start=200, end=300)

    cluster.ask(events.Reinstate("a"))
    cluster.run_until(110)
    assert job.state == "succeeded"


def test_draining_takes_back_the_queue_of_a_lane(cluster):
    cluster.join("a")
    job = cluster.submit(tasks=1000, run=0.01)
    cluster.run_for(1)

    cluster.ask(events.Drain("a"))
    cluster.run_for(20)

    assert job.runs.total() <= 102


def test_draining_breaks_no_promise(cluster):
    cluster.join("a")
    booking = cluster.book(start=100, end=200)
    inside = cluster.submit(in_=booking, run=10)
    due = cluster.submit(time=10, run=10, deadline=400, not_before=300)

    (warning,) = cluster.ask(events.Drain("a")).warnings
    cluster.run_until(400)

    assert "b1" in warning
    assert (inside.started, booking.promise, due.promise) == (100, "met", "met")


def test_a_stopped_workers_tasks_run_elsewhere_and_spend_nothing(cluster):
    worker = cluster.join("a")
    job = cluster.submit(run=10)
    cluster.join("b")

    cluster.ask(events.Dismiss("a"))
    cluster.run_for(10)

    assert (job.state, where(job), worker.machine.leaving) == ("succeeded", ["a", "b"], True)
    assert job.stored.progress.marks == {}


@pytest.mark.parametrize("order", [events.Drain, events.Reinstate, events.Dismiss])
def test_an_unknown_worker_is_named(cluster, order):
    with pytest.raises(NotFoundError, match="no worker z"):
        cluster.ask(order("z"))


def test_disbanding_waits_for_each_worker_and_spares_the_local_one(cluster):
    busy = cluster.join("a")
    job = cluster.submit(tasks=2, run=10, on=("a",))
    idle, local = cluster.join("b"), cluster.add_worker()

    cluster.ask(events.Disband())
    late = cluster.join("c")
    assert [x.machine.leaving for x in (busy, idle, late, local)] == [False, True, True, False]

    cluster.run_for(10)
    assert (busy.machine.leaving, job.counts) == (True, {"succeeded": 1, "waiting": 1})


def test_a_stopping_server_ends_the_tasks_of_joined_workers_and_not_the_workers(cluster):
    worker = cluster.join("a")
    job = cluster.submit()

    cluster.ask(events.Shutdown(force=True))

    assert (job.state, worker.processes, worker.machine.leaving) == ("waiting", {}, False)


def test_a_timed_task_starts_only_where_it_can_end(cluster):
    cluster.join("short", cpus=2, lifetime=100)

    fits, too_long = cluster.submit(time=100, run=100), cluster.submit(time=101)
    cluster.run_until(50)

    assert (fits.state, too_long.state) == ("running", "waiting")
    assert "short has a --lifetime that ends too soon" in too_long.why().reason
    cluster.join("long")
    assert where(too_long) == ["long"]


def test_a_task_that_is_too_long_for_a_worker_keeps_no_other_from_it(cluster):
    cluster.join("short", lifetime=100)
    cluster.submit(time=1000, priority=1)

    assert cluster.submit(time=50).state == "running"


@pytest.mark.parametrize(("mode", "end"), [("auto", 250), ("checkpoint", 150)])
def test_other_tasks_make_way_before_the_end_of_a_lifetime(cluster, mode, end):
    worker = cluster.join("short", lifetime=100)
    job = cluster.submit(run=150, preempt=mode)
    cluster.join("long")
    assert "as the lifetime of short ends" in job.why().reason

    cluster.run_until(1000)

    assert (where(job), job.ended) == (["short", "long"], end)
    assert worker.machine.retire_order.reason == "Its --lifetime is over."


def test_a_task_that_could_only_pause_is_not_left_on_a_worker_that_will_go(cluster):
    cluster.join("short", cpus=2, lifetime=100)

    assert "it has no --time" in cluster.submit(no_rerun=True).why().reason
    with pytest.raises(RefusedError, match="end of the lifetime of short"):
        cluster.submit(time=50).pause()


def test_nothing_is_promised_past_a_lifetime_even_after_a_restart_or_a_clock_step(cluster):
    cluster.join("a", lifetime=100)
    cluster.run_until(10)
    cluster.restart_server()
    cluster.step_clock(1000)

    with pytest.raises(RefusedError, match="The lifetime of a ends at"):
        cluster.book(start=1050, end=1101)
    with pytest.raises(RefusedError):
        cluster.submit(time=91, deadline=5000)
    assert cluster.book(start=1050, end=1100).promise == "planned"


def test_an_idle_worker_leaves_but_not_while_something_is_promised_on_it(cluster):
    worker = cluster.join("a", idle_timeout=30)
    cluster.submit(at=20, run=40)
    cluster.book(at=70, start=200, end=300)

    cluster.run_until(329)
    assert not worker.machine.leaving
    cluster.run_until(330)
    assert worker.machine.retire_order.reason == "It was idle for 30s."


@pytest.mark.parametrize("name", ["b", "gpu=a100", "room-2"])
def test_on_takes_a_name_a_label_or_a_rack(cluster, name):
    cluster.join("a")
    cluster.join("b", labels=("gpu=a100",), rack="room-2")

    assert where(cluster.submit(on=(name,), tasks=2)) == ["b"]
    assert cluster.book(on=(name,), start=10, end=20).seats[0].worker == "b"


@pytest.mark.parametrize("others", [1, 40])
def test_prefer_goes_before_priority_and_neither_makes_a_task_wait(cluster, others):
    for _ in range(others):
        cluster.add_worker()
    cluster.join("strong", priority=5)
    cluster.join("liked", labels=("ssd",))

    assert where(cluster.submit(prefer=("ssd",), tasks=3)) == ["liked", "strong", "w1"]


def test_a_booking_heeds_prefer_and_a_slip_in_it_draws_a_warning(cluster):
    cluster.join("a")
    cluster.join("b", labels=("ssd",))

    assert cluster.book(prefer=("ssd",), start=10, end=20).seats[0].worker == "b"
    assert "the labels and racks ssd" in cluster.submit(prefer=("sdd",)).warnings[0]


def test_a_job_waits_for_proof_that_its_folder_is_shared(cluster):
    a, b = cluster.join("a"), cluster.join("b")
    job = cluster.submit(folders=(FOLDER,), tasks=2)
    assert job.why().reason == "No worker can take it: a and b are being asked about its folder."

    a.shares(FOLDER, False)
    b.shares(FOLDER, True)

    assert where(job) == ["b"]
    assert "Of the other workers, a does not share /home/u/paper." in job.why().reason


def test_a_job_that_no_worker_shares_a_folder_with_is_told_so_and_promised_nothing(cluster):
    cluster.join("a", no_shared_fs=True)

    job = cluster.submit(folders=(FOLDER,))

    assert "a does not share /home/u/paper. With --sandbox" in job.warnings[0]
    for promise in ({"immediate": True}, {"deadline": 100, "time": 1}):
        with pytest.raises(RefusedError, match="does not share"):
            cluster.submit(folders=(FOLDER,), **promise)


def test_a_portable_job_has_a_sandbox_only_where_its_folder_is_not_shared(cluster):
    workers = [cluster.join("a"), cluster.join("b"), cluster.join("c", no_shared_fs=True)]
    cluster.submit(portable=FOLDER, tasks=3)

    workers[0].shares(FOLDER, True)
    workers[1].shares(FOLDER, False)

    terms = [process.spawn.terms for worker in workers for process in worker.processes.values()]
    assert [each.sandbox for each in terms] == [False, True, True]


def test_a_deadline_leaves_a_successor_that_turns_out_not_to_share_its_folder(cluster):
    first = cluster.join("a")
    first.shares(FOLDER, True)
    job = cluster.submit(folders=(FOLDER,), time=10, run=10, not_before=100, deadline=110)
    cluster.join("b").shares(FOLDER, True)
    first.frozen = True

    cluster.join("a", succeeds=first.profile.identity).shares(FOLDER, False)
    cluster.run_until(200)

    assert (where(job), job.promise) == (["b"], "met")
