"""Placing tasks by their data. No worker here shares the submitter's folder unless it says so."""

import pytest

from headway.core.policies import PLACEMENT_POLICIES
from headway.core.reasons import fit, obstacles, story, waits
from tests.cluster import FOLDER, MB, refusal
from tests.core.expected import excluded


@pytest.fixture
def bare(cluster):
    return lambda name, cpus=1, **traits: cluster.join(name, cpus, no_shared_fs=True, **traits)


def places(job):
    return [attempt.worker for attempt in job.attempts]


@pytest.mark.parametrize("policy", ["earliest-finish", "least-transfer"])
def test_a_task_goes_to_the_free_worker_that_has_its_inputs(cluster, bare, policy):
    cluster.use(placement=PLACEMENT_POLICIES[policy])
    workers = [bare(name) for name in "abc"]
    workers[1].has(big=500)
    workers[2].has(small=5)

    job = cluster.submit(inputs={"big": 500, "small": 5}, run=1)
    cluster.run_for(10)

    assert (places(job), [worker.fetched for worker in workers]) == (["b"], [0, 5, 0])
    placement = job.placement(job.attempts[0])
    assert (placement.missing, placement.size) == (5 * MB, 505 * MB)


def test_a_copy_of_an_input_that_has_since_grown_does_not_count(cluster, bare):
    a, b = bare("a"), bare("b")
    a.has(data=50)
    b.has(other=10)

    job = cluster.submit(inputs={"data": 500, "other": 10}, run=1)
    cluster.run_for(10)

    assert places(job) == ["b"]
    placement = job.placement(job.attempts[0])
    assert (placement.missing, placement.size) == (500 * MB, 510 * MB)


def test_round_robin_takes_turns_whatever_that_moves(cluster, bare):
    cluster.use(placement=PLACEMENT_POLICIES["round-robin"])
    a, _ = bare("a", cpus=4), bare("b", cpus=4)
    a.has(data=500)

    job = cluster.submit(inputs={"data": 500}, tasks=4, run=1)
    cluster.run_for(10)

    assert places(job) == ["a", "b", "a", "b"]


def test_least_transfer_weighs_the_load_too(cluster, bare):
    cluster.use(placement=PLACEMENT_POLICIES["least-transfer"])
    a, _ = bare("a", cpus=4), bare("b", cpus=4)
    a.has(small=10)
    cluster.submit(on=("a",), tasks=3)

    job = cluster.submit(inputs={"small": 10, "big": 100}, run=1)
    cluster.run_for(10)

    assert places(job) == ["b"]


@pytest.mark.parametrize("policy", PLACEMENT_POLICIES)
def test_priority_breaks_ties(cluster, bare, policy):
    cluster.use(placement=PLACEMENT_POLICIES[policy])
    for name, priority in (("a", 0), ("b", 5), ("c", 1)):
        bare(name, priority=priority)

    job = cluster.submit(inputs={"data": 10}, run=1)
    cluster.run_for(5)

    assert places(job) == ["b"]


def test_a_worker_that_shares_the_folder_has_every_input(cluster, bare):
    bare("a")
    sharer = cluster.join("b")
    sharer.shares(FOLDER, True)

    job = cluster.submit(inputs={"data": 500}, run=1)

    assert (places(job), sharer.fetched) == (["b"], 0)
    assert job.placement(job.attempts[0]) == story.SharesInputs("b")


@pytest.mark.parametrize(
    ("left", "worker", "expected"),
    [
        (2, "a", waits.AwaitsNearerWorker("a", free="b", transfer_seconds=10)),
        (60, "b", waits.Staging("b")),
    ],
)
def test_it_waits_for_the_holder_only_if_that_is_sooner_than_moving(
    cluster, bare, left, worker, expected
):
    a, _ = bare("a"), bare("b")
    a.has(data=1000)
    cluster.submit(name="other", on=("a",), run=100)
    cluster.submit(name="other", on=("a",), run=100)

    job = cluster.submit(at=200 - left, inputs={"data": 1000}, run=1)
    cause = job.why().cause
    cluster.run_for(100)

    assert places(job) == [worker]
    assert cause == expected


def test_a_holder_that_stays_busy_is_waited_for_no_longer_than_the_move_takes(cluster, bare):
    a, _ = bare("a"), bare("b")
    a.has(data=1000)
    cluster.submit(name="other", on=("a",), run=1)
    cluster.submit(name="other", on=("a",))

    job = cluster.submit(at=1.5, inputs={"data": 1000}, run=1)
    cluster.run_for(100)

    assert places(job) == ["b"]
    assert 12 < job.started <= 1.5 + 10 + 2.5 + 10


def test_a_slow_link_is_learned_and_changes_the_choice(cluster, bare):
    cluster.bandwidth = 5 * MB
    bare("a"), bare("b")
    cluster.submit(name="fit", on=("a",), inputs={"data": 100}, run=8)
    cluster.run_for(30)

    sweep = cluster.submit(name="fit", inputs={"data": 100}, tasks=2, run=8)
    cluster.run_for(100)

    assert places(sweep) == ["a", "a"]


def test_each_task_of_a_sweep_goes_to_its_own_inputs(cluster, bare):
    a, b = bare("a"), bare("b")
    a.has(**{f"f{index}": 200 for index in (2, 4, 6)})
    b.has(**{f"f{index}": 200 for index in (1, 3, 5)})

    job = cluster.submit(inputs=lambda index: {f"f{index}": 200}, tasks=6, run=5)
    cluster.run_for(100)

    assert (places(job), a.fetched, b.fetched) == ([*"bababa"], 0, 0)


