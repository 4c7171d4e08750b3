"""Short separate jobs wait on their worker, and keep every promise that they had in the queue."""

import pytest

from headway.core import events
from headway.core.reasons import story, waits
from tests.cluster import GB

SHORT = 0.05


def batch(cluster, count, run=SHORT, **terms):
    """Jobs that all join the queue in one turn. `run` may be a function of a job's place."""
    gate = cluster.submit(run=0, held=True, user=terms.get("user", "u"))
    runs = (run(place) if callable(run) else run for place in range(count))
    jobs = [cluster.submit(run=each, after=[gate], **terms) for each in runs]
    gate.resume()
    return jobs


def standing_by(cluster, jobs):
    ids = {lease.job for lease in cluster.parts.leases.relays.standbys()}
    return [job for job in jobs if job.id in ids]


def under_way(cluster, count=70, cpus=1, **terms):
    """A batch on one worker, at a moment when several of its jobs stand by."""
    cluster.add_worker(cpus=cpus)
    jobs = batch(cluster, count, **terms)
    run_until_standing_by(cluster, jobs)
    return jobs


def run_until_standing_by(cluster, jobs):
    while len(standing_by(cluster, jobs)) < 6:
        assert cluster.now < 10
        cluster.run_for(0.01)


def started_unseen(cluster, jobs):
    """Run until a job has started on its worker, and still stands by as far as the server knows."""
    while not (found := [job for job in standing_by(cluster, jobs) if job.runs]):
        assert cluster.now < 10
        cluster.run_for(0.005)
    return found[-1]


def ran_once_in_order(jobs):
    starts = [job.started for job in jobs]
    is_whole = all(job.state == "succeeded" and job.runs == {1: 1} for job in jobs)
    return is_whole and starts == sorted(starts)


@pytest.mark.parametrize("time", [None, 60])
def test_many_short_jobs_take_few_frames_and_start_in_order(cluster, time):
    cluster.add_worker(cpus=2)
    cluster.run_for(1)
    jobs = batch(cluster, 150, run=0.002, time=time)
    cluster.frames_down = 0

    cluster.run_for(2)

    assert ran_once_in_order(jobs)
    assert cluster.frames_down < 25, "without a relay there are 75"
    assert jobs[-1].placement(jobs[-1].attempts[0]) == story.NextInRelay("w1")


@pytest.mark.parametrize(
    "terms", [{"run": 1.5}, {"no_rerun": True}, {"gpus": 1}, {"preempt": "never", "time": 9}]
)
def test_long_jobs_and_unrepeatable_ones_and_those_with_gpus_never_stand_by(cluster, terms):
    cluster.add_worker(gpus=1)
    jobs = batch(cluster, 40, **terms)

    cluster.run_for(100)

    assert {job.placement(job.attempts[0]) for job in jobs} == {story.HadRoom(("w1",))}


def test_a_standby_shows_as_waiting_and_counts_as_no_use(cluster):
    job = standing_by(cluster, under_way(cluster))[-1]

    assert job.state == "waiting"
    assert job.why().cause == waits.NextOnWorker()
    assert cluster.parts.usage.of("u").share == 1


@pytest.mark.parametrize("terms", [{"priority": 1}, {"time": 5}, {"user": "v"}])
def test_a_later_job_that_belongs_ahead_gets_the_next_slot(cluster, terms):
    jobs = under_way(cluster)
    now = cluster.now
    later = cluster.submit(run=1, **terms)

    cluster.run_for(20)

    assert later.started <= now + 2 * SHORT
    assert ran_once_in_order(jobs)
    assert {job.attempts[0].number for job in jobs} == {1}


def test_an_earlier_job_that_is_released_gets_the_next_slot(cluster):
    earlier = cluster.submit(run=SHORT, held=True)
    under_way(cluster)
    now = cluster.now

    earlier.resume()
    cluster.run_for(20)

    assert earlier.started <= now + 2 * SHORT


