import pytest

from headway.core.policies import PREEMPTION_POLICIES
from headway.core.reasons import base, obstacles, refusals, story
from headway.core.reasons.obstacles import Holding
from headway.core.reasons.refusals import RefusalError
from tests.cluster import refusal
from tests.core.expected import B1, JOB_1, held


def rows(cluster):
    return list(cluster.parts.calendar.reservations.values())


def test_with_room_a_deadline_job_starts_at_once(cluster):
    cluster.add_worker()
    job = cluster.submit(time=100, deadline=1000, run=50)
    assert (job.state, job.promise) == ("running", "planned")

    cluster.run_until(60)

    assert (job.state, job.promise) == ("succeeded", "met")


def test_a_deadline_covers_the_full_time_and_grace(cluster):
    cluster.add_worker()

    reason = refusal(cluster.submit, time=100, grace=10, deadline=109)
    assert reason.obstacle == obstacles.TakesTooLong(tasks=1, seconds=110, staging_seconds=0)

    assert reason.earliest == 180
    assert cluster.submit(time=100, grace=10, deadline=110).promise == "planned"


def test_waiting_for_free_room_is_preferred_to_preempting(cluster):
    cluster.add_worker()
    running = cluster.submit(time=500, run=300)
    queued = cluster.submit(time=1, run=1, preempt="never")
    job = cluster.submit(time=100, deadline=1000, run=100)
    assert job.why().expected_start == 500

    cluster.run_until(1000)

    assert (running.stretches, job.started, queued.started) == ([(0, 300)], 300, 400)


@pytest.mark.parametrize("mode", ["auto", "restart", "checkpoint"])
def test_a_victim_that_must_go_is_given_as_long_as_the_deadline_allows(cluster, mode):
    cluster.add_worker(gpus=1)
    victim = cluster.submit(gpus=1, run=2000, preempt=mode)
    job = cluster.submit(gpus=1, time=100, deadline=1100, run=20, force=True)

    cluster.run_until(3000)

    assert (job.stretches, victim.stretches[0]) == ([(900, 920)], (0, 900))


def test_a_deadline_that_needs_only_pauses_starts_early_and_has_time_for_a_rerun(cluster):
    cluster.add_worker()
    victim = cluster.submit(run=2000)
    fails_once = {"code": lambda _, attempt: attempt == 1, "retries": 1}
    job = cluster.submit(at=10, time=100, deadline=1100, run=100, **fails_once)

    cluster.run_until(3000)

    assert (job.stretches, job.promise) == ([(10, 110), (110, 210)], "met")
    assert (victim.runs.total(), victim.ended) == (1, 2200)


def test_a_pause_now_is_preferred_to_a_restart_later(cluster):
    cluster.use(preemption=PREEMPTION_POLICIES["youngest"])
    cluster.add_worker(cpus=2)
    old, young = cluster.submit(), cluster.submit(at=5, preempt="restart")

    job = cluster.submit(at=10, time=100, deadline=1100)

    assert (job.state, old.state, young.state) == ("running", "paused", "running")


def test_a_sweep_that_needs_a_restart_too_pauses_nothing_early(cluster):
    cluster.add_worker(cpus=2)
    victims = [cluster.submit(), cluster.submit(preempt="restart")]
    sweep = cluster.submit(tasks=2, time=600, run=600, deadline=1000)
    assert [victim.state for victim in victims] == ["running", "running"]

    cluster.run_until(1000)

    assert (sweep.started, sweep.promise) == (360, "met")


@pytest.mark.parametrize("run", [0.01, 3, 10])
def test_a_deadline_covers_a_whole_sweep(cluster, run):
    cluster.add_worker(cpus=3)
    cluster.add_worker(cpus=1)
    cluster.submit(tasks=4)

    reason = refusal(cluster.submit, tasks=200, time=10, deadline=499, run=run)
    assert reason.obstacle == obstacles.TakesTooLong(tasks=200, seconds=500, staging_seconds=0)
    sweep = cluster.submit(tasks=200, time=10, deadline=500, run=run)
    assert len(rows(cluster)) <= 4
    cluster.run_until(600)

    assert sweep.promise == "met"
    assert sweep.ended <= 200 * run / 4 + 1, "an early end pulls planned work forward"


@pytest.mark.parametrize(("deadline", "paused"), [(60, 2), (59, 3)])
def test_a_sweep_pauses_as_few_tasks_as_leave_time_for_a_rerun(cluster, deadline, paused):
    cluster.add_worker(cpus=4)
    others = cluster.submit(tasks=4)
    sweep = cluster.submit(tasks=10, time=10, deadline=deadline, run=10)

    cluster.run_until(25)
    assert others.counts == {"running": 4 - paused, "paused": paused}
    cluster.run_until(60)
    assert (sweep.promise, others.counts) == ("met", {"running": 4})


