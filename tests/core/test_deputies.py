"""Deputies that die under a living worker, and workers that restart under living deputies."""

import pytest
from msgspec.structs import replace

from headway.core import events
from headway.core.reasons import refusals, story
from tests.batch import Sites
from tests.cluster import refusal


def kill_deputy(cluster, worker, tells="report"):
    """The server learns of it from a report, from a `Hello`, or from what that leaves out."""
    if tells != "report":
        worker.crash()
    if tells == "nothing":  # As when the worker could not write its leases down.
        worker.records = [replace(record, leases={}) for record in worker.records]
    for deputy in list(worker.deputies.values()):
        if deputy.processes:
            deputy.kill()
    if tells != "report":
        worker.start()
        worker.connect()
    cluster.run_for(0)


@pytest.mark.parametrize("tells", ["report", "hello", "nothing"])
@pytest.mark.parametrize("nodes", [1, 2])
def test_the_tasks_of_a_dead_deputy_run_again_at_once_unless_they_may_not(cluster, tells, nodes):
    worker, *_ = [cluster.join(name, cpus=2) for name in "ab"[:nodes]]
    again = cluster.submit(run=10, nodes=nodes)
    once = cluster.submit(run=10, nodes=nodes, no_rerun=True)
    cluster.run_for(5)

    kill_deputy(cluster, worker, tells)
    cluster.run_for(11)

    assert (again.state, [attempt.started for attempt in again.attempts]) == ("succeeded", [0, 5])
    assert (once.state, once.runs[1], once.attempts[0].outcome.failure) == ("failed", nodes, "lost")
    assert once.remarks(once.attempts[0]) == (story.LostItsDeputy("a"),)
    assert (once.events(story.DeputyLost), once.events(story.WorkerLost)) == (
        [story.DeputyLost("a", 1)],
        [],
    )


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_task_that_keeps_killing_its_deputy_fails_and_its_neighbour_does_not(cluster, reconnects):
    worker = cluster.join("a", cpus=2)
    bystander, killer = cluster.submit(run=2), cluster.submit(run=2)

    for _ in range(20):
        if killer.state == "running":
            kill_deputy(cluster, worker)
        if reconnects:
            worker.connect()
        cluster.run_for(1)

    assert (bystander.state, killer.state, killer.runs[1]) == ("succeeded", "failed", 4)
    assert killer.remarks(killer.attempts[-1]) == (story.KillsItsDeputies("a"),)


def test_a_task_that_is_alone_fails_at_the_third_death_of_its_deputy(cluster):
    worker = cluster.join("a")
    job = cluster.submit()

    while job.state == "running":
        kill_deputy(cluster, worker)

    assert (job.state, job.runs[1]) == ("failed", 3)


def test_a_lease_whose_deputy_has_not_answered_is_left_as_it_is_until_it_has(cluster):
    worker = cluster.join("a", cpus=2)
    kept, cancelled = cluster.submit(run=100), cluster.submit()
    (deputy,) = worker.deputies.values()
    deputy.frozen = True
    worker.disconnect()
    cancelled.cancel()

    worker.connect()
    cluster.run_for(40)
    assert cluster.queries.workers_by_name["a"].state == "ready"
    assert (kept.state, cancelled.state) == ("running", "running")
    deputy.frozen = False
    cluster.run_for(61)

    assert (kept.state, kept.runs[1], cancelled.state) == ("succeeded", 1, "cancelled")


def test_a_lane_that_was_split_unknown_to_its_worker_is_lost_with_its_deputy(cluster):
    worker = cluster.join("a", cpus=2)
    job = cluster.submit(tasks=12, run=lambda index, _: 0.05 if index <= 10 else 100)
    cluster.run_for(0.5)
    (lane,) = cluster.parts.calendar.leases
    cluster.delays = lambda: [1.0]
    job.pause()
    cluster.run_for(1.5)

    kill_deputy(cluster, worker)
    cluster.run_for(0.6)
    assert [lease.split_from for lease in cluster.parts.calendar.leases.values()] == [lane] * 2
    cluster.run_for(1)

    assert (cluster.parts.calendar.leases, job.events(story.DeputyLost)) == (
        {},
        [story.DeputyLost("a", 2)],
    )


def test_a_worker_that_restarts_keeps_its_tasks_and_its_new_process_is_stored(cluster):
    worker = cluster.join("a")
    job = cluster.submit(run=10, no_rerun=True)
    worker.profile = replace(worker.profile, version="9.9")

    cluster.ask(events.RestartWorker("a"))
    cluster.run_for(11)
    cluster.restart_server(reconnect=False)

    profile = cluster.queries.workers_by_name["a"].profile
    assert (job.state, profile.pid, profile.version) == ("succeeded", 1, "9.9")


def test_a_worker_that_was_told_to_restart_has_a_minute_and_is_trusted_meanwhile(cluster):
    worker = cluster.join("a", cpus=2)
    job, booking = cluster.submit(time=500), cluster.book(start=1000, end=2000)
    cluster.join("b")

    worker.frozen = True
    cluster.ask(events.RestartWorker("a"))
    worker.kill()
    cluster.run_for(59)
    assert (booking.promise, job.runs[1]) == ("planned", 1)
    cluster.run_for(2)

    assert (job.runs[1], job.stored.progress.crash_points) == (2, {})


def test_only_a_worker_in_contact_that_is_no_pilot_can_be_restarted(cluster):
    sites = Sites(cluster)
    sites.apply(max_pilots=1)
    cluster.submit()
    sites.run_for(40)
    name = sites.live[0].name
    cluster.join("away").kill()
    cluster.join("leaving")
    cluster.ask(events.StopWorker("leaving"))

    assert [
        refusal(cluster.ask, events.RestartWorker(x)) for x in (name, "away", "leaving", "x")
    ] == [
        refusals.PilotCannotRestart(name),
        refusals.WorkerUnreachable("away"),
        refusals.WorkerIsLeaving("leaving"),
        refusals.NoSuchWorker("x"),
    ]
