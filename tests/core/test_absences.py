"""What is remembered of a worker that has gone."""

import pytest

from headway.core import events
from headway.core.reasons import refusals
from headway.model.workers import WorkerState
from tests.batch import Sites
from tests.cluster import refusal


def state(cluster, name="a"):
    return cluster.queries.workers_by_name[name].state


def lose(cluster, worker):
    worker.kill()
    cluster.run_for(20)


def stop(cluster, worker):
    cluster.ask(events.StopWorker(worker.profile.name))
    lose(cluster, worker)


@pytest.mark.parametrize("booked", [False, True])
@pytest.mark.parametrize("restarts_server", [False, True])
@pytest.mark.parametrize("go", [lose, stop, lambda _, worker: worker.kill()])
def test_a_worker_that_starts_again_stays_drained_until_resumed(
    cluster, go, restarts_server, booked
):
    old = cluster.join("a")
    booking = cluster.book(start=1000, end=2000) if booked else None
    cluster.ask(events.DrainWorker("a"))
    job = cluster.submit(run=1, time=5)
    go(cluster, old)
    if restarts_server:
        cluster.restart_server()

    new = cluster.join("a", succeeds=old.profile.identity)
    cluster.restart_server()
    cluster.run_for(10)
    assert (state(cluster), job.runs) == ("draining", {})
    assert booking is None or booking.promise == "planned"

    cluster.ask(events.ResumeWorker("a"))
    cluster.run_for(2)
    lose(cluster, new)
    cluster.join("a")
    assert (state(cluster), job.state) == ("ready", "succeeded")


@pytest.mark.parametrize("booked", [False, True])
@pytest.mark.parametrize("resumed", [False, True])
def test_a_drain_outlasts_a_cut_unless_it_is_undone_meanwhile(cluster, booked, resumed):
    worker = cluster.join("a")
    if booked:
        cluster.book(start=1000, end=2000)
    cluster.ask(events.DrainWorker("a"))
    worker.disconnect()
    cluster.run_for(150)
    if resumed:
        cluster.ask(events.ResumeWorker("a"))

    worker.connect()
    cluster.run_for(1)

    assert state(cluster) == ("ready" if resumed else "draining")


def test_the_local_worker_stays_drained_through_a_stop_of_the_server(cluster):
    local = cluster.add_worker(name="a")
    cluster.ask(events.DrainWorker("a"))
    cluster.ask(events.Shutdown())
    lose(cluster, local)

    cluster.restart_server()
    cluster.add_worker(name="a")

    assert state(cluster) == "draining"


def test_one_resume_starts_and_undrains_the_local_worker(cluster):
    local = cluster.add_worker(name="a")
    cluster.ask(events.DrainWorker("a"))
    stop(cluster, local)

    cluster.ask(events.ResumeWorker("a"))
    assert cluster.queries.wants_local_worker
    cluster.add_worker(name="a")

    assert state(cluster) == "ready"


def test_a_stop_of_the_cluster_leaves_only_the_drains_that_were_asked_for(cluster):
    workers = [cluster.join("a"), cluster.join("b")]
    cluster.ask(events.DrainWorker("a"))
    cluster.ask(events.StopCluster())
    for worker in workers:
        worker.kill()
    cluster.post([events.ClusterStopped()])

    cluster.join("a")
    cluster.join("b")

    assert (state(cluster, "a"), state(cluster, "b")) == ("draining", "ready")


def test_nothing_is_kept_of_a_stopped_worker_once_it_is_resumed(cluster):
    worker = cluster.join("a")
    cluster.ask(events.DrainWorker("a"))
    stop(cluster, worker)

    cluster.ask(events.ResumeWorker("a"))

    assert cluster.reader.snapshot().workers == []
    assert refusal(cluster.ask, events.ResumeWorker("a")) == refusals.NoSuchWorker("a")


def lost(cluster):
    return {each.profile.name: each.lost_since for each in cluster.queries.lost_workers()}


@pytest.mark.parametrize("booked", [False, True])
@pytest.mark.parametrize("end", ["returns", "starts again", "is removed"])
def test_a_lost_worker_is_listed_until_it_returns_or_is_removed(cluster, booked, end):
    worker = cluster.join("a")
    if booked:
        cluster.book(start=1000, end=2000)
    cluster.run_until(5)
    worker.disconnect()
    cluster.run_for(20)
    cluster.restart_server(reconnect=False)
    cluster.run_for(100)
    assert (lost(cluster), cluster.queries.roster_version.version) == ({"a": 5}, 2)

    if end == "returns":
        worker.connect()
    elif end == "starts again":
        cluster.join("a")
    else:
        cluster.ask(events.RemoveWorker("a"))
    cluster.run_for(1)
    cluster.restart_server(reconnect=False)

    assert (lost(cluster), cluster.queries.roster_version.version) == ({}, 3)


def test_a_worker_that_was_told_to_go_is_not_lost(cluster):
    stopped, dead = cluster.join("a"), cluster.join("b")
    stop(cluster, stopped)
    lose(cluster, dead)
    assert list(lost(cluster)) == ["b"]

    cluster.ask(events.StopCluster())
    cluster.post([events.ClusterStopped()])
    cluster.run_for(0)

    assert cluster.reader.snapshot().workers == []


def test_only_a_worker_that_has_gone_can_be_removed(cluster):
    remove = events.RemoveWorker("a")
    assert refusal(cluster.ask, remove) == refusals.NoSuchWorker("a")
    worker = cluster.join("a")
    assert refusal(cluster.ask, remove) == refusals.WorkerNotLost("a", WorkerState.READY)
    worker.kill()
    assert refusal(cluster.ask, remove) == refusals.WorkerNotLost("a", WorkerState.AWAY)
    cluster.run_for(20)
    assert refusal(cluster.ask, events.StopWorker("a")) == refusals.WorkerUnreachable("a")


@pytest.mark.parametrize("removed", [False, True])
def test_a_lost_worker_can_be_drained_and_its_removal_forgets_that(cluster, removed):
    lose(cluster, cluster.join("a"))
    cluster.ask(events.DrainWorker("a"))
    if removed:
        cluster.ask(events.RemoveWorker("a"))

    cluster.join("a")

    assert state(cluster) == ("ready" if removed else "draining")


@pytest.mark.parametrize("site_is_slow", [False, True])
def test_nothing_is_kept_of_a_pilot_that_has_ended(cluster, site_is_slow):
    sites = Sites(cluster)
    sites.apply(max_pilots=1)
    job = cluster.submit()
    sites.run_for(40)
    (pilot,) = sites.live
    cluster.ask(events.DrainWorker(pilot.name))
    if site_is_slow:
        cluster.workers[0].disconnect()
        cluster.run_for(20)
        assert list(lost(cluster)) == [pilot.name]

    sites.lose(pilot)
    job.cancel()
    sites.run_for(100)

    assert (lost(cluster), cluster.reader.snapshot().workers) == ({}, [])
