import pytest

from headway.core.reasons import fit, notices
from tests.cluster import GB, refusal


def test_tasks_start_in_order_as_slots_come_free(cluster):
    cluster.add_worker(cpus=2)
    jobs = [cluster.submit(run=10) for _ in range(5)]

    cluster.run_until(100)

    assert [job.started for job in jobs] == [0, 0, 10, 10, 20]


@pytest.mark.parametrize(
    "needs", [{"cpus": 5}, {"memory": 9 * GB}, {"gpus": 2}, {"resources": (("licence", 1),)}]
)
def test_no_kind_of_resource_is_given_twice(cluster, needs):
    cluster.add_worker(cpus=8, memory=16 * GB, gpus=3, licence=1)
    first, second = cluster.submit(run=10, **needs), cluster.submit(run=10, **needs)

    cluster.run_until(100)

    assert (first.started, second.started) == (0, 10)


def test_each_task_gets_its_own_gpus(cluster):
    cluster.add_worker(cpus=8, gpus=4)
    job = cluster.submit(tasks=3, gpus=2, run=lambda index, _: 30 - 10 * index)

    cluster.run_until(100)

    assert [attempt.gpus for attempt in job.attempts] == [("0", "1"), ("2", "3"), ("2", "3")]


def test_what_can_never_fit_is_refused_with_the_largest_on_offer(cluster):
    cluster.add_worker(cpus=2, name="small")
    cluster.add_worker(cpus=4, name="big")

    reason = refusal(cluster.submit, cpus=5)
    assert reason.shortfall == fit.NoneHasEnough(
        "cpus", needed=5, most=4, largest="big", providers=fit.Providers()
    )

    assert not cluster.reader.has_job(1)


def test_needs_that_are_spread_over_two_workers_are_refused(cluster):
    cluster.add_worker(cpus=8)
    cluster.add_worker(cpus=1, gpus=1)

    reason = refusal(cluster.submit, cpus=2, gpus=1)
    assert reason.shortfall == fit.NoneHasAll({"cpus": 2, "gpus": 1}, fit.Providers())


def test_with_no_worker_a_job_is_accepted_with_a_warning_and_runs_later(cluster):
    job = cluster.submit(cpus=4, run=1)
    assert job.warnings == [notices.NoWorkerYet()]

    cluster.add_worker(cpus=4)
    cluster.run_for(2)

    assert job.state == "succeeded"


def test_priority_reorders_a_users_own_jobs_and_no_one_elses(cluster):
    cluster.add_worker()
    cluster.submit(run=10)
    theirs = cluster.submit(user="other", run=10)
    plain, urgent = cluster.submit(run=10), cluster.submit(run=10, priority=5)

    cluster.run_until(100)

    assert (theirs.started, urgent.started, plain.started) == (10, 20, 30)


def test_a_job_backfills_only_if_it_ends_before_the_head_can_start(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit(time=100, run=100)
    head = cluster.submit(cpus=2, time=50, run=50)
    too_long = cluster.submit(time=101, run=10, preempt="never")
    short = cluster.submit(time=100, run=99)

    cluster.run_until(500)

    assert (short.started, head.started, too_long.started) == (0, 100, 150)


def test_a_long_job_backfills_on_what_the_head_leaves_over(cluster):
    cluster.add_worker(cpus=4)
    cluster.submit(cpus=2, time=100, run=100)
    head = cluster.submit(cpus=3, run=50)
    first, second = cluster.submit(), cluster.submit(run=1)

    cluster.run_until(500)

    assert (first.started, head.started, second.started) == (0, 100, 150)


@pytest.mark.parametrize(("policy", "time"), [("fair", None), ("easy", None), ("easy", 30)])
def test_a_large_job_is_not_starved_by_a_stream_of_small_ones(cluster, policy, time):
    cluster.use(policy)
    cluster.add_worker(cpus=4)
    for second in range(4):
        cluster.submit(at=second * 5, run=20, time=time)
    large = cluster.submit(cpus=4, run=1)

    for second in range(20, 200, 2):
        cluster.submit(at=second, run=20, time=time)

    assert large.started <= 45


def test_a_job_that_waits_for_a_gpu_leaves_spare_cpus_to_others(cluster):
    cluster.add_worker(cpus=8, gpus=1)
    cluster.submit(gpus=1, run=100)
    head = cluster.submit(gpus=1, cpus=2)
    sweep = cluster.submit(tasks=20)

    assert sweep.counts["running"] == 5
    cluster.run_until(100)
    assert head.state == "running"


def test_short_limits_may_use_what_is_gathered_for_a_head_with_no_known_start(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit()
    cluster.submit(cpus=2)
    long, short = cluster.submit(time=7200), cluster.submit(time=600)

    assert (long.state, short.state) == ("waiting", "running")


def test_a_sweep_holds_nothing_that_it_could_not_use(cluster):
    cluster.add_worker(cpus=4)
    cluster.submit(tasks=10, cpus=3)

    assert cluster.submit().state == "running"


def test_max_parallel_holds_in_and_out_of_lanes(cluster):
    cluster.add_worker(cpus=8)
    job = cluster.submit(tasks=60, max_parallel=3, run=0.5)

    cluster.run_until(100)

    assert (job.state, job.ended) == ("succeeded", pytest.approx(10, abs=0.1))
