"""Jobs whose tasks differ in their needs and their time limits."""

import pytest

from headway import text
from headway.core.passes.backfill_groups import MAX_GROUPS_PASSED_OVER
from headway.core.reasons import notices, refusals, waits
from headway.model.gpus import GpuSpec
from headway.model.grouping import MAX_TASK_GROUPS_PROMISED
from tests.cluster import GB, MB, refusal


def starts(job):
    return {attempt.index: round(attempt.started) for attempt in job.attempts}


def cpus(*counts):
    return [{"cpus": count} for count in counts]


def test_each_task_gets_the_needs_and_the_limit_of_its_row(cluster):
    cluster.add_worker(cpus=8, gpus=1)
    rows = [{"cpus": 2, "time": 5}, {"memory": GB, "time": 50}, {"gpus": 0.5}]
    job = cluster.submit(tasks=4, rows=rows, run=10)

    cluster.run_until(20)

    had = [(x.needs.cpus, x.needs.memory, x.needs.gpu_amount, x.time) for x in job.attempts]
    assert had == [(2, 0, 0, 5), (1, GB, 0, 50), (1, 0, 0.5, None), (2, 0, 0, 5)]
    assert [x.outcome.failure for x in job.attempts] == ["time", None, None, "time"]


def test_one_at_a_time_they_run_in_the_order_of_their_rows(cluster):
    cluster.add_worker(cpus=4)
    job = cluster.submit(tasks=6, rows=cpus(1, 4, 2), run=10, max_parallel=1)

    cluster.run_until(100)

    assert starts(job) == {1: 0, 2: 10, 3: 20, 4: 30, 5: 40, 6: 50}


@pytest.mark.parametrize("queue", ["fair", "easy", "conservative"])
def test_small_rows_use_the_room_that_a_large_one_waits_in(cluster, queue):
    cluster.use(queue)
    cluster.add_worker(cpus=4)
    cluster.submit(cpus=2, run=100, time=100)
    job = cluster.submit(tasks=5, rows=cpus(4, 1, 1, 1, 1), run=30, time=40)

    cluster.run_until(200)

    assert starts(job) == {1: 100, 2: 0, 3: 0, 4: 30, 5: 30}


@pytest.mark.parametrize("queue", ["fair", "easy", "fcfs", "conservative"])
@pytest.mark.parametrize("time", [None, 20])
def test_a_large_row_does_not_starve_behind_the_small_ones_after_it(cluster, queue, time):
    cluster.use(queue)
    cluster.add_worker(cpus=4)
    rows = cpus(*[1] * 6, 4, *[1] * 60)
    job = cluster.submit(tasks=len(rows), rows=rows, run=lambda i, _: 5 + i % 7, time=time)

    cluster.run_until(400)

    assert job.state == "succeeded"
    assert starts(job)[7] < 30 < max(starts(job).values())


def test_a_small_row_is_found_behind_any_number_of_large_ones_that_wait(cluster):
    cluster.add_worker(cpus=4, memory=16 * GB)
    cluster.submit(memory=10 * GB, run=100, time=100)
    rows = [{"memory": 15 * GB - n * MB} for n in range(3 * MAX_GROUPS_PASSED_OVER)]

    job = cluster.submit(tasks=len(rows) + 1, rows=[*rows, {"memory": GB}], time=50)

    assert starts(job) == {len(rows) + 1: 0}


def test_a_row_without_a_limit_uses_a_gap_that_a_row_with_one_cannot(cluster):
    cluster.add_worker(gpus=1)
    cluster.book(gpus=1, start=500, duration=100)

    job = cluster.submit(tasks=2, gpus=1, rows=[{"time": 1000}, {"time": None}], run=5)

    assert starts(job) == {2: 0}


def test_short_tasks_of_groups_that_interleave_keep_their_lanes(cluster):
    cluster.add_worker(cpus=2)
    cluster.delays = lambda: [0.05]
    job = cluster.submit(tasks=600, rows=[{"memory": GB}, {"memory": 2 * GB}], run=0.01)

    cluster.run_until(100)

    assert job.state == "succeeded"
    assert job.ended < 5, "one round trip a task would take 33 s"
    assert {x.index % 2: x.needs.memory for x in job.attempts} == {1: GB, 0: 2 * GB}


