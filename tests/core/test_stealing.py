"""Stealing between lanes. In `stuck`, a task turns out long, with short ones queued behind it."""

import random

import pytest

from headway.core import events
from headway.core.reasons import story
from headway.model.messages import Returned
from tests.cluster import MB

LONG = 4.0


def stuck(cluster, **terms):
    """It returns with a queue on `a`, and with no other worker there to take it."""
    terms = {"tasks": 12, "run": lambda index, _: LONG if index == 3 else 0.05} | terms
    job = cluster.submit(**terms)
    cluster.run_for(0.5)
    assert job.counts == {"succeeded": 2, "running": 1, "waiting": 9}
    return job


def stolen(job):
    return [attempt for attempt in job.attempts if isinstance(job.placement(attempt), story.Stolen)]


def steal_requests(cluster):
    return cluster.parts.steals.requests


@pytest.mark.parametrize("stealing", [True, False])
def test_a_worker_that_has_just_joined_takes_what_is_stuck(cluster, stealing):
    cluster.use(stealing=stealing)
    cluster.join("a")
    job = stuck(cluster)

    cluster.join("b")
    cluster.run_for(1)

    assert job.counts["succeeded"] == (11 if stealing else 2)


def test_the_story_records_each_move(cluster):
    cluster.join("a")
    job = stuck(cluster)

    cluster.join("b")
    cluster.run_for(10)

    from_a = story.Stolen(steals=(("b", "a"),))
    assert {(x.worker, job.placement(x)) for x in stolen(job)} == {("b", from_a)}
    assert {event.thief for event in job.events(story.TasksStolen)} == {"b"}
    assert cluster.counts["steal"] == len(stolen(job))
    assert set(job.runs.values()) == {1}


def test_one_worker_does_not_hoard_short_tasks(cluster):
    cluster.join("a")
    job = cluster.submit(tasks=100, run=0.01)
    cluster.run_for(0.05)

    for name in "bcd":
        cluster.join(name)
    cluster.run_for(2)

    assert job.ended < 0.4


def test_on_limits_the_thieves_and_a_restricted_task_is_still_stolen(cluster):
    cluster.join("a")
    job = stuck(cluster, on=("a", "c"))

    cluster.join("b"), cluster.join("c")
    cluster.run_for(10)

    assert {attempt.worker for attempt in stolen(job)} == {"c"}


def test_prefer_does_not_limit_them(cluster):
    cluster.join("a")
    job = stuck(cluster, prefer=("a",))

    cluster.join("b")
    cluster.run_for(10)

    assert stolen(job)


def test_a_draining_worker_steals_nothing(cluster):
    cluster.join("a"), cluster.join("b")
    cluster.ask(events.DrainWorker("b"))

    job = stuck(cluster)
    cluster.run_for(10)

    assert ({attempt.worker for attempt in job.attempts}, stolen(job)) == ({"a"}, [])


def test_a_task_stays_if_it_would_not_end_clearly_sooner(cluster):
    cluster.join("a")
    job = cluster.submit(tasks=4, run=0.01)
    cluster.run_for(0.015)

    cluster.join("b")
    cluster.run_for(1)

    assert {attempt.worker for attempt in job.attempts} == {"a"}


def test_a_task_stays_if_its_transfer_takes_a_hundred_times_its_run(cluster):
    cluster.join("a", no_shared_fs=True).has(data=30)
    job = stuck(cluster, inputs={"data": 30}, run=lambda index, _: LONG if index == 3 else 0.002)

    b = cluster.join("b", no_shared_fs=True)
    cluster.run_for(10)

    assert (stolen(job), b.fetched) == ([], 0)


def test_cheap_tasks_go_first(cluster):
    cluster.bandwidth = 100 * MB
    sizes = {f"f{index}": 0.001 if index in (5, 6) else 8 for index in range(1, 9)}
    cluster.join("a", no_shared_fs=True).has(**sizes)
    job = cluster.submit(tasks=8, run=0.05, inputs=lambda x: {f"f{x}": sizes[f"f{x}"]})
    cluster.run_for(0.06)

    cluster.join("b", no_shared_fs=True)
    cluster.run_for(10)

    assert {5, 6} <= {attempt.index for attempt in stolen(job)}


@pytest.mark.parametrize("seed", range(30))
def test_answers_that_are_late_repeated_or_reordered_run_each_task_once(cluster, seed):
    chance = random.Random(seed)
    cluster.join("a", cpus=2)
    job = cluster.submit(tasks=60, run=lambda index, _: 3 if index % 20 == 5 else 0.03)
    cluster.run_for(0.3)

    cluster.delays = lambda: chance.choice([[0.0]] * 5 + [[0.0, 0.4], [0.05], [0.2], [0.02, 3.0]])
    cluster.join("b"), cluster.join("c")
    cluster.run_for(8)
    cluster.delays = lambda: [0.0]
    cluster.run_for(100)

    assert (job.state, job.runs) == ("succeeded", dict.fromkeys(range(1, 61), 1))


def test_a_request_without_an_answer_times_out_and_a_late_answer_strands_nothing(cluster):
    a = cluster.join("a")
    job = stuck(cluster)
    a.frozen = True

    cluster.join("b")
    (first,) = steal_requests(cluster)
    cluster.run_for(2.5)
    assert first not in steal_requests(cluster)
    a.frozen = False
    cluster.run_for(10)

    assert (job.state, set(job.runs.values()), steal_requests(cluster)) == ("succeeded", {1}, {})


def test_an_answer_about_a_task_that_has_moved_on_is_ignored(cluster):
    a = cluster.join("a")
    job = stuck(cluster)
    (lane,) = cluster.parts.calendar.leases
    cluster.join("b")

    stale = Returned(lane, tuple((index, 1) for index in range(3, 13)), steal=1)
    cluster.post([events.Reported(a.profile.identity, [stale])])
    cluster.run_for(10)

    assert (job.state, set(job.runs.values())) == ("succeeded", {1})


def test_nothing_is_given_to_the_old_record_of_a_thief_that_restarts(cluster):
    a = cluster.join("a")
    job = stuck(cluster)
    a.frozen = True
    old = cluster.join("b")

    old.kill()
    new = cluster.join("b", succeeds=old.profile.identity)
    a.frozen = False
    cluster.run_for(1)

    assert (job.counts["succeeded"], len(new.history)) == (11, 9)


def test_a_task_that_is_cancelled_in_mid_steal_leaves_no_backlog(cluster):
    a = cluster.join("a")
    job = stuck(cluster)
    a.frozen = True
    cluster.join("b")

    job.cancel(12)
    a.frozen = False
    cluster.run_for(1)

    assert (job.counts, steal_requests(cluster)) == (
        {"succeeded": 10, "running": 1, "cancelled": 1},
        {},
    )