def test_max_parallel_counts_in_the_plan(cluster):
    cluster.add_worker(cpus=4)

    reason = refusal(cluster.submit, tasks=6, time=10, max_parallel=2, deadline=29)
    assert reason.obstacle == obstacles.TakesTooLong(tasks=6, seconds=30, staging_seconds=0)
    sweep = cluster.submit(tasks=6, time=10, max_parallel=2, deadline=30, run=10)
    cluster.run_until(30)

    assert [start for start, _ in sweep.stretches] == [0, 0, 10, 10, 20, 20]


def test_a_deadline_covers_the_jobs_that_it_waits_for(cluster):
    cluster.add_worker()
    cluster.submit()
    first = cluster.submit(time=100, run=100)
    second = cluster.submit(time=100, run=100, after=[first])

    reason = refusal(cluster.submit, time=100, deadline=299, after=[second])
    assert reason.obstacle == obstacles.DependenciesEndLate(jobs=[second.id], end=200)
    last = cluster.submit(time=100, run=100, deadline=300, after=[second])
    cluster.run_until(300)

    assert (first.started, second.started, last.started, last.promise) == (0, 100, 200, "met")


def test_a_dependency_without_a_limit_means_a_refusal(cluster):
    cluster.add_worker()
    first = cluster.submit()

    reason = refusal(cluster.submit, time=10, deadline=1e6, after=[first])
    assert reason == refusals.DependencyUnplannable(first.id, "no_time_limit")

    first.update(time=100)
    assert cluster.submit(time=10, deadline=1e6, after=[first]).promise == "planned"


@pytest.mark.parametrize("condition", ["after", "after_any", "after_start"])
def test_a_deadline_is_at_risk_once_a_requeued_dependency_may_outlast_it(cluster, condition):
    cluster.add_worker(cpus=2)
    done = cluster.submit(time=500, run=1)
    cluster.run_until(10)
    slow = cluster.submit(time=100, run=100)
    dependencies = {"after": [slow]}
    dependencies.setdefault(condition, []).append(done)
    job = cluster.submit(time=10, deadline=200, **dependencies)
    assert job.promise == "planned"

    done.requeue()

    assert job.promise == "at_risk"


@pytest.mark.parametrize(("slack", "accepted"), [(50, True), (49, False)])
def test_a_victim_with_a_deadline_is_taken_only_if_it_can_still_meet_it(cluster, slack, accepted):
    cluster.add_worker()
    victim = cluster.submit(time=200, run=200, deadline=200 + slack)

    try:
        cluster.book(start=100, end=150)
    except RefusalError:
        assert not accepted
    cluster.run_until(1000)

    assert (victim.promise, victim.ended) == ("met", 250 if accepted else 200)


@pytest.mark.parametrize(("mode", "end"), [("checkpoint", 360), ("restart", 450)])
def test_a_victim_that_is_evicted_has_the_rest_of_its_time_planned(cluster, mode, end):
    cluster.add_worker()
    victim = cluster.submit(time=300, run=300, grace=10, deadline=end + 10, preempt=mode)

    reason = refusal(cluster.book, start=100, end=151)
    assert reason.obstacle == obstacles.Crowded(start=100, end=151, owners={JOB_1: "u"})
    cluster.book(start=100, end=150)
    cluster.run_until(1000)

    assert (victim.promise, victim.ended) == ("met", end)


def test_planned_jobs_are_planned_again_least_slack_first_with_a_booking_ahead(cluster):
    """Haizea crashes here."""
    cluster.add_worker()
    cluster.submit(time=100, run=100, preempt="never")
    booking = cluster.book(start=300, end=400)
    loose = cluster.submit(time=200, run=200, deadline=700, preempt="never")

    tight = cluster.submit(time=200, run=200, deadline=300, preempt="never")
    cluster.run_until(1000)

    assert (tight.started, loose.started) == (100, 400)
    assert (tight.promise, loose.promise, booking.promise) == ("met",) * 3


def test_a_booking_moves_a_planned_job_that_has_slack_and_no_other(cluster):
    cluster.add_worker()
    job = cluster.submit(time=100, run=100, not_before=100, deadline=300, preempt="never")

    cluster.book(start=100, end=200)
    reason = refusal(cluster.book, start=200, end=210)
    assert reason.obstacle == held(
        "cpus",
        Holding(base.Occupant("reservation", job.id), 1, until=300, user="u"),
        start=200,
        end=210,
    )
    cluster.run_until(300)

    assert (job.started, job.promise) == (200, "met")


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(("mode", "end"), [("pause", 250), ("checkpoint", 260)])
def test_a_task_that_can_be_suspended_is_planned_in_slices(cluster, mode, end, busy):
    cluster.add_worker()
    cluster.book(start=100, end=200)
    if busy:
        cluster.submit()
    job = cluster.submit(time=150, run=150, grace=10, deadline=270, preempt=mode)

    cluster.run_until(1000)

    assert (job.started, job.ended, job.promise) == (0, end, "met")


