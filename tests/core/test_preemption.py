from math import inf

import pytest

from headway.core.policies import PREEMPTION_POLICIES
from headway.core.reasons import base, notices, obstacles, refusals, story, waits
from headway.core.reasons.obstacles import Holding, Victim
from headway.model.jobs import Preempt
from headway.model.messages import AttemptKey
from tests.cluster import GB, refusal
from tests.core.expected import B1, B2, JOB_1, held

FOR_B1 = base.Displacer("booking", 1)


def test_booking_pauses_the_youngest_task(cluster):
    cluster.add_worker(cpus=2)
    old = cluster.submit(at=0)
    young = cluster.submit(at=60)
    cluster.book(cpus=1, start=100, end=200)

    cluster.run_until(100)

    assert (old.state, young.state) == ("running", "paused")
    paused = waits.AwaitsCpus("w1", FOR_B1, jobs=[], eviction=None)
    assert young.why() == waits.Explanation(paused, expected_start=200, is_sent=True)


@pytest.mark.parametrize(
    ("mode", "stretches"),
    [
        ("auto", [(0, 100), (200, 250)]),
        ("pause", [(0, 100), (200, 250)]),
        ("checkpoint", [(0, 90), (200, 260)]),
        ("restart", [(0, 90), (200, 350)]),
    ],
)
def test_each_mode_has_made_way_when_the_booking_begins(cluster, mode, stretches):
    cluster.add_worker()
    job = cluster.submit(run=150, time=160, grace=10, preempt=mode, retries=0)
    cluster.book(start=100, end=200)

    cluster.run_until(1000)

    assert (job.state, job.stretches) == ("succeeded", stretches)


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize(
    ("stubborn", "checkpointed", "saved"), [(False, True, 90), (True, False, 0)]
)
def test_only_a_checkpoint_that_was_made_is_told_of_and_counted_on(
    cluster, nodes, stubborn, checkpointed, saved
):
    for _ in range(nodes):
        cluster.add_worker()
    job = cluster.submit(nodes=nodes, grace=10, preempt="checkpoint", stubborn=stubborn)
    cluster.book(nodes=nodes, start=100, end=200)

    cluster.run_until(150)

    assert job.story[-1] == story.Evicted(checkpointed, FOR_B1)
    assert job.stored.progress.saved == saved


def test_a_task_that_ignores_signals_is_gone_when_the_booking_begins(cluster):
    cluster.add_worker(gpus=1)
    job = cluster.submit(gpus=1, grace=10, stubborn=True)
    inside = cluster.submit(gpus=1, in_=cluster.book(gpus=1, start=100, end=200, force=True))

    cluster.run_until(100)

    assert (job.attempts[0].outcome.ended, inside.started) == (100, 100)
    assert job.remarks(job.attempts[0]) == (story.WasPreempted(FOR_B1),)


@pytest.mark.parametrize("terms", [{"preempt": "never"}, {"preempt": "auto", "gpus": 1}])
def test_what_may_not_be_preempted_is_left_to_finish(cluster, terms):
    """Haizea ignores `preemptible="false"`."""
    cluster.add_worker(gpus=1)
    cluster.submit(time=500, grace=10, **terms)

    reason = refusal(cluster.book, gpus=1, start=100, end=200, force=True)
    assert reason.obstacle.holdings == [Holding(JOB_1, 1, until=510, user="u")]

    assert reason.earliest == 510


def test_a_victim_that_turns_out_not_to_be_needed_is_spared(cluster):
    """Haizea keeps it."""
    cluster.add_worker(cpus=8, gpus=3)
    large = cluster.submit(at=0, gpus=2)
    small = cluster.submit(at=50, gpus=1)

    booking = cluster.book(gpus=2, start=100, end=200, force=True)
    cluster.run_until(150)

    assert (large.state, small.state, booking.nodes[0].gpus) == ("waiting", "running", ("0", "1"))


def test_the_victim_is_the_one_that_loses_least_work(cluster):
    """Haizea takes the oldest."""
    for name in "ab":
        cluster.add_worker(cpus=8, gpus=2, name=name)
    jobs = [cluster.submit(at=time, gpus=1) for time in (0, 10, 20, 30)]

    cluster.book(gpus=1, start=100, end=200, force=True)
    cluster.run_until(150)

    assert [job.state for job in jobs] == ["running"] * 3 + ["waiting"]


@pytest.mark.parametrize(("policy", "victim"), [("least-loss", 0), ("youngest", 1)])
def test_the_preemption_policy_orders_the_victims(cluster, policy, victim):
    cluster.use(preemption=PREEMPTION_POLICIES[policy])
    cluster.add_worker(cpus=2)
    jobs = [cluster.submit(at=0), cluster.submit(at=50, preempt="restart")]

    cluster.book(start=100, end=200)
    cluster.run_until(150)

    assert [job.state == "running" for job in jobs] == [victim != 0, victim != 1]


