"""Workers that fail every task, and tasks that kill every worker."""

import random

import pytest

from headway.core import events
from headway.core.reasons import fit, story
from headway.model.workers import WorkerState
from headway.worker.state.events import Terminated


def quarantines(job):
    return [(event.worker, event.seconds) for event in job.events(story.WorkerQuarantined)]


def states(cluster):
    return {name: worker.state for name, worker in cluster.queries.workers_by_name.items()}


@pytest.mark.parametrize("seconds", [0.01, 2, 3600])
def test_a_worker_that_fails_every_task_is_set_aside_before_it_eats_a_sweep(cluster, seconds):
    cluster.join("good")
    cluster.join("bad").broken = True

    job = cluster.submit(tasks=300, run=seconds)
    cluster.run_for(30)

    assert states(cluster) == {"good": "ready", "bad": "set_aside"}
    assert 5 <= job.counts["failed"] <= 12
    assert ("bad", 60) in quarantines(job)


def test_its_failures_spend_no_retries(cluster):
    cluster.join("good")
    cluster.join("bad").broken = True

    job = cluster.submit(tasks=30, run=2, retries=1)
    after = cluster.submit(tasks=30, run=1, after_each=[job], on=("good",))
    cluster.run_for(1000)

    assert (job.state, after.state) == ("succeeded", "succeeded")


def test_two_bad_workers_do_not_cover_for_each_other(cluster):
    for name in ("good", "fine", "bad", "worse"):
        cluster.join(name).broken = name in ("bad", "worse")

    cluster.submit(tasks=300, run=10)
    cluster.run_for(30)

    assert [name for name, x in states(cluster).items() if x == "set_aside"] == ["bad", "worse"]


def test_it_gets_another_chance_later_each_time_and_at_once_if_resumed(cluster):
    cluster.join("good")
    bad = cluster.join("bad")
    bad.broken = True
    job = cluster.submit(tasks=300, run=3600)

    cluster.run_until(1000)
    assert quarantines(job) == [("bad", 60), ("bad", 240), ("bad", 960)]
    assert job.why().exclusions.workers == {fit.TakesNoWork(WorkerState.SET_ASIDE): ["bad"]}

    bad.broken = False
    cluster.ask(events.ResumeWorker("bad"))
    cluster.run_for(1)
    assert job.counts["running"] == 2


@pytest.mark.parametrize("share", [0.3, 0.6, 1.0])
@pytest.mark.parametrize("seconds", [0.01, 2])
def test_a_job_that_fails_everywhere_sets_nobody_aside(cluster, share, seconds):
    for name in "abc":
        cluster.join(name)
    dice = random.Random(1)

    job = cluster.submit(tasks=600, run=seconds, code=lambda *_: dice.random() < share)
    cluster.run_for(1000)

    assert job.state == "failed"
    assert not quarantines(job)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_stretch_of_bad_inputs_sets_nobody_aside_and_gets_no_more_retries(cluster, retries):
    for name in "abc":
        cluster.join(name, cpus=2)

    job = cluster.submit(tasks=1500, run=0.01, retries=retries, code=lambda i, _: 700 <= i <= 720)
    cluster.run_for(30)

    assert (job.counts["failed"], max(job.runs.values())) == (21, 1 + retries)
    assert not quarantines(job)


@pytest.mark.parametrize("seconds", [0.01, 5])
def test_a_worker_that_breaks_in_the_middle_of_a_sweep_is_set_aside(cluster, seconds):
    cluster.join("good")
    worker = cluster.join("bad")
    job = cluster.submit(tasks=5000, run=seconds)
    cluster.run_for(100 * seconds)

    worker.broken = True
    cluster.run_for(20)

    assert (states(cluster)["bad"], job.counts["failed"] < 300) == ("set_aside", True)


