"""A retry or requeue that revives many jobs goes in slices, between which anything may happen."""

import asyncio
import random
from contextlib import closing, suppress
from functools import partial

import pytest

from headway.core import events
from headway.core.reasons.refusals import RefusalError
from headway.model.errors import HeadwayError
from headway.model.jobs import Condition
from headway.server.services import reviving
from tests.cluster import Cluster

CONDITIONS = ["after", "after", "after", "after_any", "after_each", "after_failure", "after_start"]


class Driver:
    """As much of a driver as reviving uses. `between` is called after each slice."""

    def __init__(self, cluster, between=lambda: None):
        self.cluster, self.reader, self.between = cluster, cluster.reader, between

    @property
    def queries(self):
        return self.cluster.queries

    def tell(self, news):
        self.cluster.post([news])
        self.cluster.run_for(0)

    async def until(self, condition, timeout):
        self.cluster.run_for(0)

    async def ask(self, request):
        accepted = self.cluster.ask(request)
        if isinstance(request, events.PrepareRevival):
            self.between()
        return accepted


def in_slices(cluster, request, between=lambda: None):
    return asyncio.run(reviving.Reviving(Driver(cluster, between)).ask(request))


def retry(cluster, job, between=lambda: None, cancelled=True):
    return in_slices(cluster, events.Retry(job.id, cancelled=cancelled), between)


def states(jobs):
    return {job.state for job in jobs}


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(reviving, "SLICE_JOBS", 2)


def cancelled_root(cluster, is_chain=False):
    jobs = [cluster.submit(run=1)]
    for _ in range(10):
        jobs.append(cluster.submit(run=1, after=[jobs[-1 if is_chain else 0]]))
    jobs[0].cancel()
    return jobs[0], jobs[1:]


@pytest.mark.parametrize("is_chain", [False, True])
def test_no_turn_stores_more_than_a_slice(cluster, is_chain):
    root, jobs = cancelled_root(cluster, is_chain)
    stored, on_commit = [], cluster.on_commit
    cluster.on_commit = lambda changes: stored.append(len(changes.jobs))

    assert retry(cluster, root).tasks == 1

    assert stored == [2, 2, 2, 2, 2, 1]
    cluster.on_commit = on_commit
    cluster.add_worker()
    cluster.run_for(20)
    assert states([root, *jobs]) == {"succeeded"}


def waiting_for_a_cancelled_task(cluster, kind, **terms):
    """The root has another task, which waits for a worker."""
    root = cluster.submit(tasks=2, **terms)
    awaited = [(root, 1, Condition.SUCCESS)] if kind == "after_tasks" else [root]
    jobs = [cluster.submit(**{kind: awaited}) for _ in range(6)]
    cluster.ask(events.Cancel(root.id, 1))
    assert states(jobs) == {"skipped"}
    return root, jobs


@pytest.mark.parametrize("kind", ["after_tasks", "after_each"])
@pytest.mark.parametrize("index", [None, 1])
@pytest.mark.parametrize("make", [partial(events.Retry, cancelled=True), events.Requeue])
def test_jobs_that_wait_for_single_tasks_are_revived_in_slices_too(cluster, kind, index, make):
    root, jobs = waiting_for_a_cancelled_task(cluster, kind)
    stored = []
    cluster.on_commit = lambda changes: stored.append(len(changes.jobs))

    in_slices(cluster, make(root.id, index))

    assert (stored, states(jobs)) == ([2, 2, 2, 1], {"waiting"})


@pytest.mark.parametrize("kind", ["after_tasks", "after_each"])
@pytest.mark.parametrize("crashes", [False, True])
def test_one_of_a_job_that_has_not_ended_is_undone_too(cluster, kind, crashes):
    root, jobs = waiting_for_a_cancelled_task(cluster, kind)

    def give_up():
        assert states(jobs) == {"waiting", "skipped"}
        if crashes:
            cluster.restart_server()
        raise HeadwayError("Given up.")

    with pytest.raises(HeadwayError, match="Given up"):
        in_slices(cluster, events.Requeue(root.id), give_up)

    assert states(jobs) == {"skipped"}


