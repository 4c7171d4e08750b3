"""Tasks and bookings that take a part of a GPU, or that choose their GPUs."""

import pytest

from headway import text
from headway.core.reasons import fit
from headway.model.gpus import GpuNeeds, GpuSpec
from tests.batch import Sites
from tests.cluster import GB, refusal

T4 = GpuSpec("Tesla T4", 16 * GB)
A100 = GpuSpec("NVIDIA A100-SXM4-40GB", 40 * GB)


def where(job):
    return [f"{attempt.worker}:{','.join(attempt.gpus)}" for attempt in job.attempts]


def test_four_quarters_share_one_gpu_and_a_whole_task_takes_the_other(cluster):
    cluster.add_worker(cpus=8, gpus=2, name="a")

    parts, whole = cluster.submit(gpus=0.25, tasks=4), cluster.submit(gpus=1)
    fifth = cluster.submit(gpus=0.25)

    assert (where(parts), where(whole)) == (["a:0"] * 4, ["a:1"])
    assert text.explain(fifth.why()).startswith(
        "It needs 0.25 of a GPU, and a has no such part free; the rest is held by jobs 1 and 2."
    )


def test_a_whole_task_never_joins_a_part(cluster):
    cluster.add_worker(cpus=8, gpus=1)

    cluster.submit(gpus=0.001, run=10)
    whole = cluster.submit(gpus=1)
    cluster.run_until(20)

    assert whole.started == 10


def test_a_part_goes_to_the_fullest_gpu_that_has_room(cluster):
    cluster.add_worker(cpus=8, gpus=3, name="a")

    jobs = [cluster.submit(gpus=share) for share in (0.5, 0.7, 0.3, 0.5)]

    assert [where(job) for job in jobs] == [["a:0"], ["a:1"], ["a:1"], ["a:0"]]


@pytest.mark.parametrize("workers", [3, 50])
def test_a_part_joins_another_on_any_worker_before_it_splits_a_whole_gpu(cluster, workers):
    for number in range(workers):
        cluster.add_worker(cpus=8, gpus=2, name=f"w{number}")
    first = cluster.submit(gpus=0.5, on=(f"w{workers - 1}",))

    assert where(cluster.submit(gpus=0.5)) == where(first)


def test_a_sweep_of_parts_fills_the_gaps_on_all_workers_first(cluster):
    for name in "ab":
        cluster.add_worker(cpus=8, gpus=2, name=name)
        cluster.submit(gpus=0.5, on=(name,))

    assert sorted(where(cluster.submit(gpus=0.5, tasks=2))) == ["a:0", "b:0"]


def test_a_stream_of_parts_does_not_keep_a_whole_task_waiting_for_ever(cluster):
    cluster.use("easy")
    cluster.add_worker(cpus=8, gpus=1)
    for seconds in (10, 20, 30):
        cluster.submit(gpus=0.3, run=seconds)

    whole = cluster.submit(gpus=1, run=1)
    cluster.submit(gpus=0.3, tasks=100, run=25)
    cluster.run_until(100)

    assert whole.started == 30


def test_a_part_by_memory_is_as_large_as_it_must_be_on_each_gpu(cluster):
    cluster.add_worker(cpus=8, gpus=[A100, T4], name="a")

    job = cluster.submit(gpu_memory=10 * GB, tasks=6)

    shares = [(x.gpus, x.needs.each_gpu.share) for x in job.attempts]
    assert shares == [(("1",), 625)] + [(("0",), 250)] * 4


def test_whole_gpus_are_chosen_by_model_or_memory_and_else_the_smallest_goes_first(cluster):
    cluster.add_worker(cpus=8, gpus=[A100, T4, A100, T4], name="a")

    jobs = [
        cluster.submit(gpus=1),
        cluster.submit(gpus=1, gpu_memory=20 * GB),
        cluster.submit(models=["a100"]),
        waiting := cluster.submit(models=["a100", "h100"]),
    ]

    assert [where(job) for job in jobs] == [["a:1"], ["a:0"], ["a:2"], []]
    assert "It needs 1 GPU (a100 or h100), and a has no such GPU free" in text.explain(
        waiting.why()
    )