def test_a_later_job_of_another_kind_does_not_take_room_that_a_standby_could_use(cluster):
    cluster.add_worker()
    jobs = batch(cluster, 36, run=lambda place: SHORT if place < 30 else 100)
    while jobs[-1] not in standing_by(cluster, jobs):
        assert cluster.now < 10
        cluster.run_for(0.01)
    cluster.delays = lambda: [0.01]
    worker = cluster.add_worker()
    later = cluster.submit(run=100, memory=GB)

    cluster.run_for(1000)

    assert worker.history
    assert later.started >= jobs[-1].started


def test_a_worker_that_has_room_gets_the_standbys_of_another(cluster):
    jobs = under_way(cluster, count=38)
    last, now = standing_by(cluster, jobs)[-1], cluster.now

    cluster.add_worker(cpus=40)
    cluster.run_for(1)

    assert (last.attempts[0].worker, last.started) == ("w2", pytest.approx(now, abs=0.01))
    assert all(job.runs == {1: 1} for job in jobs)


def test_jobs_that_turn_out_long_send_the_rest_back_to_the_queue(cluster):
    jobs = under_way(cluster, run=lambda place: SHORT if place < 30 else 100)

    cluster.run_until(3)

    assert not cluster.parts.leases.relays.by_worker
    assert [job.state for job in jobs[29:32]] == ["succeeded", "running", "waiting"]
    assert not jobs[31].stored.tasks.attempt(1)


@pytest.mark.parametrize("time", [None, 0.5])
def test_a_booking_has_its_room_on_time(cluster, time):
    jobs = under_way(cluster, time=time)
    booking = cluster.book(user="v", cpus=1, start=cluster.now + 0.2, duration=5, force=True)

    cluster.run_for(100)

    stretches = [stretch for job in jobs for stretch in job.stretches]
    assert not any(booking.start + 0.01 < end and start < booking.end for start, end in stretches)
    assert booking.promise == "met"
    assert all(job.state == "succeeded" for job in jobs)


def test_a_deadline_that_waits_for_a_standby_is_met(cluster):
    last = standing_by(cluster, under_way(cluster, time=2))[-1]
    job = cluster.submit(run=1, time=2, after=[last], deadline=cluster.now + 20)

    cluster.run_for(100)

    assert job.promise == "met"
    assert last.runs == {1: 1}


@pytest.mark.parametrize(
    "request_",
    [
        lambda job: job.cancel(),
        lambda job: job.cancel_some(waiting=True),
        lambda job: job.hold(),
        lambda job: job.pause(),
    ],
)
def test_a_standby_that_is_cancelled_or_held_never_starts(cluster, request_):
    jobs = under_way(cluster)
    job = standing_by(cluster, jobs)[-2]

    request_(job)
    cluster.run_for(20)

    assert not job.runs
    assert job.state in ("cancelled", "paused")
    assert ran_once_in_order([other for other in jobs if other is not job])


def test_a_standby_that_is_requeued_runs_once(cluster):
    jobs = under_way(cluster)
    job = standing_by(cluster, jobs)[-1]

    job.requeue()
    cluster.run_for(20)

    assert ran_once_in_order(jobs)


def test_a_standby_whose_start_is_withheld_is_recalled(cluster):
    job = standing_by(cluster, under_way(cluster))[-1]

    cluster.post([events.StartsWithheld([job.id])])
    cluster.run_for(20)

    assert not job.runs


def test_a_standby_that_is_updated_runs_under_its_new_terms_and_in_its_new_place(cluster):
    jobs = under_way(cluster)
    job = standing_by(cluster, jobs)[-1]

    job.update(memory=GB, priority=-1)
    cluster.run_for(20)

    assert job.attempts[0].needs.memory == GB
    assert job.started > jobs[-1].started


def turning_long(cluster, **terms):
    """A long job that has started in a relay, of which the server has not heard."""
    jobs = under_way(cluster, run=lambda place: 50 if place == 40 else SHORT, **terms)
    while started_unseen(cluster, jobs) is not jobs[40]:
        cluster.run_for(0.005)
    return jobs[40]


