"""Seeded runs of random requests and faults. The cluster checks every invariant at every step.

`make faults SEEDS=17` replays one.
"""

import os
import random
from contextlib import suppress

import pytest

from headway import text
from headway.core.pilots.credentials import CREDENTIAL_POLICIES
from headway.core.policies import QUEUE_POLICIES
from headway.core.queries import Stage
from headway.core.reasons import story
from headway.core.reasons.refusals import RefusalError
from headway.model.errors import UnavailableError
from headway.model.users import Account
from tests.batch import Sites, limit_of, refuse_login
from tests.cluster import GB, Cluster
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


# In 501 and 657, two groups of a job could recall each other's lanes without end.
@pytest.mark.parametrize("seed", sorted({*SEEDS[::4], 501, 657}))
def test_server_crashes_and_failed_commits_alone_repeat_nothing(cluster, seed):
    scenario = Scenario(cluster, seed, fallible=False, modes=["auto", "pause"], files=seed % 3 == 0)
    cluster.delays = lambda: [0.01]

    scenario.play([scenario.submit] * 2 + [scenario.server_fault, scenario.store_fault])
    scenario.calm_down()

    for job in scenario.jobs:
        assert job.state == "succeeded"
        assert job.runs == dict.fromkeys(job.stored.tasks.indexes, job.stored.spec.nodes)


def with_quick_starts(scenario, spare):
    """Steps that make quick starts common: measurements, and plain jobs of which some are long."""
    cluster, pick = scenario.cluster, scenario.random.choice
    plain = {"gpus": 0, "gpu_memory": 0, "models": (), "nodes": 1, "resources": ()}
    fair = QUEUE_POLICIES["fair"]._replace(quick_start=10)  # Five minutes are slow to simulate.
    cluster.policies = cluster.policies._replace(queue=fair)
    cluster.restart_server()

    def measure():
        for worker in [x for x in cluster.workers if not x.is_down]:
            worker.has_spare(pick(spare))

    def submit():
        terms = {"preempt": "auto", "time": pick([None, 200]), "run": pick([2, 15, 60])}
        scenario.submit(tasks=pick([1, 1, 2]), memory=pick([0, GB]), **plain, **terms)

    def sweep():
        scenario.submit(tasks=30, run=0.4, preempt="auto", **plain)
        cluster.run_for(1.5)
        submit()

    measure()
    return [measure, submit, submit, submit, sweep]


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_with_quick_starts_all_work_ends_whatever_happens(cluster, seed):
    scenario = Scenario(cluster, seed, files=seed % 7 < 2)
    steps = with_quick_starts(scenario, spare=[0, GB, 8 * GB, 8 * GB])
    if seed % 3 == 0:
        scenario.unreliable_network()

    faults = [scenario.server_fault, scenario.store_fault, scenario.worker_fault]
    faults += [scenario.crash, scenario.deputy_fault] * (seed % 5 > 1)
    scenario.play(steps * 3 + [scenario.request] * 3 + faults + scenario.promises * (seed % 3))
    scenario.calm_down()

    assert all(attempt.outcome for job in scenario.jobs for attempt in job.attempts)


# In 1031, the sweeps of two users could recall each other's lanes without end.
@pytest.mark.parametrize("seed", sorted({*SEEDS[::10], 1031}))
def test_quick_starts_make_no_promise_late_and_repeat_nothing(cluster, seed):
    scenario = Scenario(cluster, seed, fallible=False, modes=["auto", "pause"], plain=True)
    steps = with_quick_starts(scenario, spare=[8 * GB])
    has_promises = seed % 4 == 1

    scenario.play(steps * 2 + [cluster.restart_server] + scenario.promises * has_promises)
    scenario.calm_down()

    for job in scenario.jobs:
        assert job.promise in (None, "met"), job.story
        moves = len(job.events(story.RequeuedForIdleWorker))
        assert has_promises or job.runs.total() == len(job.stored.tasks) + moves
    scenario.check_bookings_had_their_room()


def in_relays(scenario, steps):
    """Play steps while short separate jobs stand by. Returns how many steps found any that did."""
    cluster, chance, jobs = scenario.cluster, scenario.random, scenario.jobs
    pick, played = chance.choice, 0
    if cluster.policies.queue.holds > 1:
        cluster.use("fair")

    def submit_batch():
        terms = {"time": pick([None, 61]), "memory": pick([0, GB]), "cpus": pick([2, 2, 4])}
        terms |= pick([{}, {"user": "v", "account": Account("v", guest=True)}])
        for place in range(24):
            run = 5 if place > 12 and chance.random() < 0.1 else pick([0.01, 0.03, 0.06])
            code = int(scenario.fallible and chance.random() < 0.05)
            with suppress(RefusalError, UnavailableError):
                jobs.append(cluster.submit(run=run, code=code, **terms))

    def in_any_relay():
        relays = cluster.parts.leases.relays.by_worker.values()
        return {x.job for each in relays for x in (each.holders | each.standbys).values()}

    for _ in range(5):
        cluster.run_for(pick([10, 100, 200]))
        submit_batch()
        for _ in range(50):
            if not in_any_relay():
                cluster.run_for(0.02)
        for _ in range(4):
            cluster.run_for(pick([0, 0, 0.01, 0.03, 0.06]))
            members = in_any_relay()
            played += bool(members)
            chance.shuffle(jobs)  # A request or a dependency names one of the last jobs.
            jobs.sort(key=lambda job: job.id in members)
            pick(steps)()
            assert all(text.explain(job.why()).endswith(".") for job in jobs[-4:])
    scenario.calm_down()
    return played


