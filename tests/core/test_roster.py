"""Joining and leaving, names, draining, lifetimes, and where a job may go."""

import pytest

from headway.core import events
from headway.core.reasons import base, fit, notices, obstacles, refusals, sites, waits
from headway.model.workers import WorkerState
from tests.cluster import refusal
from tests.core.expected import B1, excluded

FOLDER = b"/home/u/paper"


def version(cluster):
    stored = cluster.reader.snapshot().roster_version
    assert stored == cluster.queries.roster_version
    return stored.epoch, stored.version


def where(job):
    return [attempt.worker for attempt in job.attempts]


def test_the_version_counts_joins_and_exits_and_a_new_target_begins_an_epoch(cluster):
    first, _ = cluster.add_worker(), cluster.add_worker()
    assert version(cluster) == (0, 2)

    first.kill()
    cluster.run_for(15)
    assert version(cluster) == (0, 3)

    for _ in range(2):
        cluster.ask(events.SetTarget(8))
    assert version(cluster) == (1, 0)

    cluster.ask(events.Shutdown())
    assert version(cluster) == (2, 0)


def test_a_blip_or_a_restart_of_the_server_is_no_exit(cluster):
    worker = cluster.add_worker()

    worker.connect()
    cluster.run_for(1)
    cluster.restart_server()
    cluster.run_for(100)

    assert version(cluster) == (0, 1)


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

    assert twin.router.retire_order.refused
    assert twin.was_dismissed_for(sites.NameTaken("a", host="a"))
    assert (job.counts, version(cluster)) == ({"running": 1, "waiting": 1}, (0, 1))


def test_a_successor_replaces_a_forerunner_whose_death_is_not_yet_known(cluster):
    old = cluster.join("a")
    job, booking = cluster.submit(run=5), cluster.book(start=100, end=200)
    old.frozen = True

    new = cluster.join("a", succeeds=old.profile.identity)
    cluster.run_for(5)

    assert (job.state, booking.promise, new.router.retire_order) == ("succeeded", "planned", None)


def test_a_namesake_waits_until_the_tasks_of_one_that_is_away_are_given_up(cluster):
    old = cluster.join("a")
    job = cluster.submit(run=lambda _, attempt: 10 * attempt, code=lambda _, attempt: attempt - 1)
    old.disconnect()
    assert (cluster.join("a").router.retire_order.try_again, job.state) == (True, "running")

    cluster.run_for(15)
    cluster.join("a")
    cluster.run_for(15)
    old.connect()
    cluster.run_for(10)

    assert (old.router.retire_order.refused, job.state) == (True, "failed")


def test_a_machine_that_has_rebooted_does_not_wait(cluster):
    cluster.join("a", boot="first")
    job = cluster.submit()
    cluster.workers[0].kill()

    cluster.join("a", boot="second")

    assert [attempt.started for attempt in job.attempts] == [0, 0]


def test_the_local_workers_name_is_kept_for_it(cluster):
    local = cluster.add_worker(name="home")
    cluster.ask(events.StopWorker("home"))
    local.kill()

    assert cluster.join("home").was_dismissed_for(sites.NameTaken("home", host=None))


def test_a_booking_moves_off_a_lost_worker_and_returns_with_it(cluster):
    first = cluster.join("a", gpus=2)
    booking = cluster.book(gpus=2, start=100, end=200)
    nodes = booking.nodes
    cluster.join("b", gpus=4)

    first.kill()
    cluster.run_for(0)
    assert booking.promise == "at_risk"
    cluster.run_for(15)
    assert (booking.promise, booking.nodes[0].worker) == ("planned", "b")

    cluster.join("a", gpus=2)
    assert (booking.promise, booking.nodes) == ("planned", nodes)


def test_a_booking_that_has_begun_elsewhere_stays_there(cluster):
    first = cluster.join("a")
    booking = cluster.book(start=10, end=200)
    cluster.join("b")
    first.kill()
    cluster.run_until(20)

    cluster.join("a")

    assert booking.nodes[0].worker == "b"


