"""A worker that comes back after it was given up."""

import pytest

from headway.core import events
from headway.core.reasons import fit, story, waits
from tests.batch import Sites
from tests.cluster import GB


def hang_up(worker):
    """A cut that also resets the connection, so that the worker is taken for dead."""
    worker.cut()
    worker.disconnect()


def fall_silent(worker):
    worker.cut()


def history(job):
    return [(x.worker, x.started, x.outcome and x.outcome.failure) for x in job.attempts]


def cpu_seconds(cluster):
    return sum(charge.cpu_seconds for charge in cluster.reader.charges(0, 10_000))


@pytest.mark.parametrize("restarts_server", [False, True])
@pytest.mark.parametrize("no_rerun", [False, True])
@pytest.mark.parametrize("cut", [hang_up, fall_silent])
def test_it_keeps_what_runs_and_its_results_count(cluster, cut, no_rerun, restarts_server):
    worker = cluster.join("a", cpus=3, gpus=2)
    long = cluster.submit(run=1000, gpus=1, no_rerun=no_rerun)
    short = cluster.submit(run=50, no_rerun=no_rerun)
    bad = cluster.submit(run=50, code=3, no_rerun=no_rerun)
    after = [cluster.submit(run=1, gpus=1, after=[short]), cluster.submit(run=1, after_each=[long])]
    cluster.run_for(10)

    cut(worker)
    cluster.run_for(150)
    if restarts_server:
        cluster.restart_server()
        cluster.run_for(100)
    assert [each.profile.name for each in cluster.queries.lost_workers()] == ["a"]
    worker.mend()
    assert (long.state, short.state, bad.state) == ("running", "succeeded", "failed")
    cluster.run_for(1000)

    assert [history(job) for job in (long, short, bad)] == [
        [("a", 0, None)],
        [("a", 0, None)],
        [("a", 0, "exit")],
    ]
    assert [job.state for job in (long, *after)] == ["succeeded"] * 3
    assert after[0].attempts[0].gpus != long.attempts[0].gpus
    assert (long.runs[1], cpu_seconds(cluster)) == (1, pytest.approx(1102))


def test_the_time_out_of_contact_counts_towards_its_users_share(cluster):
    worker = cluster.join("a", cpus=2)
    cluster.submit(user="cut")
    cluster.join("b", cpus=2)
    cluster.submit(user="steady", on=("b",), cpus=2)

    hang_up(worker)
    cluster.run_for(1000)
    worker.mend()

    assert cluster.parts.usage.of("cut").by(cluster.now) == pytest.approx(250, rel=0.05)


def test_an_attempt_that_has_started_again_elsewhere_is_ended_and_the_rest_are_kept(cluster):
    worker = cluster.join("a", cpus=2)
    job = cluster.submit(tasks=2, run=500)
    cluster.join("b")

    worker.cut()
    cluster.run_for(150)
    worker.mend()
    assert [key.task for key in worker.processes] == [2]
    cluster.run_for(1000)

    assert (job.state, job.runs, job.stored.progress.missing) == ("succeeded", {1: 2, 2: 1}, [])
    assert job.events(story.TasksReturned) == [story.TasksReturned("a", 1)]


@pytest.mark.parametrize("seconds", [16, 200])
def test_what_a_lane_ran_unheard_is_not_run_again(cluster, seconds):
    worker = cluster.join("a", cpus=3)
    job = cluster.submit(tasks=300, run=lambda index, _: 400 if index in (20, 45, 46) else 0.05)
    cluster.run_for(0.62)

    worker.cut()
    cluster.run_for(60 + seconds)
    worker.mend()
    cluster.run_for(1000)

    assert job.events(story.ResultsReturned)
    assert (job.state, job.runs.total(), len(job.attempts)) == ("succeeded", 300, 300)


@pytest.mark.parametrize("run", [50, 1000])
def test_a_task_that_was_cancelled_meanwhile_stays_cancelled(cluster, run):
    worker = cluster.join("a")
    job = cluster.submit(run=run)
    worker.cut()
    cluster.run_for(150)

    job.cancel()
    worker.mend()

    assert (job.state, worker.processes) == ("cancelled", {})


def test_what_a_pruned_job_still_runs_is_ended(cluster):
    worker = cluster.join("a")
    job = cluster.submit(no_rerun=True)
    hang_up(worker)
    cluster.run_for(150)

    assert [*cluster.writer.pruner().drop([job.id], cluster.now)] == [job.id]
    worker.mend()

    assert worker.processes == {}


@pytest.mark.parametrize(("run", "code", "runs"), [(1000, 0, 1), (50, 0, 1), (50, 1, 2)])
def test_a_retry_runs_a_task_again_only_if_it_turns_out_to_have_failed(cluster, run, code, runs):
    worker = cluster.join("a")
    job = cluster.submit(run=run, code=lambda _, attempt: code and attempt == 1, no_rerun=True)
    hang_up(worker)
    cluster.run_for(150)

    job.retry()
    worker.mend()
    cluster.run_for(1000)

    assert (job.state, job.runs[1]) == ("succeeded", runs)