def test_the_next_tasks_inputs_come_while_this_one_runs(cluster, bare):
    a, b = bare("a"), bare("b")

    job = cluster.submit(inputs=lambda index: {f"f{index}": 400}, tasks=10, run=5)
    cluster.run_for(100)

    assert job.ended == pytest.approx(4 + 5 * 5, abs=0.1)
    assert a.fetched + b.fetched == 10 * 400


def test_the_queue_drains_and_each_task_runs_once(cluster, bare):
    for name in "abc":
        bare(name, cpus=2)

    jobs = [cluster.submit(inputs={f"f{x % 4}": 300}, tasks=5, run=x + 1) for x in range(12)]
    cluster.run_for(1000)

    assert [(job.state, set(job.runs.values())) for job in jobs] == [("succeeded", {1})] * 12


def test_inputs_count_in_a_deadline(cluster, bare):
    bare("a")
    reason = refusal(cluster.submit, inputs={"data": 1000}, time=10, deadline=15)
    assert reason.obstacle == obstacles.TakesTooLong(tasks=1, seconds=30, staging_seconds=20)

    job = cluster.submit(inputs={"data": 1000}, time=10, run=10, deadline=30)
    cluster.run_for(50)

    assert (job.promise, job.ended) == ("met", 20)


def test_they_do_not_where_nothing_is_copied(cluster):
    cluster.add_worker()

    assert cluster.submit(inputs={"data": 1000}, time=10, deadline=10).promise == "planned"


@pytest.mark.parametrize("kind", ["deadline", "booking"])
def test_the_inputs_of_a_planned_lease_arrive_before_it_starts(cluster, bare, kind):
    bare("a")
    terms = {"deadline": 200, "not_before": 100}
    if kind == "booking":
        terms = {"in_": cluster.book(start=100, end=200)}

    job = cluster.submit(inputs={"data": 1000}, time=10, run=10, **terms)
    cluster.run_for(200)

    assert job.started == 100


def test_inputs_that_come_late_break_no_booking_and_the_task_still_runs(cluster, bare):
    cluster.bandwidth = 2 * MB
    worker = bare("a")
    booking = cluster.book(start=20, end=30)

    job = cluster.submit(inputs={"data": 100}, time=10, run=10)
    cluster.run_for(200)

    assert (booking.promise, job.state, job.runs, worker.fetched) == (
        "met",
        "succeeded",
        {1: 1},
        100,
    )
    assert job.events(story.StagingExtended)


def test_nodes_start_together_though_one_has_far_more_to_fetch(cluster, bare):
    a, _ = bare("a"), bare("b")
    a.has(data=1000)

    job = cluster.submit(inputs={"data": 1000}, nodes=2, time=1, run=1)
    cluster.run_for(50)

    assert (job.state, [at for at, *_ in cluster.starts[job.id, 1]]) == ("succeeded", [10, 10])


@pytest.mark.parametrize("mishap", ["late files", "a lost node"])
def test_a_no_rerun_task_that_began_on_none_of_its_nodes_waits_again(cluster, bare, mishap):
    a, b, _ = bare("a"), bare("b"), bare("c")
    if mishap == "late files":
        a.link.bandwidth = b.link.bandwidth = 10 * MB
    job = cluster.submit(inputs={"data": 1000}, nodes=2, time=1, run=1, no_rerun=True)

    cluster.run_for(1)
    if mishap == "a lost node":
        a.kill()
    cluster.restart_server()
    cluster.run_for(1000)

    assert job.attempts[0].outcome.failure == "lost"
    assert (job.state, job.runs) == ("succeeded", {1: 2})


def test_a_task_holds_nothing_while_its_outputs_go_back_and_has_not_ended(cluster, bare):
    cluster.upload_seconds = 30
    bare("a", gpus=1)
    first = cluster.submit(inputs={"data": 0}, gpus=1, run=10)
    second, after = cluster.submit(gpus=1, run=1), cluster.submit(after=[first], run=1)

    cluster.run_until(20)
    assert first.why().cause == waits.Uploading()
    cluster.restart_server()
    cluster.run_until(50)

    assert (round(second.started), after.started, first.runs) == (10, 40, {1: 1})
    assert first.attempts[0].gpus == ("0",)


def test_outputs_that_are_lost_with_their_worker_are_made_again(cluster, bare):
    cluster.upload_seconds = 30
    a = bare("a")
    job = cluster.submit(inputs={"data": 1}, run=10)
    cluster.run_until(20)

    a.kill()
    bare("b")
    cluster.run_until(100)

    assert (job.state, places(job)) == ("succeeded", ["a", "b"])


def test_a_task_that_is_cancelled_while_it_is_staged_never_starts(cluster, bare):
    bare("a")
    job = cluster.submit(inputs={"data": 1000}, no_rerun=True)
    assert job.why().cause == waits.Staging("a")

    job.cancel()
    cluster.run_for(50)

    assert (job.state, job.runs) == ("cancelled", {})


def test_what_workers_have_is_known_again_after_a_restart(cluster, bare):
    _, b = bare("a"), bare("b")
    b.has(data=500)
    cluster.restart_server()
    cluster.run_for(0)

    assert places(cluster.submit(inputs={"data": 500})) == ["b"]


def test_a_job_under_a_root_waits_for_a_worker_that_has_its_folder(cluster, bare):
    bare("a")
    job = cluster.submit(folders=(b"data:set",))
    assert job.why().cause == excluded(fit.LacksFolder(b"data:set"), "a")

    b = bare("b", roots={"data": "/scratch"})
    assert job.state == "waiting"
    b.shares(b"data:set", True)

    assert places(job) == ["b"]