def test_a_booking_with_nowhere_else_to_go_waits_for_its_worker_through_a_restart(cluster):
    worker = cluster.join("a")
    booking = cluster.book(start=1000, end=2000)
    worker.kill()
    cluster.run_for(20)
    before = version(cluster)

    cluster.restart_server()
    cluster.run_for(1)
    assert booking.promise == "at_risk"
    cluster.run_for(100)
    assert version(cluster) == before

    cluster.join("a")
    assert booking.promise == "planned"


def test_a_draining_worker_finishes_what_runs_and_takes_no_more_until_resumed(cluster):
    cluster.join("a")
    job = cluster.submit(tasks=2, run=10)

    cluster.ask(events.DrainWorker("a"))
    cluster.restart_server()
    cluster.run_until(100)
    assert job.counts == {"succeeded": 1, "waiting": 1}
    draining = excluded(fit.TakesNoWork(WorkerState.DRAINING), "a")
    assert job.why() == waits.Explanation(draining)
    assert refusal(cluster.book, start=200, end=300) == refusals.NoWorkerToPromise(
        "booking", draining
    )

    cluster.ask(events.ResumeWorker("a"))
    cluster.run_until(110)
    assert job.state == "succeeded"


def test_draining_takes_back_the_queue_of_a_lane(cluster):
    cluster.join("a")
    job = cluster.submit(tasks=1000, run=0.01)
    cluster.run_for(1)

    cluster.ask(events.DrainWorker("a"))
    cluster.run_for(20)

    assert job.runs.total() <= 102


def test_draining_breaks_no_promise(cluster):
    cluster.join("a")
    booking = cluster.book(start=100, end=200)
    inside = cluster.submit(in_=booking, run=10)
    due = cluster.submit(time=10, run=10, deadline=400, not_before=300)

    (warning,) = cluster.ask(events.DrainWorker("a")).warnings
    cluster.run_until(400)

    assert warning == notices.StillServesPromises("a", [B1, base.Occupant("reservation", due.id)])
    assert (inside.started, booking.promise, due.promise) == (100, "met", "met")


def test_a_stopped_workers_tasks_run_elsewhere_and_spend_nothing(cluster):
    worker = cluster.join("a")
    job = cluster.submit(run=10)
    cluster.join("b")

    cluster.ask(events.StopWorker("a"))
    cluster.run_for(10)

    assert (job.state, where(job), worker.router.leaving) == ("succeeded", ["a", "b"], True)
    assert (job.stored.progress.retries_spent, job.stored.progress.crash_points) == ({}, {})


@pytest.mark.parametrize("order", [events.DrainWorker, events.ResumeWorker, events.StopWorker])
def test_an_unknown_worker_is_named(cluster, order):
    assert refusal(cluster.ask, order("z")) == refusals.NoSuchWorker("z")


def test_disbanding_waits_for_each_worker_and_spares_the_local_one(cluster):
    busy = cluster.join("a")
    job = cluster.submit(tasks=2, run=10, on=("a",))
    idle, local = cluster.join("b"), cluster.add_worker()

    cluster.ask(events.StopCluster())
    late = cluster.join("c")
    assert [x.router.leaving for x in (busy, idle, late, local)] == [False, True, True, False]

    cluster.run_for(10)
    assert (busy.router.leaving, job.counts) == (True, {"succeeded": 1, "waiting": 1})


def test_a_stopping_server_ends_the_tasks_of_joined_workers_and_not_the_workers(cluster):
    worker = cluster.join("a")
    job = cluster.submit()

    cluster.ask(events.Shutdown(force=True))

    assert (job.state, worker.processes, worker.router.leaving) == ("waiting", {}, False)