def test_a_large_row_does_not_starve_behind_lanes(cluster):
    cluster.add_worker(cpus=2)
    rows = cpus(*[1] * 20, 2, *[1] * 279)
    job = cluster.submit(tasks=len(rows), rows=rows, run=0.3)

    cluster.run_until(100)

    assert starts(job)[21] < 15 < job.ended


def test_the_limit_on_failures_counts_every_group(cluster):
    cluster.add_worker(cpus=2)
    job = cluster.submit(tasks=8, rows=cpus(1, 2), run=5, code=1, max_failures=2, max_parallel=1)

    cluster.run_until(100)

    assert job.counts == {"failed": 2, "cancelled": 6}


def test_each_row_follows_its_partner_whatever_its_group(cluster):
    cluster.add_worker(cpus=16)
    first = cluster.submit(tasks=4, run=lambda index, _: 50 - 10 * index)
    second = cluster.submit(tasks=4, rows=cpus(2, 3), run=1, after_each=[first])

    cluster.run_until(100)

    assert starts(second) == {1: 40, 2: 30, 3: 20, 4: 10}


def test_a_row_that_no_worker_could_run_is_named(cluster):
    cluster.add_worker(cpus=4)

    reason = refusal(cluster.submit, tasks=3, indexes="10-12", rows=cpus(1, 9, 2))

    assert text.describe_refusal(reason).startswith("Task 11 needs 9 CPUs")


def test_a_row_is_refused_that_needs_the_memory_of_one_worker_and_the_gpu_of_another(cluster):
    cluster.add_worker(memory=64 * GB, gpus=[GpuSpec(memory=8 * GB)])
    cluster.add_worker(memory=8 * GB, gpus=[GpuSpec(memory=64 * GB)])
    sizes = [(60, 2), (1, 1), (2, 60), (2, 2), (30, 30)]
    rows = [{"gpus": 1, "memory": own * GB, "gpu_memory": gpu * GB} for own, gpu in sizes]

    job = cluster.submit(tasks=4, rows=rows)

    assert refusal(cluster.submit, tasks=5, rows=rows).task == 5
    checked = cluster.queries.jobs[job.id].largest_groups()
    assert [group.id.number for group in checked] == [0, 2]


def test_a_row_that_its_booking_could_not_hold_is_named(cluster):
    cluster.add_worker(cpus=4)
    booking = cluster.book(cpus=2, start=None, duration=100)

    reason = refusal(cluster.submit, tasks=2, rows=cpus(1, 3), in_=booking)

    assert (reason.code, reason.task) == ("too_large_for_booking", 2)


def test_a_row_whose_worker_has_gone_holds_up_no_other(cluster):
    cluster.add_worker(cpus=2)
    large = cluster.add_worker(cpus=8)
    job = cluster.submit(tasks=5, rows=cpus(8, 1, 1, 1, 1), run=5, not_before=500)
    large.kill()

    cluster.run_until(600)

    assert job.counts == {"waiting": 1, "succeeded": 4}
    assert isinstance(job.why().cause, waits.TooLarge)


def test_a_finished_row_whose_worker_has_gone_keeps_no_other_from_going_again(cluster):
    cluster.add_worker(cpus=2)
    large = cluster.add_worker(cpus=8)
    job = cluster.submit(tasks=3, rows=cpus(8, 1, 1), run=5, code=lambda i, _: int(i == 2))
    cluster.run_until(10)
    large.kill()
    cluster.run_until(600)

    job.retry(memory=GB)
    job.update(memory=2 * GB)
    job.requeue(3)
    cluster.run_until(700)

    assert job.runs == {1: 1, 2: 2, 3: 2}
    assert refusal(job.requeue, 1).task == refusal(job.requeue).task == 1
    assert refusal(job.retry, memory=99 * GB).task == 2


def test_why_is_about_the_next_task_or_the_one_that_is_asked_for(cluster):
    cluster.add_worker(cpus=4)
    cluster.submit(cpus=2, time=100)

    job = cluster.submit(tasks=2, rows=cpus(4, 1), time=500)

    assert text.explain(job.why()).startswith("Task 1 is next. It needs 4 CPUs")
    assert job.why().expected_start == 100
    assert job.why(2).cause == waits.KeptForEarlierTask(1)


