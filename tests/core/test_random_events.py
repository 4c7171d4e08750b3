"""Seeded runs of random requests and faults. The cluster checks every invariant at every step.

`make faults SEEDS=17` replays one.
"""

import os

import pytest

from headway.core.queries import Stage
from headway.core.reasons import story
from tests.cluster import Cluster
from tests.scenario import Scenario

FIRST, _, LAST = os.environ.get("SEEDS", "1-60").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_all_work_ends_with_one_result_whatever_happens(cluster, seed):
    scenario = Scenario(cluster, seed, files=seed % 7 < 3)
    if seed % 2:
        scenario.unreliable_network()

    faults = [scenario.server_fault, scenario.store_fault, scenario.worker_fault]
    faults += [scenario.visitor, scenario.administer] * (seed % 4 < 2)
    faults += [scenario.use_gpus_by_hand] * (seed % 5 < 2)
    faults += [scenario.overdraw_gpus] * (seed % 6 == 1)
    faults += [scenario.find_gpus] * (seed % 4 == 3)
    faults += [scenario.cut] * (seed % 11 < 4)
    faults += [scenario.crash, scenario.restart_worker, scenario.deputy_fault] * (seed % 5 > 0)
    faults += [scenario.change_bandwidth] * scenario.files
    scenario.play([scenario.submit, scenario.request] * 3 + faults + scenario.promises * (seed % 3))
    scenario.calm_down()

    for job in scenario.jobs:
        attempts = job.attempts
        assert all(attempt.outcome for attempt in attempts)
        good = [a.index for a in attempts if not (a.outcome.failure or a.outcome.interrupted)]
        if job.events(story.RequeueRequested):
            assert set(good) >= set(job.stored.tasks.find([Stage.SUCCEEDED]))
        else:
            assert len(good) == len(set(good)) == job.counts.get("succeeded", 0)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_server_crashes_and_failed_commits_alone_repeat_nothing(cluster, seed):
    scenario = Scenario(cluster, seed, fallible=False, modes=["auto", "pause"], files=seed % 3 == 0)
    cluster.delays = lambda: [0.01]

    scenario.play([scenario.submit] * 2 + [scenario.server_fault, scenario.store_fault])
    scenario.calm_down()

    for job in scenario.jobs:
        assert job.state == "succeeded"
        assert job.runs == dict.fromkeys(job.stored.tasks.indexes, job.stored.spec.nodes)


@pytest.mark.parametrize("seed", SEEDS[1::14])
def test_workers_that_are_killed_and_come_back_in_time_repeat_nothing(cluster, seed):
    scenario = Scenario(cluster, seed, fallible=False, modes=["auto", "pause"], files=seed % 3 == 0)
    cluster.delays = lambda: [0.01]

    faults = [scenario.crash_briefly, scenario.restart_worker, scenario.server_fault]
    scenario.play([scenario.submit] * 3 + faults)
    scenario.calm_down()

    for job in scenario.jobs:
        assert job.state == "succeeded"
        assert job.runs == dict.fromkeys(job.stored.tasks.indexes, job.stored.spec.nodes)


@pytest.mark.parametrize("seed", SEEDS[2::24])
def test_a_deputy_without_a_worker_ends_a_task_before_it_starts_elsewhere(cluster, seed):
    scenario = Scenario(cluster, seed, fallible=False, files=seed % 3 == 0)
    scenario.add_worker("d")
    cluster.delays = lambda: [0.01]

    scenario.play([scenario.submit] * 3 + [scenario.request, scenario.crash_for_long])
    scenario.calm_down()


# In 712 and 772, a refusal undoes the replanning of a deadline that has several rows.
@pytest.mark.parametrize("seed", sorted({*SEEDS[::2], 712, 772}))
def test_no_accepted_promise_is_late_and_no_refusal_leaves_a_trace(cluster, seed):
    scenario = Scenario(
        cluster, seed, fallible=False, files=seed % 3 == 0, plain=seed in (712, 772)
    )
    cluster.upload_seconds = 0  # No plan counts the time that outputs take.
    scenario.bookings.append(cluster.book(cpus=2, gpus=1, start=50, end=80))

    scenario.play(
        [scenario.submit, scenario.request, cluster.restart_server, *scenario.promises * 2]
    )
    scenario.calm_down()

    for job in scenario.jobs:
        assert job.promise in (None, "met"), job.story
    for booking in scenario.bookings:
        assert booking.promise == ("met" if booking.state == "ended" else None)
    scenario.check_bookings_had_their_room()


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_deadlines_in_bookings_are_kept_through_all_that_changes_those(cluster, seed):
    scenario = Scenario(cluster, seed, fallible=False)
    changes = [scenario.book, scenario.change_booking, scenario.promise, cluster.restart_server]

    scenario.play([scenario.work_in_booking] * 5 + [scenario.submit, scenario.request, *changes])
    scenario.calm_down()

    for job in scenario.jobs:
        assert job.promise in (None, "met"), job.story
        assert story.DeadlineChanged("at_risk") not in job.story
    scenario.check_bookings_had_their_room()


def test_the_same_events_give_the_same_history():
    def history():
        scenario = Scenario(Cluster(), seed=1, files=True)
        scenario.unreliable_network()
        scenario.play(
            [scenario.submit, scenario.request, scenario.worker_fault, *scenario.promises]
        )
        attempts = [job.attempts for job in scenario.jobs]
        scenario.cluster.database.close()
        return attempts

    first = history()

    assert any(first)
    assert first == history()