@pytest.mark.parametrize("user", ["u", "other"])
def test_restarting_anyones_task_names_it_and_needs_force(cluster, user):
    cluster.add_worker(gpus=1)
    job = cluster.submit(user=user, gpus=1)
    victim = Victim(job.id, index=None, user=user, ran_seconds=60)

    reason = refusal(cluster.book, at=60, gpus=1, start=100, end=200)
    assert reason.obstacle == obstacles.NeedsForce([victim])
    booking = cluster.book(gpus=1, start=100, end=200, force=True)
    cluster.run_until(100)

    assert (job.state, booking.warnings) == ("waiting", [notices.WillRestart([victim], at=100)])


def test_a_task_that_has_agreed_to_restarts_goes_without_force(cluster):
    cluster.add_worker(cpus=4, gpus=2)
    willing, young = cluster.submit(gpus=1, preempt="restart"), cluster.submit(at=50, gpus=1)

    cluster.book(gpus=1, start=100, end=200)
    cluster.run_until(100)

    assert (willing.state, young.state) == ("waiting", "running")


def test_a_task_that_must_not_run_twice_is_never_restarted(cluster):
    cluster.add_worker(gpus=1)
    cluster.submit(gpus=1, no_rerun=True)

    reason = refusal(cluster.book, gpus=1, start=100, end=200, force=True)
    assert reason.obstacle == held(
        "gpus", Holding(JOB_1, 1, until=inf, user="u"), start=100, end=200
    )


def test_a_victim_gets_its_whole_grace(cluster):
    cluster.add_worker(gpus=1)
    cluster.submit(gpus=1, grace=30)

    reason = refusal(cluster.book, gpus=1, start=10, duration=100, force=True)
    assert reason.obstacle.holdings == [Holding(JOB_1, 1, until=inf, user="u", notice=30)]

    assert cluster.book(gpus=1, duration=100, force=True).start == 30


@pytest.mark.parametrize(("measured", "state"), [(4 * GB, "paused"), (12 * GB, "waiting")])
def test_pausing_is_enough_only_if_the_measured_memory_fits(cluster, measured, state):
    worker = cluster.add_worker(memory=16 * GB)
    job = cluster.submit()
    worker.measure(AttemptKey(job.id, 1, 1), measured)
    cluster.run_for(1)

    cluster.book(memory=8 * GB, start=100, end=200, force=True)
    cluster.run_until(100)

    assert job.state == state