def test_a_timed_task_starts_only_where_it_can_end(cluster):
    cluster.join("short", cpus=2, lifetime=100)

    fits, too_long = cluster.submit(time=100, run=100), cluster.submit(time=101)
    cluster.run_until(50)

    assert (fits.state, too_long.state) == ("running", "waiting")
    assert too_long.why().cause == excluded(fit.LifetimeTooShort(has_time_limit=True), "short")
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
    assert job.why().cause.displacer == base.Displacer("lifetime", worker="short")

    cluster.run_until(1000)

    assert (where(job), job.ended) == (["short", "long"], end)
    assert worker.was_dismissed_for(sites.LifetimeOver())


def test_a_task_that_could_only_pause_is_not_left_on_a_worker_that_will_go(cluster):
    cluster.join("short", cpus=2, lifetime=100)

    job = cluster.submit(no_rerun=True)
    assert job.why().cause == excluded(fit.LifetimeTooShort(has_time_limit=False), "short")
    assert refusal(cluster.submit(time=50).pause) == refusals.PauseOutlastsWorker(2, "short")


def test_nothing_is_promised_past_a_lifetime_even_after_a_restart_or_a_clock_step(cluster):
    cluster.join("a", lifetime=100)
    cluster.run_until(10)
    cluster.restart_server()
    cluster.step_clock(1000)

    reason = refusal(cluster.book, start=1050, end=1101)
    assert reason.obstacle == obstacles.LifetimeEnds("a", at=1100)
    reason = refusal(cluster.submit, time=91, deadline=5000)
    assert reason.obstacle == obstacles.LifetimeEnds("a", at=1100)
    assert cluster.book(start=1050, end=1100).promise == "planned"


def test_an_idle_worker_leaves_but_not_while_something_is_promised_on_it(cluster):
    worker = cluster.join("a", idle_timeout=30)
    cluster.submit(at=20, run=40)
    cluster.book(at=70, start=200, end=300)

    cluster.run_until(329)
    assert not worker.router.leaving
    cluster.run_until(330)
    assert worker.was_dismissed_for(sites.IdleTooLong(30))


@pytest.mark.parametrize("name", ["b", "gpu=a100", "room-2"])
def test_on_takes_a_name_a_label_or_a_rack(cluster, name):
    cluster.join("a")
    cluster.join("b", labels=("gpu=a100",), rack="room-2")

    assert where(cluster.submit(on=(name,), tasks=2)) == ["b"]
    assert cluster.book(on=(name,), start=10, end=20).nodes[0].worker == "b"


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

    assert cluster.book(prefer=("ssd",), start=10, end=20).nodes[0].worker == "b"
    known = fit.KnownNames(workers=["a", "b"], sites=[], labels=["ssd"])
    assert cluster.submit(prefer=("sdd",)).warnings == [notices.UnknownPreference(known)]


def test_a_job_waits_for_proof_that_its_folder_is_shared(cluster):
    a, b = cluster.join("a"), cluster.join("b")
    job = cluster.submit(folders=(FOLDER,), tasks=2)
    assert job.why() == waits.Explanation(excluded(fit.FolderUnprobed(), "a", "b"))

    a.shares(FOLDER, False)
    b.shares(FOLDER, True)

    assert where(job) == ["b"]
    assert job.why().exclusions.workers == {fit.LacksFolder(FOLDER): ["a"]}


def test_a_job_that_no_worker_shares_a_folder_with_is_told_so_and_promised_nothing(cluster):
    cluster.join("a", no_shared_fs=True)

    job = cluster.submit(folders=(FOLDER,))

    unshared = excluded(fit.LacksFolder(FOLDER), "a", sandbox_would_help=True)
    assert job.warnings == [notices.WillWait(unshared)]
    for promise in ({"immediate": True}, {"deadline": 100, "time": 1}):
        reason = refusal(cluster.submit, folders=(FOLDER,), **promise)
        assert reason.nowhere == unshared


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
