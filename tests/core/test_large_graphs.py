"""The work of following dependencies grows no faster than the graph. It is counted in calls."""

import cProfile
import pstats

import pytest

from headway.core import events
from headway.core.scheduler import Scheduler
from headway.model.jobs import Condition, JobSpec, State, TaskDependency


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
    assert last.state is expected
    assert last.finished or last.ready
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    "graph",
    [fan_in, paired_fan_in, fan_out, chain, one_job_after_each_task, one_job_after_many_tasks],
)
def test_ten_times_the_graph_takes_ten_times_the_calls(graph):
    assert calls_to_follow(graph, 1200) < 11 * calls_to_follow(graph, 120)