def test_a_victim_is_spared_once_another_task_ends(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit(at=0, run=80)
    young = cluster.submit(at=60, run=500)
    cluster.book(start=100, end=200)

    cluster.run_until(1000)

    assert young.stretches == [(60, 560)]


def test_a_sweep_of_short_tasks_makes_way_and_keeps_the_cpus_that_are_left(cluster):
    cluster.add_worker(cpus=4)
    sweep = cluster.submit(tasks=600, run=0.3)
    inside = cluster.submit(in_=cluster.book(start=10, end=20), run=10)

    cluster.run_until(1000)

    assert inside.stretches == [(10, 20)]
    assert set(sweep.runs.values()) == {1}
    assert sweep.ended == pytest.approx((600 * 0.3 + 10) / 4, abs=0.6)


def test_a_lane_whose_tasks_turn_long_gives_up_only_as_many_as_are_needed(cluster):
    cluster.add_worker(cpus=4)
    sweep = cluster.submit(tasks=50, run=lambda i, _: 0.1 if i < 20 else 1e6, preempt="restart")

    cluster.book(at=30, start=100, end=200)
    cluster.run_until(150)

    assert sum(bool(a.outcome and a.outcome.interrupted) for a in sweep.attempts) == 1


def test_a_task_that_cannot_be_suspended_starts_only_where_its_limit_fits(cluster):
    cluster.add_worker(gpus=1)
    cluster.book(gpus=1, start=100, end=200)
    long = cluster.submit(gpus=1, time=101, run=5)
    assert long.why().cause == waits.PromisedTooSoon(
        long.id, B1, start=100, span=101, least_span=101
    )
    assert long.why().expected_start == 200
    short = cluster.submit(gpus=1, time=100, run=5)

    cluster.run_until(1000)

    assert (short.started, long.started) == (0, 200)


@pytest.mark.parametrize(("start", "first"), [(20, 0), (19, 100)])
def test_a_slice_is_begun_only_if_it_is_twice_the_cost_of_suspending(cluster, start, first):
    cluster.add_worker()
    cluster.book(start=start, end=100)
    job = cluster.submit(time=1000, grace=10, preempt="checkpoint")

    cluster.run_until(150)

    assert job.started == first


def test_submit_warns_of_a_booking_that_may_restart_a_job_without_a_limit(cluster):
    cluster.add_worker(cpus=2, gpus=1)
    cluster.book(cpus=2, gpus=1, start=100, end=200)

    assert cluster.submit(gpus=1).warnings == [notices.PromiseAhead(Preempt.AUTO, B1, at=100)]
    assert not cluster.submit(gpus=1, time=50).warnings
    assert not cluster.submit().warnings


def test_a_user_cannot_pause_a_task_across_a_booking_of_its_gpu(cluster):
    cluster.add_worker(gpus=1)
    job = cluster.submit(gpus=1, time=50)
    cluster.book(gpus=1, start=100, end=200)

    assert refusal(job.pause) == refusals.PauseKeepsTooMuch(job.id)

    assert job.state == "running"


def test_now_pauses_what_runs_and_lets_it_go_on_afterwards(cluster):
    cluster.add_worker()
    victim, queued = cluster.submit(run=100), cluster.submit(run=1)
    job = cluster.submit(at=10, immediate=True, run=5)

    cluster.run_until(1000)

    assert (job.stretches, victim.stretches) == ([(10, 15)], [(0, 10), (15, 105)])
    assert queued.started == 105


def test_now_waits_only_for_the_grace_of_what_it_restarts(cluster):
    cluster.add_worker(cpus=2, gpus=2)
    cluster.submit(tasks=2, gpus=1, grace=10, stubborn=True)
    job = cluster.submit(at=50, immediate=True, tasks=2, gpus=1, run=5, force=True)

    cluster.run_until(100)

    assert job.stretches == [(60, 65)] * 2


def test_now_is_refused_where_a_promise_is_in_the_way(cluster):
    cluster.add_worker()
    cluster.book(start=50, end=200)

    reason = refusal(cluster.submit, immediate=True, time=60, preempt="never")
    assert reason.obstacle == held("cpus", Holding(B1, 1, until=200, user="u"), start=0, end=60)

    assert reason.earliest == 200
    assert cluster.submit(immediate=True).state == "running"


def test_a_wide_task_that_was_paused_is_not_starved_by_narrow_ones(cluster):
    cluster.add_worker(cpus=4)
    wide = cluster.submit(cpus=4, run=100)
    narrow = cluster.submit(tasks=1000, run=lambda index, _: 5 + index % 7)

    cluster.submit(at=10, immediate=True, run=5)
    assert narrow.why().cause == waits.KeptForAnother(wide.id)
    cluster.run_until(200)

    assert wide.ended == 105


def test_the_start_that_a_refusal_offers_leaves_time_to_type_it(cluster):
    cluster.add_worker(gpus=1)
    cluster.submit(gpus=1, grace=10)
    reason = refusal(cluster.book, gpus=1, start=0, duration=100, force=True)

    booking = cluster.book(at=25, gpus=1, start=reason.earliest, duration=100, force=True)

    assert booking.start == 40


def test_work_in_a_booking_is_not_restarted_for_the_sake_of_a_paused_task(cluster):
    cluster.add_worker()
    paused = cluster.submit(run=50)
    inside = cluster.submit(in_=cluster.book(start=10, end=100), preempt="restart", run=150)

    cluster.run_until(1000)

    assert (inside.stretches, paused.stretches) == ([(10, 160)], [(0, 10), (160, 200)])


def test_work_without_a_limit_in_a_booking_is_warned_of_the_next(cluster):
    cluster.add_worker(gpus=1)
    first = cluster.book(gpus=1, start=10, end=100)
    assert not cluster.submit(gpus=1, in_=first).warnings
    cluster.book(gpus=1, start=100, end=200)

    job = cluster.submit(gpus=1, in_=first)
    assert job.warnings == [notices.PromiseAhead(Preempt.AUTO, B2, at=100)]


def test_a_task_that_can_be_neither_paused_nor_restarted_is_told_to_give_a_limit(cluster):
    cluster.add_worker(gpus=1)
    cluster.book(gpus=1, start=1e6, duration=100)
    job = cluster.submit(gpus=1, no_rerun=True)
    assert job.warnings == [notices.PromiseAhead(Preempt.PAUSE, B1, at=1e6)]
    assert job.why().cause == waits.PromisedTooSoon(job.id, B1, start=1e6, span=inf, least_span=inf)

    job.update(time=60)

    assert job.state == "running"


def test_nothing_starts_that_is_already_due_to_be_told_to_go(cluster):
    cluster.add_worker(cpus=4, gpus=2)
    job = cluster.submit(cpus=4, gpus=1, grace=10, tasks=10, max_parallel=2)

    cluster.book(at=10, gpus=1, start=15, duration=30, force=True)
    cluster.book(gpus=1, start=20, duration=100, force=True)
    cluster.run_until(19)

    assert job.runs.total() == 1


@pytest.mark.parametrize(
    ("booked_at", "gpu_needed_at", "gone_at"),
    [(1, 105, 100), (1, 110, 100), (1, 115, 115), (94, 105, 105), (99, 110, 110)],
)
def test_a_booking_begins_on_time_if_its_pause_falls_in_the_notice_of_an_eviction(
    cluster, booked_at, gpu_needed_at, gone_at
):
    cluster.add_worker(cpus=2, gpus=1)
    job = cluster.submit(cpus=2, gpus=1, grace=10, stubborn=True)
    first = cluster.book(at=booked_at, cpus=2, start=100, end=gpu_needed_at)
    cluster.book(cpus=1, gpus=1, start=gpu_needed_at, end=200, force=True)
    inside = cluster.submit(cpus=2, run=1, in_=first)

    cluster.run_until(150)

    assert (first.promise, inside.ended) == ("met", 101)
    assert job.attempts[0].outcome.ended == gone_at