def test_a_sweep_that_the_loss_had_halted_goes_on(cluster):
    worker = cluster.join("a")
    job = cluster.submit(tasks=3, run=100, no_rerun=True, max_failures=1)
    hang_up(worker)
    cluster.run_for(150)
    assert job.counts == {"failed": 1, "cancelled": 2}

    worker.mend()
    cluster.run_for(300)

    assert (job.state, job.runs.total()) == ("succeeded", 3)


def test_results_count_though_the_workers_name_has_been_taken(cluster):
    old = cluster.join("a", gpus=1)
    job = cluster.submit(run=50, gpus=1)
    old.cut()
    cluster.run_for(150)
    cluster.join("a")

    old.mend()

    assert (job.state, job.runs[1]) == ("succeeded", 1)


def test_new_limits_and_a_pause_reach_an_attempt_that_returns(cluster):
    worker = cluster.join("a")
    job = cluster.submit(run=400, time=300)
    worker.cut()
    cluster.run_for(150)

    job.update(time=500, memory=GB)
    job.pause()
    worker.mend()
    cluster.run_for(100)
    assert job.state == "paused"
    job.resume()
    cluster.run_for(1000)

    assert (job.state, job.stretches) == ("succeeded", [(0, 150), (250, 500)])


@pytest.mark.parametrize("back_at", [150, 250, 350])
def test_a_booking_keeps_its_room_and_the_task_that_it_paused_goes_on(cluster, back_at):
    worker = cluster.join("a")
    job = cluster.submit(run=500)
    booking = cluster.book(start=200, end=300, user="v")
    worker.cut()

    cluster.run_until(back_at)
    worker.mend()
    cluster.run_for(1000)

    resumed = max(back_at, 300)
    assert (job.state, job.stretches) == ("succeeded", [(0, 200), (resumed, resumed + 300)])
    assert (booking.state, cpu_seconds(cluster)) == ("ended", pytest.approx(600))


def test_an_attempt_whose_gpu_a_booking_has_taken_is_ended(cluster):
    worker = cluster.join("a", cpus=2, gpus=1)
    job = cluster.submit(run=500, gpus=1)
    worker.cut()
    cluster.book(
        start=100, end=300, gpus=1, user="v", force=True
    )  # The worker hears nothing of it.

    cluster.run_until(150)
    worker.mend()
    assert worker.processes == {}
    cluster.run_for(1000)

    assert (job.state, job.stretches) == ("succeeded", [(0, 150), (300, 800)])


def test_an_attempt_in_a_booking_is_in_it_again(cluster):
    worker = cluster.join("a")
    booking = cluster.book(start=0, end=1000)
    job = cluster.submit(run=500, in_=booking)
    worker.cut()

    cluster.run_for(150)
    worker.mend()
    cluster.run_for(1000)

    assert (job.state, job.stretches) == ("succeeded", [(0, 500)])


def test_a_task_that_was_blamed_for_a_silent_workers_death_is_cleared_by_its_return(cluster):
    worker = cluster.join("a")
    job = cluster.submit(run=1000)
    for _ in range(2):
        worker.kill()
        worker = cluster.join("a", succeeds=worker.profile.identity)
    worker.cut()
    cluster.run_for(150)
    assert job.state == "failed"

    worker.mend()
    cluster.run_for(1000)

    assert (job.state, job.runs[1]) == ("succeeded", 3)


@pytest.mark.parametrize("nodes", [1, 2])
def test_nobody_is_told_that_a_no_rerun_task_has_failed_while_its_worker_is_silent(cluster, nodes):
    worker, *_ = [cluster.join(name) for name in "abc"]
    job = cluster.submit(run=100, nodes=nodes, no_rerun=True)
    cleanup = cluster.submit(run=1, after_any=[job])

    worker.cut()
    cluster.run_for(5000)
    cluster.restart_server()
    cluster.run_for(5000)
    assert (job.state, cleanup.state) == ("running", "waiting")
    assert job.why().cause == waits.AwaitsSilentWorker("a", no_rerun=True)
    assert cluster.join("a").router.retire_order.try_again
    worker.mend()

    assert (job.state, job.runs[1]) == ("succeeded", nodes)


