import pytest

from headway.core.reasons import notices, refusals
from tests.cluster import refusal


@pytest.fixture(autouse=True)
def worker(cluster):
    cluster.add_worker(cpus=4)


def fails_first(times):
    return lambda _, attempt: int(attempt <= times)


def test_after_waits_for_every_task_of_every_dependency(cluster):
    first = cluster.submit(tasks=2, run=lambda index, _: 10 * index)
    second = cluster.submit(run=15)
    last = cluster.submit(after=[first, second], run=1)

    cluster.run_until(100)

    assert last.started == 20


def test_a_failure_skips_the_whole_chain_but_not_after_any(cluster):
    broken = cluster.submit(run=1, code=1)
    child = cluster.submit(after=[broken], run=1)
    grandchild = cluster.submit(after=[child], run=1)
    cleanup = cluster.submit(after_any=[grandchild], run=1)

    cluster.run_until(10)

    assert [child.state, grandchild.state, cleanup.state] == ["skipped", "skipped", "succeeded"]


def test_a_task_that_succeeds_within_its_retries_lets_its_dependants_run(cluster):
    flaky = cluster.submit(run=1, code=fails_first(2), retries=2)
    child = cluster.submit(after=[flaky], run=1)

    cluster.run_until(10)

    assert (flaky.runs[1], child.state) == (3, "succeeded")


def test_retries_run_out(cluster):
    job = cluster.submit(run=1, code=1, retries=2)

    cluster.run_until(10)

    assert (job.runs[1], job.state) == (3, "failed")


def test_retry_revives_a_chain_that_was_skipped_before_a_restart(cluster):
    flaky = cluster.submit(run=1, code=fails_first(2))
    other = cluster.submit(run=1)
    child = cluster.submit(after=[flaky], run=1)
    grandchild = cluster.submit(after=[child, other], run=1)

    for _ in range(2):
        cluster.run_for(10)
        assert grandchild.state == "skipped"
        cluster.restart_server()
        flaky.retry()
        assert grandchild.state == "waiting"
    cluster.run_for(10)

    assert grandchild.state == "succeeded"


def test_a_job_stays_skipped_while_another_of_its_dependencies_has_failed(cluster):
    flaky, broken = cluster.submit(run=1, code=fails_first(1)), cluster.submit(run=1, code=1)
    child = cluster.submit(after=[flaky, broken])
    cluster.run_for(5)

    flaky.retry()
    cluster.run_for(5)

    assert (flaky.state, child.state) == ("succeeded", "skipped")


def test_three_bad_samples_do_not_hold_up_a_pipeline(cluster):
    bad = {7, 250, 499}
    align = cluster.submit(tasks=500, run=0.01, code=lambda i, attempt: i in bad and attempt == 1)
    count = cluster.submit(tasks=500, run=0.01, after_each=[align])
    plot = cluster.submit(tasks=500, run=0.01, after_each=[count])
    cluster.run_for(10)
    assert plot.counts == {"succeeded": 497, "skipped": 3}

    align.retry(memory=1 << 30)
    cluster.run_for(10)

    assert plot.counts == {"succeeded": 500}
    assert {a.index for a in align.attempts if a.needs.memory} == bad
    assert set(plot.runs.values()) == {1}


def test_after_each_starts_a_task_as_soon_as_its_own_is_done(cluster):
    first = cluster.submit(indexes="0-4:2", run=lambda index, _: 10 + index)
    second = cluster.submit(indexes="2,4", after_each=[first], run=1)

    cluster.run_until(100)

    assert [(a.index, a.started) for a in second.attempts] == [(2, 12), (4, 14)]


def test_after_each_is_refused_where_a_task_has_no_partner(cluster):
    first = cluster.submit(tasks=3)

    reason = refusal(cluster.submit, tasks=4, after_each=[first])
    assert reason == refusals.NoPartner(first.id, index=4)


def test_a_dependency_that_has_already_ended_counts(cluster):
    good, bad = cluster.submit(run=1), cluster.submit(run=1, code=1)
    cluster.run_for(5)

    assert cluster.submit(after=[good]).state == "running"
    late = cluster.submit(after=[bad])
    assert late.state == "skipped"
    assert late.warnings == [notices.SkippedAlready(tasks=1)]


def test_finished_jobs_leave_the_scheduler(cluster):
    first = cluster.submit(run=1)
    cluster.submit(run=1, after=[first])

    cluster.run_for(5)

    assert cluster.queries.jobs == {}


@pytest.mark.parametrize("index", [None, 1])
def test_a_skipped_job_that_is_cancelled_stays_so_when_its_dependency_is_retried(cluster, index):
    broken = cluster.submit(run=1, code=fails_first(1))
    child = cluster.submit(after=[broken], run=1)
    grandchild = cluster.submit(after=[child], run=1)
    cluster.run_until(10)

    assert child.cancel(index).tasks == 1
    broken.retry()
    cluster.run_until(20)

    assert (broken.state, child.state, grandchild.state) == ("succeeded", "cancelled", "skipped")
    assert not child.runs

    child.retry(cancelled=True)
    cluster.run_until(30)

    assert (child.state, grandchild.state) == ("succeeded", "succeeded")


def test_cancelling_a_running_sweep_covers_its_skipped_tasks(cluster):
    first = cluster.submit(tasks=2, run=1, code=lambda index, attempt: index == attempt == 1)
    second = cluster.submit(tasks=2, after_each=[first])
    cluster.run_until(10)

    second.cancel()
    second.retry(2)
    first.retry()
    cluster.run_until(20)

    assert second.counts == {"running": 1, "cancelled": 1}
