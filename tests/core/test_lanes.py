import pytest

from headway.core.execution.lanes import MAX_QUEUE, MAX_QUEUE_BYTES


def leases(cluster):
    return list(cluster.parts.calendar.leases.values())


def test_a_sweep_of_short_tasks_costs_one_lane_on_each_worker(cluster):
    cluster.add_worker(cpus=4)
    cluster.add_worker(cpus=2)
    cluster.submit(tasks=50_000, run=0.01)

    cluster.run_until(0.3)

    assert sorted((lease.lane, lease.width) for lease in leases(cluster)) == [(True, 2), (True, 4)]
    assert all(len(lease.tasks) <= lease.width + MAX_QUEUE for lease in leases(cluster))


def test_a_lane_holds_few_tasks_if_their_rows_are_wide(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit(tasks=500, run=0.01, row_bytes=MAX_QUEUE_BYTES // 10)

    cluster.run_until(0.3)

    ((width, tasks),) = [(lease.width, lease.tasks) for lease in leases(cluster) if lease.lane]
    assert len(tasks) <= width + 11


def test_a_lane_hides_the_delay_of_the_network(cluster):
    cluster.add_worker(cpus=2)
    cluster.delays = lambda: [0.05]
    job = cluster.submit(tasks=1000, run=0.01)

    cluster.run_until(100)

    assert job.state == "succeeded"
    assert job.ended < 5.5, "one round trip a task would take 55 s"
    assert cluster.frames_down < 200


@pytest.mark.parametrize(
    "terms", [{"run": 5}, {"run": 0.1, "no_rerun": True}, {"run": 0.1, "gpus": 1}]
)
def test_long_tasks_and_unrepeatable_ones_and_those_with_gpus_are_never_queued(cluster, terms):
    cluster.add_worker(cpus=2, gpus=2)
    cluster.submit(tasks=500, **terms)

    cluster.run_until(12)

    assert [len(lease.tasks) for lease in leases(cluster)] == [1, 1]


@pytest.mark.parametrize("time", [None, 60])
@pytest.mark.parametrize("cpus", [1, 4])
def test_a_lane_yields_at_once_to_a_job_of_higher_priority(cluster, cpus, time):
    cluster.add_worker(cpus=4)
    sweep = cluster.submit(tasks=400, run=0.1, time=time)
    urgent = cluster.submit(at=1.05, cpus=cpus, run=2, priority=1)

    cluster.run_until(100)

    assert urgent.started < 1.2
    assert set(sweep.runs.values()) == {1}
    assert {attempt.number for attempt in sweep.attempts} == {1}
    assert sweep.ended < 10 + 2 * cpus / 4 + 0.5, "the lane should widen again afterwards"


def test_a_lane_whose_tasks_turn_long_does_not_keep_its_queue_from_a_later_head(cluster):
    cluster.add_worker(cpus=1)
    cluster.submit(tasks=100, run=lambda index, _: 0.01 if index < 3 else 100)
    urgent = cluster.submit(at=5, run=1, priority=1)

    cluster.run_until(500)

    assert urgent.started == pytest.approx(100, abs=1)


def test_a_lane_frees_its_slots_as_its_last_tasks_end(cluster):
    cluster.add_worker(cpus=4)
    sweep = cluster.submit(tasks=40, run=lambda index, _: 1000 if index == 40 else 0.1)
    after = cluster.submit(cpus=3)

    cluster.run_until(5)

    assert (sweep.counts["running"], after.state) == (1, "running")


def test_max_failures_stops_a_lane_without_running_its_queue(cluster):
    cluster.add_worker(cpus=2)
    cluster.delays = lambda: [0.02]
    job = cluster.submit(tasks=1000, run=0.001, code=lambda index, _: index > 20, max_failures=3)

    cluster.run_until(10)

    assert job.state == "failed"
    assert 3 <= job.counts["failed"] <= 4
    assert job.counts["cancelled"] == 1000 - 20 - job.counts["failed"]