def test_a_gpu_that_nobody_has_is_refused_with_those_that_there_are(cluster):
    cluster.add_worker(gpus=[A100, T4, T4])
    cluster.add_worker(gpus=1)

    reason = refusal(cluster.submit, models=["a10"])

    needs = GpuNeeds(models=("a10",))
    assert reason.shortfall == fit.NoSuchGpu(1, needs, [A100, T4, GpuSpec()], fit.Providers())
    assert str(text.error_for(reason)).startswith(
        "A task needs 1 GPU (a10), and no worker has such a GPU: there is only "
        "NVIDIA A100-SXM4-40GB with 40G, Tesla T4 with 16G and an unknown model with unknown memory"
    )
    assert refusal(cluster.submit, gpus=2, gpu_memory=20 * GB).shortfall.most == 1


def test_a_booking_of_a_gpu_runs_parts_and_a_booking_of_a_part_leaves_the_rest(cluster):
    cluster.add_worker(cpus=8, gpus=2, name="a")
    whole = cluster.book(gpus=1, cpus=4, start=0, end=100)
    half = cluster.book(gpus=0.5, cpus=2, start=0, end=100)

    assert where(cluster.submit(gpus=0.25, tasks=5, in_=whole, run=50)) == ["a:0"] * 4
    assert where(cluster.submit(gpus=0.5, in_=half, run=50)) == ["a:1"]
    assert where(cluster.submit(gpus=0.5, tasks=2, run=50)) == ["a:1"]
    for gpus in (0.6, 1):
        error = text.error_for(refusal(cluster.submit, gpus=gpus, in_=half))
        assert "no node of b2 offers that" in str(error)


def test_a_deadline_counts_on_parts_running_side_by_side(cluster):
    cluster.add_worker(cpus=8, gpus=1)
    cluster.submit(gpus=1, time=100, run=100, preempt="never")

    refusal(cluster.submit, gpus=0.25, tasks=9, time=100, deadline=301)
    job = cluster.submit(gpus=0.25, tasks=8, time=100, run=99, deadline=301)
    cluster.run_until(301)

    assert (job.state, job.promise) == ("succeeded", "met")


def test_a_promise_restarts_only_as_many_parts_as_it_needs(cluster):
    cluster.add_worker(cpus=8, gpus=1)
    old = cluster.submit(gpus=0.25, tasks=4, preempt="restart")
    cluster.run_until(10)

    urgent = cluster.submit(gpus=0.25, tasks=2, immediate=True)
    cluster.run_until(20)

    assert urgent.counts == {"running": 2}
    assert old.counts == {"running": 2, "waiting": 2}


def test_a_part_counts_towards_fair_share_by_its_size(cluster):
    cluster.add_worker(cpus=100, gpus=2)

    cluster.submit(gpus=0.5, user="half")
    cluster.submit(gpus=1, user="whole")

    assert [cluster.parts.usage.of(user).share for user in ("half", "whole")] == [0.25, 0.5]


def test_two_labels_joined_by_plus_are_both_needed(cluster):
    for name, labels in {"a": ("ssd",), "b": ("big",), "c": ("ssd", "big"), "d": ("new",)}.items():
        cluster.add_worker(name=name, traits={"labels": labels})

    assert where(cluster.submit(on=("ssd+big", "d"), tasks=4)) == ["c:", "d:"]
    assert isinstance(refusal(cluster.submit, on=("ssd+new",)).shortfall, fit.UnknownTarget)


def test_a_task_without_gpus_leaves_a_gpu_server_its_cpus(cluster):
    cluster.add_worker(cpus=8, gpus=4, name="server")
    cluster.add_worker(cpus=8, name="plain")

    assert where(cluster.submit(cpus=8)) == ["plain:"]


def test_pilots_are_asked_for_by_the_parts_that_each_holds(cluster):
    sites = Sites(cluster)
    sites.apply(max_pilots=20, cpus=8, gpus=1)

    jobs = [cluster.submit(gpus=0.25, tasks=6), cluster.submit(gpus=0.5), cluster.submit(gpus=1)]
    sites.run_for(300)

    assert [job.counts.keys() for job in jobs] == [{"running"}] * 3
    assert len(sites.all) == 3