@pytest.mark.parametrize(
    ("proof", "state"),
    [
        (lambda cluster, job, old: cluster.ask(events.RemoveWorker("a")), "failed"),
        (lambda cluster, job, old: cluster.join("a", succeeds=old.profile.identity), "failed"),
        (lambda cluster, job, old: cluster.join("a", boot="after a reboot"), "failed"),
        (lambda cluster, job, old: cluster.post([events.ClusterStopped()]), "failed"),
        (lambda cluster, job, old: cluster.run_until(1061), "failed"),
        (lambda cluster, job, old: job.cancel(), "cancelled"),
    ],
)
def test_a_no_rerun_task_ends_once_its_silent_worker_is_known_to_be_gone(cluster, proof, state):
    old = cluster.join("a", lifetime=1000)
    job = cluster.submit(time=500, no_rerun=True)
    old.cut()
    cluster.run_for(900)
    assert job.state == "running"

    proof(cluster, job, old)
    cluster.run_for(0)

    assert job.state == state


def test_a_no_rerun_task_on_a_silent_pilot_fails_when_its_site_says_that_it_has_ended(cluster):
    sites = Sites(cluster)
    sites.apply(max_pilots=1)
    job = cluster.submit(time=600, no_rerun=True)
    sites.run_for(40)
    cluster.workers[0].cut()
    sites.run_for(1000)
    assert job.state == "running"

    sites.lose(sites.live[0])
    sites.run_for(60)

    assert job.state == "failed"


def test_a_booking_moves_off_a_silent_worker_unless_its_own_task_is_awaited_there(cluster):
    worker = cluster.join("a", cpus=2)
    used, idle = cluster.book(start=0, end=1000), cluster.book(start=0, end=1000)
    job = cluster.submit(in_=used, time=500, no_rerun=True)
    cluster.join("b", cpus=2)

    worker.cut()
    cluster.run_for(150)
    assert (used.nodes[0].worker, idle.nodes[0].worker) == ("a", "b")
    job.cancel()
    cluster.run_for(20)

    assert used.nodes[0].worker == "b"


@pytest.mark.parametrize(("cut", "seconds"), [(1, 150), (2, 150), (2, 5000)])
def test_a_gang_that_could_run_nowhere_else_outlasts_a_cut(cluster, cut, seconds):
    workers = [cluster.join(name) for name in "ab"]
    job = cluster.submit(nodes=2, run=6000)

    for worker in workers[:cut]:
        worker.cut()
    cluster.run_for(seconds)
    for worker in workers[:cut]:
        worker.mend()
        cluster.run_for(30)
    cluster.run_for(6000)

    assert (job.state, len(job.attempts)) == ("succeeded", 1)


@pytest.mark.parametrize(("spares", "freed_by"), [(0, 661), (1, 82)])
def test_a_gang_with_a_silent_node_does_not_hold_its_other_node_for_long(cluster, spares, freed_by):
    silent, other, *_ = [cluster.join(name) for name in "abc"[: 2 + spares]]
    cluster.submit(nodes=2)

    silent.cut()
    cluster.run_for(freed_by)

    assert 1 not in [key.attempt for key in other.processes]


def test_an_attempt_that_was_taken_back_is_lost_with_its_deputy_like_any_other(cluster):
    worker = cluster.join("a")
    job = cluster.submit()
    worker.cut()
    cluster.run_for(150)
    worker.mend()

    (deputy,) = worker.deputies.values()
    deputy.kill()
    cluster.run_for(0)

    assert job.remarks(job.attempts[0]) == (story.LostItsDeputy("a"),)


def test_a_worker_that_starts_again_late_delivers_what_ended_without_it(cluster):
    worker = cluster.join("a", cpus=2)
    quick, slow = cluster.submit(run=5), cluster.submit(run=100)

    worker.crash()
    cluster.run_for(1000)
    worker.come_back()
    cluster.run_for(101)

    assert history(quick) == [("a", 0, None)]
    assert (history(slow), slow.stretches[0][1] < 15) == (
        [("a", 0, "lost"), ("a", 1000, None)],
        True,
    )


@pytest.mark.parametrize("restarts_server", [False, True])
def test_the_first_worker_back_from_a_cut_does_not_spoil_the_others_work(cluster, restarts_server):
    workers = [cluster.join(name) for name in "abc"]
    job = cluster.submit(tasks=4, run=100)
    for worker in workers:
        worker.cut()
    cluster.run_for(1000)
    if restarts_server:
        cluster.restart_server()

    workers[0].mend()
    assert job.why().cause.exclusions.workers == {fit.AwaitsOtherWorkers(): ["a"]}
    for worker in workers[1:]:
        cluster.run_for(5)
        worker.mend()

    assert (job.counts, job.runs.total()) == ({"succeeded": 3, "running": 1}, 4)


def test_a_worker_that_is_back_waits_only_a_moment_for_one_that_is_not(cluster):
    back, gone = cluster.join("a"), cluster.join("b")
    job = cluster.submit(tasks=2, run=100)
    back.cut()
    gone.cut()
    cluster.run_until(1000)

    back.mend()
    cluster.run_for(200)

    assert (job.state, history(job)[-1]) == ("succeeded", ("a", 1015, None))