def test_a_pause_reaches_a_standby_that_has_started_unseen(cluster):
    job = turning_long(cluster)

    job.pause()
    cluster.run_for(100)
    assert job.state == "paused"

    job.resume()
    cluster.run_for(100)
    assert job.state == "succeeded"
    assert job.runs == {1: 1}


def test_a_new_limit_reaches_a_standby_that_has_started_unseen(cluster):
    job = turning_long(cluster, time=60)

    job.update(time=10)
    cluster.run_for(100)

    assert [(x.time, x.outcome.failure) for x in job.attempts] == [(10, "time")]
    assert not job.events(story.KeptOldLimits)


def test_the_story_tells_of_higher_limits_that_came_too_late_for_a_standby(cluster):
    cluster.add_worker(cpus=2, memory=4 * GB)
    cluster.delays = lambda: [0.01]
    cluster.submit(run=1000, memory=2 * GB, no_quick_start=True)
    jobs = batch(cluster, 70, run=lambda place: 50 if place == 40 else SHORT, memory=GB)
    while started_unseen(cluster, jobs) is not jobs[40]:
        cluster.run_for(0.005)

    jobs[40].update(memory=3 * GB)
    cluster.run_for(100)

    assert [attempt.needs.memory for attempt in jobs[40].attempts] == [GB]
    assert len(jobs[40].events(story.KeptOldLimits)) == 1


@pytest.mark.parametrize("slack", [10.5, 100])
def test_a_deadline_that_waits_for_a_standby_that_has_started_unseen_is_met(cluster, slack):
    first = turning_long(cluster, time=60)
    job = cluster.submit(run=1, time=2, after=[first], deadline=cluster.now + 62 + slack)

    cluster.run_for(200)

    assert job.promise == "met"
    assert story.DeadlineChanged("at_risk") not in job.story
    assert first.runs == {1: 1}
    assert not first.events(story.Paused)


def test_a_holder_gets_lower_limits_once_no_standby_can_have_its_slot(cluster):
    job = turning_long(cluster, memory=2 * GB)
    cluster.run_for(0.1)
    assert cluster.parts.leases.relays.standbys()

    job.update(memory=GB)
    cluster.run_for(100)

    assert [attempt.needs.memory for attempt in job.attempts] == [GB]


def test_a_standby_that_has_started_unseen_does_not_inherit_a_pause(cluster):
    job = turning_long(cluster)
    (holder,) = cluster.parts.calendar.leases.values()

    cluster.ask(events.Pause(holder.job))
    cluster.run_for(100)

    assert job.state == "succeeded"
    assert not job.events(story.Paused)


@pytest.mark.parametrize("fault", ["server", "worker", "clock"])
def test_a_restart_or_a_step_of_the_clock_repeats_and_loses_nothing(cluster, fault):
    jobs = under_way(cluster, cpus=2, count=120)
    started_unseen(cluster, jobs)

    if fault == "server":
        cluster.restart_server()
    elif fault == "worker":
        cluster.workers[0].crash()
        cluster.workers[0].come_back()
    else:
        cluster.step_clock(500)
    cluster.run_for(100)

    assert all(job.state == "succeeded" and job.runs == {1: 1} for job in jobs)


def test_a_worker_that_begins_to_fail_every_job_gives_its_standbys_back(cluster):
    bad = cluster.add_worker()
    cluster.add_worker()
    jobs = batch(cluster, 120, run=0.01)
    while len(cluster.parts.leases.relays.standbys_on(bad.profile.identity)) < 12:
        assert cluster.now < 10
        cluster.run_for(0.01)

    bad.broken = True
    cluster.run_for(20)

    assert 0 < sum(job.state == "failed" for job in jobs) < 12


def test_the_standbys_of_a_lost_worker_run_elsewhere(cluster):
    jobs = under_way(cluster)
    last = standing_by(cluster, jobs)[-1]

    cluster.workers[0].kill()
    cluster.add_worker()
    cluster.run_for(200)

    assert all(job.state == "succeeded" for job in jobs)
    assert last.runs == {1: 1}