def test_no_more_pilots_are_asked_for_once_their_gpus_turn_out_to_be_of_no_use(cluster):
    sites = Sites(cluster)
    sites.apply(max_pilots=20, cpus=8, gpus=1)

    job = cluster.submit(models=["a100"], tasks=10)
    sites.run_for(600)

    assert (job.state, len(sites.live)) == ("waiting", 0)
    assert "have no such GPU" in text.explain(job.why())


def test_a_running_part_grows_if_its_gpu_has_room_and_then_keeps_others_out(cluster):
    cluster.add_worker(cpus=8, gpus=[A100], name="a")
    job, neighbour = cluster.submit(gpus=0.25, run=50), cluster.submit(gpus=0.25, run=50)

    assert refusal(job.update, gpu_memory=31 * GB).code == "no_room_to_grow"
    job.update(gpu_memory=30 * GB)
    late = cluster.submit(gpus=0.25)
    cluster.workers[0].read_gpus(lambda key: 30 * GB if key.job == job.id else GB)
    cluster.run_until(60)

    assert (job.state, neighbour.state, late.started) == ("succeeded", "succeeded", 50)
    assert job.attempts[0].needs.each_gpu.share == 750


def test_a_running_part_that_shrinks_makes_room_for_another(cluster):
    cluster.add_worker(cpus=8, gpus=[A100], name="a")
    job, waiting = cluster.submit(gpu_memory=30 * GB, run=50), cluster.submit(gpus=0.5)
    cluster.run_until(5)

    job.update(gpu_memory=20 * GB)
    cluster.run_until(10)

    assert waiting.started == 5


def test_a_task_on_a_gpu_that_is_too_small_for_its_new_needs_keeps_its_old_ones(cluster):
    cluster.add_worker(cpus=8, gpus=[T4, A100], name="a")
    job = cluster.submit(gpus=1, tasks=3, max_parallel=1, run=10)

    (warning,) = job.update(gpu_memory=20 * GB).warnings
    cluster.run_until(40)

    assert (warning.code, where(job)) == ("old_limits_stay", ["a:0", "a:1", "a:1"])


def test_a_task_that_was_ended_for_passing_its_part_can_be_retried_with_more(cluster):
    cluster.add_worker(cpus=8, gpus=[A100], name="a")
    job = cluster.submit(gpus=0.25, tasks=2, run=20)

    def measure():
        cluster.workers[0].read_gpus(lambda key: 15 * GB if key.task == 1 else GB)

    cluster.run_until(1)
    measure()
    cluster.run_until(15)
    assert job.attempts[0].outcome.failure == "memory"

    assert refusal(job.retry, gpu_memory=41 * GB).shortfall.code == "no_such_gpu"
    job.retry(gpu_memory=16 * GB)
    cluster.run_until(16)
    measure()
    cluster.run_until(60)

    assert job.state == "succeeded"


def test_gpu_memory_cannot_be_given_to_a_job_without_a_gpu(cluster):
    cluster.add_worker(cpus=8, gpus=[A100])

    assert refusal(cluster.submit(run=10).update, gpu_memory=GB).code == "job_has_no_gpu"


@pytest.mark.parametrize("gpus", [0.25, 1])
def test_a_task_that_waits_behind_a_claim_on_free_gpus_is_not_told_it_starts_now(cluster, gpus):
    cluster.add_worker(cpus=8, gpus=2)
    cluster.submit(gpus=0.5, run=100)
    cluster.submit(gpus=2)

    job = cluster.submit(gpus=gpus)

    assert (job.state, job.why().expected_start) == ("waiting", None)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_task_on_two_nodes_is_recorded_with_its_first_nodes_gpu_whichever_ends_first(
    cluster, lost
):
    cluster.add_worker(gpus=[T4], name="a")
    cluster.add_worker(gpus=[GpuSpec(), A100], name="b")
    job = cluster.submit(gpu_memory=8 * GB, nodes=2, run=10)
    cluster.run_until(1)
    (begun,) = job.attempts

    (deputy,) = cluster.workers[lost].deputies.values()
    deputy.kill()
    cluster.run_until(100)

    ended = job.attempts[0]
    assert ended.outcome
    assert (ended.gpus, ended.needs) == (begun.gpus, begun.needs)
