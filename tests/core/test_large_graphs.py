"""The work of following dependencies grows no faster than the graph. It is counted in calls."""

import cProfile
import pstats

import pytest

from headway.core import events
from headway.core.scheduler import Scheduler
from headway.core.state.jobs import Jobs
from headway.core.state.prerequisites import Prerequisites
from headway.model.jobs import Amendment, Condition, JobSpec, State, TaskDependency


def spec(**terms):
    return JobSpec(user="u", name="job", **terms)


def ids(size):
    return tuple(range(1, size + 1))


def cancel_each(size):
    return [events.Cancel(id) for id in ids(size)]


def fan_in(size):
    return [*[spec()] * size, spec(after_any=ids(size))], cancel_each(size), State.WAITING


def paired_fan_in(size):
    return [*[spec()] * size, spec(after_each=ids(size))], cancel_each(size), State.SKIPPED


def fan_out(size):
    return [spec(), *[spec(after=(1,))] * size], [events.Cancel(1)], State.SKIPPED


def chain(size):
    return [spec(), *(spec(after=(id,)) for id in ids(size))], [events.Cancel(1)], State.SKIPPED


def one_job_after_each_task(size):
    waiting = (spec(after_tasks=(TaskDependency(1, x, Condition.SUCCESS),)) for x in ids(size))
    cancels = [events.Cancel(1, index) for index in ids(size)]
    return [spec(indexes=f"1-{size}"), *waiting], cancels, State.SKIPPED


def one_job_after_many_tasks(size):
    tasks = tuple(TaskDependency(1, index, Condition.END) for index in ids(size))
    cancels = [events.Cancel(1, index) for index in ids(size)]
    return [spec(indexes=f"1-{size}"), spec(after_tasks=tasks)], cancels, State.WAITING


def calls_to_follow(graph, size):
    specs, changes, expected = graph(size)
    scheduler = Scheduler(events.Snapshot(), 0.0)
    scheduler.handle(map(events.Submit, specs), 0.0)
    last = scheduler.queries.jobs[len(specs)]
    assert not last.ready
    with cProfile.Profile() as profile:
        scheduler.handle(changes, 1.0)
        while scheduler.next_wake() <= 1.0:
            scheduler.handle([], 1.0)
    assert last.state is expected
    assert last.finished or last.ready
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    "graph",
    [fan_in, paired_fan_in, fan_out, chain, one_job_after_each_task, one_job_after_many_tasks],
)
def test_ten_times_the_graph_takes_ten_times_the_calls(graph):
    assert calls_to_follow(graph, 1200) < 11 * calls_to_follow(graph, 120)


def test_jobs_that_wait_for_all_tasks_to_start_are_not_told_of_each(cluster, monkeypatch):
    cluster.add_worker(cpus=1)
    array = cluster.submit(tasks=30, run=10)
    waiting = [cluster.submit(after_start=[array], run=1) for _ in range(10)]
    told, on = [], Prerequisites.on
    monkeypatch.setattr(Prerequisites, "on", lambda *x: told.append(x) or on(*x))

    cluster.run_for(400)

    assert {job.state for job in waiting} == {"succeeded"}
    assert len(told) <= 3 * len(waiting)


def test_a_job_hears_of_the_second_start_of_a_task_that_went_back_to_the_queue(cluster):
    cluster.add_worker(cpus=2)
    first = cluster.submit(cpus=2, run=100, preempt="restart")
    cluster.submit(after_start=[first], after=[cluster.submit(held=True)])
    cluster.run_for(1)
    cluster.book(cpus=2, start=cluster.now + 5, duration=10)
    cluster.run_for(10)
    assert first.state == "waiting"
    cluster.add_worker(cpus=1)
    second = cluster.submit(after_start=[first])
    assert second.state == "waiting"

    cluster.run_for(10)

    assert (first.state, second.state) == ("running", "running")


@pytest.mark.parametrize("condition", ["after", "after_each"])
@pytest.mark.parametrize("order", [list, reversed])
def test_retrying_one_by_one_loads_the_job_after_them_all_once(
    cluster, monkeypatch, condition, order
):
    jobs = [cluster.submit() for _ in range(30)]
    last = cluster.submit(**{condition: jobs})
    report = cluster.submit(after=[last])
    for job in jobs:
        job.cancel()
    loaded, load = [], Jobs.load
    monkeypatch.setattr(Jobs, "load", lambda self, x: (loaded.extend(x), load(self, x)))

    for job in order(jobs):
        assert last.state == report.state == "skipped"
        job.retry(cancelled=True)

    assert last.state == report.state == "waiting"
    assert len(loaded) <= 2 * len(jobs) + 2


def test_retries_in_one_turn_revive_the_job_after_them(cluster):
    jobs = [cluster.submit() for _ in range(3)]
    last = cluster.submit(after=jobs)
    for job in jobs:
        job.cancel()

    for job in jobs:
        cluster.loop.ask(events.Retry(job.id, None, Amendment(), True), lambda _: None)
    cluster.settle()

    assert last.state == "waiting"


def test_a_retry_costs_the_same_however_many_jobs_have_its_name():
    def calls(size):
        scheduler = Scheduler(events.Snapshot(), 0.0)
        scheduler.handle([events.Submit(spec())] * size, 0.0)
        changes = [events.Cancel(1), events.Retry(1, None, Amendment(), True)]
        with cProfile.Profile() as profile:
            scheduler.handle(changes, 1.0)
        return pstats.Stats(profile).total_calls

    assert calls(1000) < 2 * calls(100)