def test_a_worker_that_is_set_aside_keeps_what_was_promised_on_it(cluster):
    cluster.join("good")
    worker = cluster.join("bad")
    due = cluster.submit(on=("bad",), time=5, run=5, not_before=20, deadline=30, user="v")
    worker.broken = True
    cluster.submit(tasks=100, run=2)
    cluster.run_until(10)
    worker.broken = False

    cluster.run_until(30)

    assert (states(cluster)["bad"], due.promise) == ("set_aside", "met")


def test_one_users_slips_on_one_worker_set_nobody_aside(cluster):
    cluster.join("a")
    cluster.join("b")
    cluster.submit(tasks=100, run=1, on=("b",))

    for _ in range(30):
        cluster.submit(run=1, code=1, on=("a",))
        cluster.run_for(2)

    assert set(states(cluster).values()) == {"ready"}


def test_a_retry_goes_to_another_worker_if_one_is_free(cluster):
    cluster.join("bad").broken = True
    cluster.join("good")

    job = cluster.submit(run=1, retries=1)
    cluster.run_for(5)

    assert [attempt.worker for attempt in job.attempts] == ["bad", "good"]


def kill_hosts_of(cluster, job, index, seconds, cpus=1):
    """Each worker that starts this task dies, and is started again. Returns the terms it ran on."""
    deaths = []
    for _ in range(int(seconds * 100)):
        cluster.run_for(0.01)
        for worker in list(cluster.workers):
            for key, process in worker.processes.items():
                if key[:2] == (job.id, index):
                    deaths.append(len(process.spawn.grant.attempts))
                    worker.kill()
                    cluster.join(worker.profile.name, cpus=cpus, succeeds=worker.profile.identity)
    return deaths


def test_a_task_that_keeps_killing_workers_fails_once_it_has_been_tried_alone(cluster):
    cluster.join("a")
    job = cluster.submit(tasks=200, run=lambda index, _: 5 if index == 50 else 0.02, retries=5)

    first, *later = kill_hosts_of(cluster, job, 50, seconds=10)

    assert (first > 1, later) == (True, [1, 1])
    assert job.counts == {"succeeded": 199, "failed": 1}
    last = [attempt for attempt in job.attempts if attempt.index == 50][-1]
    assert (last.outcome.failure, job.remarks(last)) == ("lost", (story.KillsItsWorkers("a"),))


def test_a_task_that_only_runs_beside_it_is_not_failed(cluster):
    cluster.join("a", cpus=2)
    bystander, killer = cluster.submit(run=2), cluster.submit(run=2)

    deaths = kill_hosts_of(cluster, killer, 1, seconds=5, cpus=2)

    assert (bystander.state, killer.state, len(deaths)) == ("succeeded", "failed", 4)


@pytest.mark.parametrize("cpus", [1, 2])
def test_jobs_that_only_stand_by_with_it_in_a_relay_are_not_failed(cluster, cpus):
    cluster.join("a", cpus=cpus)
    jobs = [cluster.submit(run=0.05) for _ in range(70)]
    while len(standbys := cluster.parts.leases.relays.standbys()) < 6:
        assert cluster.now < 10
        cluster.run_for(0.01)
    (killer,) = (job for job in jobs if job.id == standbys[3].job)

    kill_hosts_of(cluster, killer, 1, seconds=5, cpus=cpus)

    assert {job.id: job.state for job in jobs if job.state != "succeeded"} == {killer.id: "failed"}


def test_a_retry_clears_its_name(cluster):
    cluster.join("a")
    job = cluster.submit(run=1)
    kill_hosts_of(cluster, job, 1, seconds=1)

    job.retry()
    cluster.workers[0].kill()
    cluster.join("b")
    cluster.run_for(20)

    assert job.state == "succeeded"


def test_workers_that_leave_on_a_signal_count_for_much_less(cluster):
    worker = cluster.join("a")
    job = cluster.submit()

    while job.state == "running":
        worker.handle([Terminated()])
        cluster.run_for(1)
        worker.kill()
        worker = cluster.join("a")

    assert (job.state, len(job.attempts)) == ("failed", 12)


