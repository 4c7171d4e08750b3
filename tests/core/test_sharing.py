"""Several users: their shares, the limits on their bookings, and whose account runs what."""

from collections import Counter

import pytest

from headway.core import events
from headway.core.reasons import fit, refusals
from headway.model.users import Account, Allowance
from tests.batch import Sites
from tests.cluster import refusal

HOUR = 3600
FOLDER = b"/home/alice"
ALICE = {"user": "alice", "account": Account("alice", guest=True), "folders": (FOLDER,)}


def cpu_seconds(cluster, start, end):
    used = Counter()
    for run in (run for worker in cluster.workers for run in worker.history):
        used[cluster.specs[run.job].user] += max(min(run.end, end) - max(run.start, start), 0)
    return used


@pytest.mark.parametrize("cpus", [1, 2, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"run": 10}, {"run": 10}),
        ({"run": 2, "time": 3}, {"run": 30}),
        ({"run": 30}, {"run": 2, "time": 3, "priority": 9}),
        ({"run": 0.5}, {"run": 10}),
        ({"run": 2, "time": 3, "max_parallel": 8}, {"run": 10, "max_parallel": 8}),
    ],
)
def test_two_floods_each_get_about_half_whatever_their_limits(cluster, cpus, first, second):
    cluster.add_worker(cpus=cpus)
    cluster.submit(user="u", tasks=5000, **first)
    cluster.submit(user="v", tasks=5000, at=20, **second)

    cluster.run_until(500)

    used = cpu_seconds(cluster, 60, 460)
    assert used.total() > 0.95 * 400 * cpus
    assert 0.38 < used["u"] / used.total() < 0.62


def test_floods_of_single_jobs_share_gpus_too(cluster):
    cluster.add_worker(cpus=16, gpus=4)
    for user, time in (("u", 20), ("v", None)):
        for _ in range(60):
            cluster.submit(user=user, gpus=1, run=10, time=time)

    cluster.run_until(150)

    assert cpu_seconds(cluster, 10, 140) == pytest.approx({"u": 260, "v": 260}, rel=0.1)


@pytest.mark.parametrize("run", [0.05, 10])
@pytest.mark.parametrize("time", [None, 20])
def test_a_third_users_job_takes_the_next_free_slot(cluster, run, time):
    cluster.add_worker(cpus=2)
    cluster.submit(user="w", run=20)
    for user in "uv":
        cluster.submit(user=user, tasks=5000, run=run, time=time)

    job = cluster.submit(user="w", at=45.01, run=1)
    cluster.run_for(20)

    assert job.started <= 45.01 + run


def test_a_booking_must_end_within_the_users_horizon(cluster):
    cluster.add_worker()
    allowance = Allowance(ahead=24 * HOUR)
    too_far = refusals.TooFarAhead("u", most_seconds=24 * HOUR, until=24 * HOUR)

    assert refusal(cluster.book, start=23 * HOUR, duration=HOUR + 1, allowance=allowance) == too_far
    booking = cluster.book(start=23 * HOUR, duration=HOUR, allowance=allowance)
    assert refusal(booking.extend, 60, allowance=allowance) == too_far
    assert refusal(cluster.book, duration=24 * HOUR, allowance=allowance) == too_far

    cluster.run_until(60)
    booking.extend(60, allowance=allowance)


def test_what_is_left_of_a_users_bookings_is_limited_in_all(cluster):
    for _ in range(2):
        cluster.add_worker(cpus=4, gpus=4)
    mine = {"allowance": Allowance(gpu_time=10 * HOUR), "start": 0}
    cluster.book(gpus=2, nodes=2, duration=2 * HOUR, **mine)

    reason = refusal(cluster.book, gpus=1, duration=3 * HOUR, **mine)
    assert reason == refusals.OverAllowance(
        "u", "gpus", limit=10 * HOUR, held=8 * HOUR, more=3 * HOUR
    )
    cluster.book(gpus=1, duration=3 * HOUR, user="v", **mine)
    cluster.book(duration=100 * HOUR, **mine)

    cluster.book(at=HOUR, gpus=1, duration=6 * HOUR, **mine | {"start": HOUR})


