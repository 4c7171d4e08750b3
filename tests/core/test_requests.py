from headway.core.events import Shutdown
from headway.core.reasons import notices, refusals
from headway.model.jobs import Amendment
from headway.model.messages import AttemptKey
from tests.cluster import GB, refusal


def test_cancelling_keeps_the_resources_until_the_grace_time_is_over(cluster):
    cluster.add_worker()
    stubborn, following = cluster.submit(stubborn=True, grace=10), cluster.submit()

    stubborn.cancel()
    cluster.run_until(100)

    assert (stubborn.state, stubborn.ended, following.started) == ("cancelled", 10, 10)
    assert stubborn.attempts[0].outcome.failure is None


def test_cancelling_one_queued_task_leaves_the_rest_of_its_lane(cluster):
    cluster.add_worker()
    job = cluster.submit(tasks=20, run=0.1)
    cluster.run_until(0.25)

    job.cancel(8)
    cluster.run_until(10)

    assert job.counts == {"succeeded": 19, "cancelled": 1}
    assert 8 not in job.runs


def test_cancelling_a_finished_job_changes_nothing(cluster):
    cluster.add_worker()
    job = cluster.submit(run=1)
    cluster.run_for(2)

    assert (job.cancel().tasks, job.state) == (0, "succeeded")
    assert refusal(job.cancel, 2) == refusals.NoSuchTask(job.id, 2, indexes="1-1")


def test_a_paused_task_frees_its_cpus_and_keeps_its_gpu_and_its_time(cluster):
    cluster.add_worker(cpus=1, gpus=1)
    job = cluster.submit(gpus=1, run=50, time=60)
    needs_gpu, needs_cpu = cluster.submit(gpus=1), cluster.submit(run=100)
    cluster.run_until(20)

    job.pause()
    assert [job.state, needs_gpu.state, needs_cpu.state] == ["paused", "waiting", "running"]
    job.resume()
    assert job.state == "paused"
    cluster.run_until(200)

    assert (job.state, job.ended, needs_gpu.started) == ("succeeded", 150, 150)


def test_a_paused_task_keeps_the_memory_that_it_was_seen_to_hold(cluster):
    worker = cluster.add_worker(cpus=1, memory=16 * GB)
    job = cluster.submit()
    worker.measure(AttemptKey(job.id, 1, 1), 10 * GB)

    job.pause()

    assert cluster.submit(memory=7 * GB).state == "waiting"
    assert cluster.submit(memory=6 * GB).state == "running"


def test_a_paused_sweep_starts_nothing_and_loses_nothing(cluster):
    cluster.add_worker(cpus=2)
    job = cluster.submit(tasks=100, run=0.1)
    cluster.run_until(1.05)

    job.pause()
    started = job.runs.total()
    cluster.restart_server()
    cluster.run_for(100)
    assert (job.state, job.runs.total()) == ("paused", started)
    job.resume()
    cluster.run_for(100)

    assert (job.state, job.runs.total()) == ("succeeded", 100)


def test_a_paused_job_can_be_cancelled(cluster):
    cluster.add_worker()
    job = cluster.submit(tasks=2)
    job.pause()

    job.cancel()

    assert job.counts == {"cancelled": 2}


def test_a_running_task_gets_more_time(cluster):
    cluster.add_worker()
    job = cluster.submit(time=10, run=15)
    cluster.run_until(9)

    job.update(time=20)
    cluster.run_until(30)

    assert (job.state, job.attempts[0].time) == ("succeeded", 20)


def test_running_tasks_get_more_memory_only_where_it_is_free(cluster):
    cluster.add_worker(cpus=2, memory=16 * GB)
    job = cluster.submit(tasks=3, memory=4 * GB, run=10)

    answer = job.update(memory=10 * GB)
    cluster.run_until(100)

    assert answer.warnings == [notices.OldLimitsStay(tasks=1)]
    assert [attempt.needs.memory // GB for attempt in job.attempts] == [10, 4, 10]


def test_an_update_that_no_task_would_get_is_refused(cluster):
    cluster.add_worker(cpus=2, memory=16 * GB)
    job, _ = cluster.submit(memory=4 * GB), cluster.submit(memory=10 * GB)

    reason = refusal(job.update, memory=8 * GB, priority=3)
    assert reason == refusals.NoRoomToGrow(job.id, Amendment(memory=8 * GB, priority=3))

    assert (job.stored.spec.groups[0].needs.memory, job.stored.spec.priority) == (4 * GB, 0)


def test_max_parallel_can_be_lowered_and_raised_in_a_lane(cluster):
    cluster.add_worker(cpus=4)
    job = cluster.submit(tasks=1000, run=0.1)
    cluster.run_for(1)

    for limit in (1, 3):
        job.update(max_parallel=limit)
        cluster.run_for(0.55)
        assert job.counts["running"] == limit


def test_retry_leaves_cancelled_tasks_alone_unless_asked(cluster):
    cluster.add_worker()
    job = cluster.submit(tasks=3, run=1, code=lambda index, attempt: (index, attempt) == (1, 1))
    job.cancel(3)
    cluster.run_for(5)

    job.retry()
    cluster.run_for(5)
    assert job.counts == {"succeeded": 2, "cancelled": 1}
    assert refusal(job.retry) == refusals.NoFailedTasks(
        job.id, has_cancelled=True, has_skipped=False
    )
    job.retry(cancelled=True)
    cluster.run_for(5)

    assert job.state == "succeeded"


def test_retry_runs_what_max_failures_dropped(cluster):
    cluster.add_worker()
    job = cluster.submit(tasks=5, run=2, max_failures=1, code=lambda i, n: (i, n) == (2, 1))
    cluster.run_for(20)
    assert job.counts == {"succeeded": 1, "failed": 1, "cancelled": 3}

    job.retry()
    cluster.run_for(20)

    assert job.counts == {"succeeded": 5}


def test_shutting_down_is_refused_while_tasks_run_and_by_force_loses_none(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(run=100)
    assert refusal(cluster.ask, Shutdown()) == refusals.TasksStillRunning(1)

    cluster.ask(Shutdown(force=True))
    assert job.state == "waiting"
    worker.kill()
    cluster.restart_server()
    cluster.add_worker()
    cluster.run_for(200)

    assert (job.state, job.runs[1]) == ("succeeded", 2)