def test_a_retry_is_planned_again(cluster):
    cluster.add_worker()
    job = cluster.submit(time=100, run=90, code=lambda _, n: n == 1, retries=1, deadline=200)
    cluster.submit()

    cluster.run_until(1000)

    assert (job.ended, job.promise) == (180, "met")


def test_a_retry_that_cannot_be_planned_is_at_risk_and_a_late_job_runs_on(cluster):
    cluster.add_worker()
    job = cluster.submit(time=100, run=90, code=lambda _, n: n == 1, retries=1, deadline=150)
    cluster.submit(time=1)

    cluster.run_until(90)
    assert (job.state, job.promise) == ("running", "at_risk")
    cluster.run_until(151)
    assert (job.state, job.promise) == ("running", "missed")
    cluster.run_until(200)
    assert (job.state, job.promise) == ("succeeded", "missed")


def test_losing_a_worker_moves_the_plan_or_marks_it_at_once(cluster):
    first, second = cluster.add_worker(name="a"), cluster.add_worker(name="b")
    job = cluster.submit(time=100, run=100, not_before=100, deadline=300)

    first.kill()
    cluster.run_for(0)
    assert job.promise == "planned"
    second.kill()
    cluster.run_for(0)
    assert job.promise == "at_risk"
    cluster.add_worker(name="c")
    cluster.run_until(300)
    assert job.promise == "met"


def test_a_deadline_is_kept_across_a_restart(cluster):
    cluster.add_worker()
    cluster.submit()
    job = cluster.submit(tasks=3, time=100, run=100, deadline=500)

    for time in range(0, 500, 70):
        cluster.run_until(time)
        cluster.restart_server()
    cluster.run_until(500)

    assert job.promise == "met"
    assert story.DeadlineChanged("at_risk") not in job.story


def test_an_update_or_a_pause_that_would_break_the_deadline_is_refused(cluster):
    cluster.add_worker()
    job = cluster.submit(tasks=2, time=100, deadline=300)

    assert refusal(job.update, time=151) == refusals.ChangeBreaksDeadline(job.id, deadline=300)
    assert refusal(job.pause) == refusals.PauseRisksDeadline(job.id)
    job.update(time=150)

    assert (job.stored.spec.time, job.promise) == (150, "planned")


def test_cancelling_frees_the_plan(cluster):
    cluster.add_worker()
    first = cluster.submit(time=10, not_before=50)
    job = cluster.submit(time=100, deadline=300, after=[first])

    job.cancel()

    assert (rows(cluster), job.promise) == ([], None)


def test_the_deadline_that_a_refusal_offers_is_the_earliest_minute_that_works(cluster):
    cluster.add_worker(cpus=2)
    cluster.book(cpus=2, start=0, end=1000)
    terms = {"tasks": 4, "time": 300, "preempt": "never"}

    reason = refusal(cluster.submit, deadline=900, **terms)
    assert reason.obstacle == held("cpus", Holding(B1, 2, until=1000, user="u"), start=0, end=900)

    assert reason.earliest == 1620
    assert cluster.submit(deadline=1620, **terms).promise == "planned"


def test_not_before_holds_a_job_back_and_lets_others_by(cluster):
    cluster.add_worker()
    later, other = cluster.submit(not_before=100, run=1), cluster.submit(run=1)

    assert later.why().expected_start == 100
    cluster.run_until(200)
    assert (other.started, later.started) == (0, 100)


def test_a_victim_with_a_deadline_goes_on_before_the_tasks_that_it_had_paused(cluster):
    cluster.add_worker()
    ordinary = cluster.submit(run=50)
    victim = cluster.submit(time=100, run=100, deadline=120)

    cluster.book(start=50, end=70)
    cluster.run_until(1000)

    assert (victim.ended, victim.promise, ordinary.ended) == (120, "met", 170)


def test_what_a_deadline_waits_for_also_preempts_late(cluster):
    cluster.add_worker(gpus=1)
    running = cluster.submit(gpus=1, run=500)
    first = cluster.submit(gpus=1, time=60, run=1)
    job = cluster.submit(at=400, time=60, run=1, deadline=100_000, after=[first], force=True)

    cluster.run_until(1000)

    assert (running.stretches, job.ended) == ([(0, 500)], 502)


def test_a_job_at_risk_goes_ahead_of_any_priority(cluster):
    cluster.add_worker()
    job = cluster.submit(time=100, run=90, code=lambda _, n: n == 1, retries=1, deadline=150)
    cluster.submit(priority=1)

    cluster.run_until(90)

    assert (job.state, job.promise) == ("running", "at_risk")


def test_a_job_that_ended_in_time_while_the_server_was_down_has_met_its_deadline(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(time=10, run=5, deadline=20)

    cluster.restart_server(reconnect=False)
    cluster.run_until(30)
    worker.connect()
    cluster.run_for(0)

    assert job.promise == "met"