def test_the_steps_that_are_played_in_relays_find_standbys(cluster):
    scenario = Scenario(cluster, seed=1)

    assert in_relays(scenario, [scenario.request]) >= 5


@pytest.mark.parametrize("seed", SEEDS[::7])
def test_with_relays_all_work_ends_with_one_result_whatever_happens(cluster, seed):
    scenario = Scenario(cluster, seed)
    cluster.delays = lambda: [0.01]
    if seed % 4 == 3:
        scenario.unreliable_network()
    faults = [scenario.server_fault, scenario.store_fault, scenario.worker_fault, scenario.cut]
    faults += [scenario.crash, scenario.restart_worker, scenario.deputy_fault]
    faults += [scenario.visitor, scenario.administer]

    steps = [scenario.request] * 9 + [scenario.submit, *scenario.promises]
    in_relays(scenario, steps + faults * (seed % 5 > 1))

    for job in scenario.jobs:
        assert all(attempt.outcome for attempt in job.attempts)
        good = [a for a in job.attempts if not (a.outcome.failure or a.outcome.interrupted)]
        assert job.events(story.RequeueRequested) or len(good) == job.counts.get("succeeded", 0)


@pytest.mark.parametrize("seed", SEEDS[::9])
def test_relays_make_no_promise_late_and_repeat_nothing(cluster, seed):
    scenario = Scenario(cluster, seed, fallible=False, modes=["auto", "pause"], plain=True)
    if has_promises := seed % 2 == 1:
        steps = [scenario.request, cluster.restart_server, *scenario.promises]
    else:
        cluster.delays = lambda: [0.01]
        steps = [scenario.server_fault, scenario.store_fault, scenario.crash_briefly]
        steps += [scenario.restart_worker, scenario.submit]

    in_relays(scenario, steps)

    for job in scenario.jobs:
        assert job.promise in (None, "met"), job.story
        if not has_promises:
            assert job.state == "succeeded"
            assert job.runs == dict.fromkeys(job.stored.tasks.indexes, job.stored.spec.nodes)
    scenario.check_bookings_had_their_room()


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
# In 1233, a task would be paused for one booking during the notice that another gives it.
@pytest.mark.parametrize("seed", sorted({*SEEDS[::2], 712, 772, 1233}))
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


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_all_work_is_done_and_every_pilot_leaves_whatever_happens(cluster, seed):
    sites, chance, jobs, lost = Sites(cluster), random.Random(seed), [], []
    policy = [*CREDENTIAL_POLICIES][seed % 5]

    def apply():
        names = "".join(chance.sample("abcd", chance.randint(1, 3)))
        terms = {
            "max_pilots": chance.randint(1, 4),
            "cpus": chance.randint(1, 2),
            "lifetime": 200.0,
            "login": "gate",
        }
        sites.apply(credentials=names, credential_policy=policy, idle_timeout=20.0, **terms)

    def submit():
        terms = {"time": chance.choice([None, 50]), "run": chance.choice([0.1, 5, 30])}
        jobs.append(cluster.submit(user=chance.choice("uvw"), tasks=chance.randint(1, 5), **terms))

    def lose():
        if sites.live and len(lost) < 2:  # A task that loses three workers fails.
            lost.append(chance.choice(sites.live))
            sites.lose(lost[-1])

    def step_clock():
        cluster.step_clock(chance.choice([-500, 500]))

    def restart():
        cluster.restart_server()
        cluster.settle()  # A real server takes its first turn even if no worker comes.

    def limit():
        sites.refusal = limit_of(chance.randint(0, 2), sites, shared=chance.random() < 0.5)

    def last_pilot():
        return max((pilot.id for pilot in sites.all), default=0)

    def refuse():
        for pilot in sites.live[-1:]:
            refuse_login(cluster, pilot)

    apply()
    faults = [apply, lose, restart, step_clock, limit, refuse]
    for _ in range(25):
        chance.choice([submit] * 5 + faults)()
        last_id, was_refused = last_pilot(), sites.state() == "login_refused"
        sites.run_for(chance.randint(1, 15))
        assert not was_refused or last_pilot() == last_id

    sites.refusal = limit_of(1, sites, shared=chance.random() < 0.5)
    if cluster.queries.sites["campus"].record.refusals:
        apply()
    while sites.live or any(job.ended is None for job in jobs):
        assert cluster.now < 5000
        sites.run_for(20)

    owners = {pilot.name: pilot.user for pilot in sites.all}
    assert {job.state for job in jobs} == {"succeeded"}
    for job in jobs:
        wanted = cluster.specs[job.id].user if policy == "per-user" else None
        assert {owners[attempt.worker] for attempt in job.attempts} == {wanted}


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
