"""Deputies that die under a living worker, and workers that restart under living deputies."""

import pytest
from msgspec.structs import replace

from headway.core import events
from headway.core.reasons import refusals, story
from headway.model.messages import Hello, Lost, Stop
from tests.batch import Sites
from tests.cluster import refusal


def say(cluster, worker, *reports):
    cluster.post([events.Reported(worker.profile.identity, [*reports])])
    cluster.run_for(0)


def leases_on(cluster, worker):
    return tuple(cluster.parts.calendar.timelines[worker.profile.identity].leases)


def kill_deputy(cluster, worker, tells="report"):
    lost = tuple(map(Lost, leases_on(cluster, worker)))
    for deputy in worker.deputies.values():
        deputy.processes.clear()
        deputy.machine.__init__(worker.profile.offer)
    if tells == "report":
        say(cluster, worker, *lost)
    else:
        say(cluster, worker, Hello(worker.profile, lost=lost if tells == "hello" else ()))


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


def test_a_lease_whose_deputy_has_not_answered_is_left_as_it_is(cluster):
    worker = cluster.join("a", cpus=2)
    kept, cancelled = cluster.submit(run=10), cluster.submit()
    worker.disconnect()
    cancelled.cancel()
    leases = leases_on(cluster, worker)
    hello = Hello(worker.profile, unknown=leases)

    actions = cluster.scheduler.handle([events.Reported(hello.profile.identity, [hello])], 0)

    orders = [order for _, order in actions.orders]
    assert tuple(order.terms.lease for order in orders[:2]) == leases
    assert orders[2:] == [Stop(leases[1], ((1, 1),))]
    assert (actions.changes.history.attempts, kept.state) == ([], "running")


def test_a_new_process_under_a_known_identity_is_stored(cluster):
    worker = cluster.join("a")

    say(cluster, worker, Hello(replace(worker.profile, pid=7, version="9.9")))
    cluster.restart_server(reconnect=False)

    profile = cluster.queries.workers_by_name["a"].profile
    assert (profile.pid, profile.version) == (7, "9.9")


def test_a_worker_that_was_told_to_restart_has_a_minute_and_is_trusted_meanwhile(cluster):
    worker = cluster.join("a", cpus=2)
    job, booking = cluster.submit(time=500), cluster.book(start=1000, end=2000)
    cluster.join("b")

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