def restart(cluster, times, after=1):
    """The only worker dies, and is started again."""
    for _ in range(times):
        cluster.run_for(after)
        (worker,) = cluster.workers
        worker.kill()
        cluster.join("a", cpus=worker.profile.offer.cpus, succeeds=worker.profile.identity)


def test_suspects_that_wait_their_turn_do_not_hold_up_the_rest_of_a_sweep(cluster):
    cluster.join("a", cpus=4)
    job = cluster.submit(tasks=20)

    restart(cluster, 3)

    assert sorted(key[1] for key in cluster.workers[0].processes) == [1, 5, 6, 7]
    assert job.counts == {"running": 4, "waiting": 16}


def test_twice_as_many_suspects_run_together_in_each_round(cluster):
    cluster.join("a", cpus=16)
    job = cluster.submit(tasks=16, run=10)
    restart(cluster, 3)

    widths = []
    for _ in range(5):
        widths.append(job.counts["running"])
        cluster.run_for(10)

    assert (widths, job.state) == ([1, 2, 4, 8, 1], "succeeded")


def test_a_suspect_is_cleared_once_it_has_long_outlived_the_deaths(cluster):
    cluster.join("a", cpus=3)
    jobs = [cluster.submit() for _ in range(3)]
    restart(cluster, 3, after=100)
    cluster.restart_server()

    running = []
    for seconds in (259, 2, 260):
        cluster.run_for(seconds)
        running.append(sum(job.state == "running" for job in jobs))

    assert running == [1, 2, 3]


def test_a_task_that_kills_its_worker_late_in_each_run_is_not_cleared(cluster):
    cluster.join("a")
    job = cluster.submit()

    restart(cluster, 3, after=5000)

    assert job.state == "failed"


def test_the_killer_among_many_suspects_is_still_the_only_one_to_fail(cluster):
    cluster.join("a", cpus=16)
    job = cluster.submit(tasks=16, run=1)

    deaths = kill_hosts_of(cluster, job, 11, seconds=15, cpus=16)

    assert job.counts == {"succeeded": 15, "failed": 1}
    assert len(deaths) == 6


def test_a_suspect_is_cleared_by_an_exit_of_its_own_or_by_a_retry(cluster):
    cluster.join("a", cpus=2)
    job = cluster.submit(tasks=2, run=10, code=1, retries=1)
    restart(cluster, 3)

    job.cancel(2)
    job.retry(2, cancelled=True)
    cluster.run_for(11)

    assert (job.state, job.stored.progress.crash_points) == ("running", {})


@pytest.mark.parametrize("restarts_server", [False, True])
@pytest.mark.parametrize("nodes", [1, 2])
def test_no_task_is_blamed_for_a_worker_that_returns_from_a_cut(cluster, nodes, restarts_server):
    worker, *_ = [cluster.join(name) for name in "ab"[:nodes]]
    job = cluster.submit(nodes=nodes)

    for _ in range(5):
        cluster.run_for(10)
        worker.disconnect()
        cluster.run_for(150)
        cluster.restart_server() if restarts_server else worker.connect()
        cluster.run_for(1)

    progress = job.stored.progress
    assert (job.state, progress.crash_points, progress.fatal_run) == ("running", {}, 0)


def test_a_return_from_a_cut_excuses_no_real_death(cluster):
    cluster.join("a")
    job = cluster.submit()
    restart(cluster, 1)

    cluster.workers[0].disconnect()
    cluster.run_for(20)
    cluster.workers[0].connect()
    restart(cluster, 1)
    assert job.state == "running"

    restart(cluster, 1)
    assert job.state == "failed"


def test_a_worker_that_returns_to_find_its_name_taken_still_clears_its_tasks(cluster):
    old = cluster.join("a")
    job = cluster.submit()
    old.disconnect()
    cluster.run_for(20)
    cluster.join("a")

    old.connect()
    cluster.run_for(1)

    assert (old.router.retire_order.refused, job.stored.progress.crash_points) == (True, {})
