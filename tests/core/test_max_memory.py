"""A task that runs out of memory goes again with twice as much."""

from headway.core.reasons import refusals, story
from headway.model.gpus import GpuSpec
from tests.cluster import GB, refusal


def memories(job, index=1):
    return [x.needs.memory / GB for x in job.attempts if x.index == index]


def test_it_doubles_until_it_has_enough_and_spends_no_retry(cluster):
    cluster.add_worker()
    job = cluster.submit(
        memory=GB, max_memory=16 * GB, uses=3 * GB, run=5, retries=1, code=lambda _, n: n == 3
    )

    cluster.run_until(60)

    assert (job.state, memories(job)) == ("succeeded", [1, 2, 4, 4])
    assert job.remarks(job.attempts[0]) == (story.GetsMoreMemory(2 * GB),)
    assert [(x.had, x.memory) for x in job.events(story.MemoryRaised)] == [
        (GB, 2 * GB),
        (2 * GB, 4 * GB),
    ]


def test_only_the_task_that_ran_out_gets_more(cluster):
    cluster.add_worker(cpus=2)
    uses = {3: 2 * GB, 150: 2 * GB}
    job = cluster.submit(
        tasks=200, memory=GB, max_memory=4 * GB, run=0.01, uses=lambda x: uses.get(x, 0)
    )

    cluster.run_until(60)

    assert job.state == "succeeded"
    assert {x.index: x.needs.memory for x in job.attempts if x.needs.memory > GB} == uses
    assert len(job.events(story.MemoryRaised)) == 1


def test_it_fails_at_the_limit_and_a_retry_with_a_higher_one_goes_on_from_there(cluster):
    cluster.add_worker()
    job = cluster.submit(memory=2 * GB, max_memory=5 * GB, uses=9 * GB, run=5)
    cluster.run_until(60)
    assert (job.state, memories(job)) == ("failed", [2, 4, 5])
    assert job.remarks(job.attempts[-1]) == (story.GetsNoMoreMemory(at_max_memory=True),)
    cluster.restart_server()

    job.retry(max_memory=16 * GB)
    cluster.run_for(60)

    assert (job.state, memories(job)) == ("succeeded", [2, 4, 5, 10])


def test_it_gets_no_more_than_a_worker_that_it_may_use_has(cluster):
    cluster.add_worker(memory=12 * GB, gpus=1)
    cluster.add_worker(memory=64 * GB)
    cluster.add_worker(memory=64 * GB, gpus=1, name="barred")
    job = cluster.submit(
        gpus=1, memory=8 * GB, max_memory=99 * GB, uses=13 * GB, not_on=("barred",)
    )

    cluster.run_until(60)

    assert (job.state, memories(job)) == ("failed", [8, 12])
    assert job.remarks(job.attempts[-1]) == (story.GetsNoMoreMemory(at_max_memory=False),)


def test_a_task_on_several_nodes_gets_what_enough_workers_have(cluster):
    for memory in (4, 6, 64):
        cluster.add_worker(memory=memory * GB)
    job = cluster.submit(nodes=2, memory=4 * GB, max_memory=64 * GB, uses=5 * GB, run=5)

    cluster.run_until(60)

    assert (job.state, memories(job)) == ("succeeded", [4, 6])


def test_in_a_booking_it_gets_no_more_than_that_holds(cluster):
    cluster.add_worker(cpus=2)
    booking = cluster.book(memory=3 * GB, start=None, duration=500)
    job = cluster.submit(in_=booking, memory=GB, max_memory=16 * GB, uses=4 * GB)

    cluster.run_until(60)

    assert (job.state, memories(job)) == ("failed", [1, 2, 3])


def test_a_deadline_is_planned_again_for_the_larger_task(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit(memory=14 * GB, run=100, time=100, preempt="never")
    job = cluster.submit(
        memory=2 * GB, max_memory=8 * GB, uses=3 * GB, run=5, time=50, deadline=160
    )
    cluster.submit(tasks=5, memory=14 * GB, time=100, preempt="never", priority=9)
    cluster.run_until(50)
    cluster.restart_server()

    cluster.run_until(200)

    assert (job.promise, memories(job)) == ("met", [2, 4])


def test_a_failure_for_a_gpus_memory_gets_no_more(cluster):
    worker = cluster.add_worker(cpus=2, gpus=[GpuSpec("A100", 40 * GB)])
    job = cluster.submit(gpus=0.5, memory=GB, max_memory=8 * GB)
    cluster.submit(gpus=0.5)

    for _ in range(5):
        worker.read_gpus(lambda key: 30 * GB if key.job == job.id else 0)
        cluster.run_for(2)

    assert (job.state, memories(job)) == ("failed", [1])
    assert job.attempts[0].outcome.failure == "memory"


def test_running_out_counts_as_no_failure_and_nothing_goes_again_after_a_halt(cluster):
    cluster.add_worker(cpus=2)
    worker = cluster.workers[0]
    job = cluster.submit(
        tasks=2,
        memory=GB,
        max_memory=8 * GB,
        max_failures=1,
        uses=lambda index: 2 * GB if index == 1 else 0,
        run=lambda index, _: 5 if index == 1 else 100,
        code=1,
    )
    cluster.run_until(10)

    worker.measure(next(iter(worker.processes)), 2 * GB)
    cluster.run_for(10)

    assert (memories(job, 1), memories(job, 2)) == ([1, 2], [1])
    assert job.counts == {"failed": 2}


def test_an_update_gives_a_running_job_a_limit_and_takes_nothing_from_a_raised_task(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(memory=2 * GB, run=50)
    job.update(max_memory=16 * GB)
    worker.measure(next(iter(worker.processes)), 3 * GB)
    cluster.run_for(5)

    job.update(memory=3 * GB)
    cluster.run_for(100)

    assert (job.state, memories(job)) == ("succeeded", [2, 4])


def test_it_needs_a_smaller_memory_and_a_task_that_may_run_twice(cluster):
    cluster.add_worker()
    unlimited = cluster.submit()

    assert refusal(cluster.submit, max_memory=GB) == refusals.NoMemoryToDouble(0, GB)
    assert refusal(unlimited.update, max_memory=GB) == refusals.NoMemoryToDouble(0, GB)
    assert refusal(cluster.submit, memory=2 * GB, max_memory=GB).memory == 2 * GB
    reason = refusal(cluster.submit, memory=GB, max_memory=2 * GB, no_rerun=True)
    assert reason == refusals.MaxMemoryWithoutRerun()