def test_a_requeue_that_is_refused_revives_nothing(cluster):
    root, _ = waiting_for_a_cancelled_task(cluster, "after_tasks", no_rerun=True)
    notes = len(cluster.notes)

    with pytest.raises(RefusalError):
        in_slices(cluster, events.Requeue(root.id))

    assert len(cluster.notes) == notes


def test_one_that_is_refused_revives_nothing(cluster):
    root, jobs = cancelled_root(cluster)
    notes = len(cluster.notes)

    with pytest.raises(RefusalError):
        retry(cluster, root, cancelled=False)

    assert (states(jobs), len(cluster.notes)) == ({"skipped"}, notes)


@pytest.mark.parametrize("crashes", [False, True])
def test_one_that_is_given_up_half_way_is_undone(cluster, crashes):
    root, jobs = cancelled_root(cluster)

    def give_up():
        assert states(jobs) == {"waiting", "skipped"}
        if crashes:
            cluster.restart_server()
        raise HeadwayError("Given up.")

    with pytest.raises(HeadwayError, match="Given up"):
        retry(cluster, root, give_up)

    assert (root.state, states(jobs)) == ("cancelled", {"skipped"})
    assert cluster.submit(after=[root]).state == "skipped"


def test_one_is_finished_by_a_scheduler_that_is_rebuilt_half_way(cluster):
    root, jobs = cancelled_root(cluster, is_chain=True)
    faults = [cluster.restart_server]

    retry(cluster, root, lambda: faults and faults.pop()())

    assert states([root, *jobs]) == {"waiting"}


def test_jobs_that_are_submitted_meanwhile_are_revived_too(cluster):
    root, jobs = cancelled_root(cluster, is_chain=True)
    awaited, new = [root, jobs[2], jobs[-1]], []

    retry(cluster, root, lambda: awaited and new.append(cluster.submit(after=[awaited.pop()])))

    assert (len(new), states([*jobs, *new])) == (3, {"waiting"})


def test_a_job_that_is_cancelled_meanwhile_stays_so(cluster):
    root, jobs = cancelled_root(cluster)

    retry(cluster, root, lambda: (jobs[0].cancel(), jobs[-1].cancel()))

    assert (states([jobs[0], jobs[-1]]), states(jobs[1:-1])) == ({"cancelled"}, {"waiting"})


def stages_after_random_revivals(seed, ask):
    chance, cluster = random.Random(seed), Cluster()
    with closing(cluster.database):
        roots = [cluster.submit(tasks=2) for _ in range(2)]
        roots.append(cluster.submit(tasks=2, after=roots[:1]))
        jobs = [*roots]

        def awaited(kind):
            job = chance.choice(roots * 3 + jobs)
            if kind == "after_tasks":
                return (
                    job,
                    chance.randint(1, 2),
                    chance.choice([Condition.SUCCESS, Condition.FAILURE]),
                )
            return job

        for _ in range(20):
            kinds = chance.sample([*CONDITIONS, "after_tasks"], chance.randint(1, 2))
            jobs.append(cluster.submit(tasks=2, **{x: [awaited(x)] for x in kinds}))
        stages = []
        for _ in range(12):
            root, index = chance.choice(roots), chance.choice([None, None, 1, 2])
            if chance.random() < 0.5 and not root.stored.finished:
                cluster.ask(events.Cancel(root.id, index))
            else:
                requests = [
                    events.Retry(root.id, index, cancelled=True),
                    events.Requeue(root.id, index),
                ]
                with suppress(RefusalError):
                    ask(cluster, chance.choice(requests))
            stages.append([bytes(job.stored.tasks.stages) for job in jobs])
        return stages


@pytest.mark.parametrize("seed", range(12))
def test_the_outcome_is_that_of_one_turn(seed):
    at_once = stages_after_random_revivals(seed, Cluster.ask)

    assert stages_after_random_revivals(seed, in_slices) == at_once


def test_a_job_that_is_skipped_as_soon_as_it_is_retried_leaves_none_waiting(cluster):
    first = cluster.submit()
    root = cluster.submit(after=[first])
    jobs = [cluster.submit(after=[root]) for _ in range(10)]
    root.cancel()
    first.cancel()

    retry(cluster, root)

    assert states([root, *jobs]) == {"skipped"}