def test_two_users_may_happen_on_one_key(cluster):
    cluster.add_worker(cpus=2)

    assert [cluster.book(user=user, start=5, end=9, key="k").id for user in "uvu"] == [1, 2, 1]


def set_shared(cluster, shared):
    accounts = frozenset(["alice"] if shared else [])
    cluster.post([events.AccountChanged("alice", accounts)])
    cluster.run_for(0)


def test_a_guests_task_starts_only_once_the_worker_has_shown_that_it_can_use_her_account(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(tasks=2, run=5, **ALICE)
    assert job.state == "waiting"

    worker.shares(FOLDER, True, ALICE["account"])
    assert len(job.attempts) == 1

    set_shared(cluster, False)  # As when her key is revoked.
    cluster.run_for(20)
    assert len(job.attempts) == 1


def test_a_shared_account_needs_no_probe_and_ends_once_any_worker_has_sudo(cluster):
    cluster.add_worker(name="plain")
    set_shared(cluster, True)
    assert cluster.submit(run=1, **ALICE).state == "running"

    cluster.join("careful", run_as_user=True).kill()
    cluster.run_for(20)
    guests, admins = cluster.submit(run=1, **ALICE), cluster.submit(run=1, folders=(FOLDER,))
    cluster.run_for(10)

    assert (guests.state, admins.state) == ("waiting", "succeeded")
    cluster.restart_server()
    assert cluster.queries.run_as_user


@pytest.mark.parametrize(
    ("terms", "user_shares", "has_sudo", "runs"),
    [
        ({}, False, False, False),
        ({}, True, False, True),
        ({}, True, True, False),
        ({"shared_account": True}, False, False, True),
        ({"shared_account": True}, False, True, False),
        ({"shared_account": True, "other_account": True}, False, True, True),
    ],
)
def test_a_pilot_runs_a_guests_task_only_if_that_was_chosen_and_exposes_no_sudo_rule(
    cluster, terms, user_shares, has_sudo, runs
):
    sites = Sites(cluster)
    sites.apply(shared_fs=False, **terms)
    set_shared(cluster, user_shares)
    portable = {"on": ("campus",), "folders": (), "portable": FOLDER, "run": 1}
    cluster.submit(**portable)  # The administrator's job brings a pilot in any case.
    sites.run_for(10)
    if has_sudo:
        cluster.join("careful", run_as_user=True)

    job = cluster.submit(**ALICE | portable)
    sites.run_for(120)

    assert job.state == ("succeeded" if runs else "waiting")
    assert len(sites.all) == 1


def test_a_worker_without_the_account_is_avoided_and_if_all_lack_it_the_job_is_refused(cluster):
    a = cluster.join("a", run_as_user=True)
    a.shares(FOLDER, False, ALICE["account"], "there is no account alice")
    reason = refusal(cluster.submit, **ALICE)
    assert reason == refusals.NoWorkerForAccount("alice", "a", "there is no account alice")

    cluster.join("b", run_as_user=True).shares(FOLDER, True, ALICE["account"])
    job = cluster.submit(tasks=2, **ALICE)

    assert [attempt.worker for attempt in job.attempts] == ["b"]
    assert job.why().exclusions.workers == {fit.AccountUnusable("there is no account alice"): ["a"]}


def test_a_worker_that_shares_no_folder_is_still_asked_about_the_account(cluster):
    bare = cluster.join("bare", run_as_user=True, no_shared_fs=True)
    job = cluster.submit(**ALICE | {"folders": (), "portable": FOLDER})
    assert job.state == "waiting"

    bare.shares(FOLDER, True, ALICE["account"])

    assert [process.spawn.terms.sandbox for process in bare.processes.values()] == [True]