def test_a_deadline_is_planned_with_each_rows_own_needs_and_time(cluster):
    cluster.add_worker(cpus=4)
    rows = [{"cpus": 4, "time": 100}, *[{"cpus": 1, "time": 400}] * 4]
    terms = {"tasks": 5, "rows": rows, "run": lambda index, _: 99 if index == 1 else 399}

    assert refusal(cluster.submit, deadline=499, **terms).code == "cannot_meet_deadline"
    job = cluster.submit(deadline=500, **terms)
    cluster.submit(tasks=20, run=1000, priority=5)
    cluster.run_until(50)
    cluster.restart_server()
    cluster.run_until(600)

    assert job.promise == "met"


def test_the_deadline_that_a_refusal_offers_is_accepted(cluster):
    cluster.add_worker(cpus=4)
    terms = {"tasks": 9, "rows": [{"cpus": n, "time": 100 * n} for n in (1, 2, 3)]}

    earliest = refusal(cluster.submit, deadline=400, **terms).earliest

    assert cluster.submit(deadline=earliest, **terms).promise == "planned"


def test_rows_under_a_deadline_start_as_soon_as_there_is_room(cluster):
    cluster.add_worker(cpus=2)
    rows = [{"time": 1000 + n} for n in range(2 * MAX_GROUPS_PASSED_OVER + 10)]
    job = cluster.submit(tasks=len(rows), rows=rows, run=2, deadline=100_000)

    cluster.run_until(200)

    assert job.ended == pytest.approx(len(rows), abs=2)


def test_now_makes_room_for_every_row(cluster):
    cluster.add_worker(cpus=6)
    other = cluster.submit(tasks=6)

    assert refusal(cluster.submit, tasks=3, rows=cpus(1, 2, 4), immediate=True).tasks == 3
    job = cluster.submit(tasks=3, rows=cpus(1, 2, 4), immediate=True, time=50, max_parallel=2)
    cluster.run_for(1)

    assert starts(job) == {1: 0, 2: 0}
    assert other.counts == {"running": 3, "paused": 3}


@pytest.mark.parametrize("promise", [{"deadline": 1e9}, {"immediate": True}])
def test_a_promise_covers_only_so_many_groups(cluster, promise):
    cluster.add_worker()
    rows = [{"time": 1 + n} for n in range(MAX_TASK_GROUPS_PROMISED + 1)]

    reason = refusal(cluster.submit, tasks=len(rows), rows=rows, **promise)

    assert reason == refusals.TooManyGroupsToPlan(len(rows), MAX_TASK_GROUPS_PROMISED)


@pytest.mark.parametrize("promise", [{"deadline": 1e9}, {"immediate": True}])
def test_a_promise_covers_fewer_groups_among_many_workers(cluster, promise):
    for _ in range(125):
        cluster.add_worker()
    rows = [{"time": 1 + n} for n in range(801)]

    reason = refusal(cluster.submit, tasks=len(rows), rows=rows, **promise)

    assert reason == refusals.TooManyGroupsToPlan(801, limit=800)


def test_a_new_limit_is_a_floor_where_the_rows_differ_in_it(cluster):
    cluster.add_worker(cpus=2, memory=64 * GB)
    rows = [{"memory": GB, "time": 10}, {"memory": 8 * GB, "time": 500}]
    job = cluster.submit(tasks=4, rows=rows, run=50)

    answer = job.update(memory=4 * GB, time=100)
    cluster.run_until(200)

    assert answer.warnings == [notices.HigherLimitsStay()]
    assert [(x.needs.memory, x.time) for x in job.attempts] == [(4 * GB, 100), (8 * GB, 500)] * 2


def test_a_new_limit_replaces_one_that_all_rows_share(cluster):
    cluster.add_worker(cpus=4)
    job = cluster.submit(tasks=2, rows=cpus(1, 2), memory=8 * GB, time=500, run=5, code=1)
    cluster.run_until(10)

    answer = job.retry(memory=GB, time=100)

    assert answer.warnings == []
    assert {(x.needs.memory, x.time) for x in job.attempts if x.number == 2} == {(GB, 100)}
