import signal

import pytest

from headway import text
from headway.core import events
from headway.core.passes import quick_start_search
from headway.core.reasons import story, waits
from headway.core.reasons.base import Displacer
from headway.model.users import Account
from tests.batch import Sites
from tests.cluster import GB


def worker_with(cluster, cpus=1, spare=8 * GB, **offer):
    worker = cluster.add_worker(cpus=cpus, **offer)
    worker.has_spare(spare)
    return worker


def test_a_short_job_runs_at_once_and_the_older_task_then_goes_on(cluster):
    worker_with(cluster)
    sweep = cluster.submit(run=1000)

    test = cluster.submit(at=100, run=120, user="v")
    cluster.run_until(150)
    assert (sweep.state, test.state) == ("paused", "running")
    assert "paused for the quick start of job 2" in text.explain(sweep.why())
    cluster.run_until(2000)

    assert test.stretches == [(100, 220)]
    assert sweep.stretches == [(0, 100), (220, 1120)]
    assert sweep.events(story.Paused) == [story.Paused(Displacer("quick_start", test.id))]
    assert test.events(story.Started) == [story.Started("w1", story.QuickStart("w1", (1,), 300))]


def test_a_job_that_outlasts_its_quick_start_is_paused_and_keeps_its_place(cluster):
    worker_with(cluster)
    first = cluster.submit(run=1000)
    earlier = cluster.submit(run=500, no_quick_start=True)
    newcomer = cluster.submit(at=100, run=400)
    later = cluster.submit(run=10, no_quick_start=True)

    cluster.run_until(500)
    assert newcomer.why().cause == waits.AwaitsTurn("w1", [first.id])
    assert "keeps its place" in text.explain(newcomer.why())
    cluster.run_until(3000)

    assert first.stretches == [(0, 100), (400, 1300)]
    assert earlier.stretches == [(1300, 1800)]
    assert newcomer.stretches == [(100, 400), (1800, 1900)]
    assert (later.started, newcomer.runs[1]) == (1900, 1)


def test_a_parked_task_is_not_starved_by_narrower_jobs_behind_it(cluster):
    worker_with(cluster, cpus=2)
    cluster.submit(run=1000), cluster.submit(run=2000)
    wide = cluster.submit(at=100, run=400, cpus=2)
    narrow = cluster.submit(at=500, tasks=20, run=1500, no_quick_start=True)

    cluster.run_until(1400)
    assert narrow.why().cause == waits.KeptForAnother(wide.id)
    cluster.run_until(3000)

    assert wide.stretches == [(100, 400), (2300, 2400)]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_parked_job_ages_from_its_submission(cluster, restarts):
    queue = cluster.policies.queue._replace(patience=2000)
    cluster.policies = cluster.policies._replace(queue=queue)
    cluster.restart_server()
    worker_with(cluster)
    cluster.submit(run=2000, time=3000)
    cluster.run_until(10)
    cluster.workers[0].has_spare(0)
    parked = cluster.submit(run=400, time=9000, preempt="pause")
    cluster.run_until(500)
    cluster.workers[0].has_spare(GB)
    shorter = cluster.submit(at=900, run=50, time=60, no_quick_start=True, preempt="never")
    if restarts:
        cluster.restart_server()

    cluster.run_until(3000)

    assert (parked.ended, shorter.started) == (2400, 2400)


def test_a_job_that_pauses_nothing_is_no_quick_start(cluster):
    worker_with(cluster, cpus=2)
    cluster.submit()

    job = cluster.submit(at=100, run=1000)
    cluster.submit(no_quick_start=True)
    cluster.run_until(2000)

    assert job.stretches == [(100, 1100)]


def test_only_the_first_task_of_a_sweep_has_one(cluster):
    worker_with(cluster, cpus=2)
    cluster.submit(tasks=2)

    sweep = cluster.submit(at=100, tasks=5, run=10)
    cluster.run_until(1000)

    assert sweep.counts == {"succeeded": 1, "waiting": 4}


@pytest.mark.parametrize("cpus", [1, 4])
def test_a_job_behind_a_sweep_of_very_short_tasks_has_one(cluster, cpus):
    worker_with(cluster, cpus=cpus)
    sweep = cluster.submit(tasks=100 * cpus, run=0.3)

    new = cluster.submit(at=10, run=2)
    cluster.run_until(100)

    assert new.stretches == [(10, 12)]
    assert (sweep.state, set(sweep.runs.values())) == ("succeeded", {1})
    assert sweep.ended < 31 + 2 / cpus


def test_it_has_one_even_if_the_sweeps_task_ends_before_it_can_be_paused(cluster):
    worker = worker_with(cluster)
    sweep = cluster.submit(tasks=100, run=0.3)
    cluster.run_until(10)
    (deputy,) = worker.deputies.values()
    deputy.frozen = True
    new = cluster.submit(run=2)
    cluster.run_until(10.5)

    deputy.frozen = False
    cluster.run_until(50)

    assert (new.stretches, sweep.events(story.Paused)) == ([(10.5, 12.5)], [])
    assert sweep.state == "succeeded"


def test_a_job_has_one_in_cpus_that_are_kept_for_a_wide_job(cluster):
    worker_with(cluster, cpus=2)
    running = cluster.submit(run=5000)
    wide = cluster.submit(cpus=2, no_quick_start=True)

    new = cluster.submit(at=100, run=1000)
    cluster.run_until(6000)

    assert new.stretches == [(100, 400)]
    assert (running.ended, wide.started) == (5000, 5000)


def test_a_task_that_overtook_a_wide_job_is_paused_for_one_and_still_gives_way(cluster):
    worker_with(cluster, cpus=2)
    cluster.submit(run=1000, time=1000, preempt="never")
    wide = cluster.submit(run=50, time=50, cpus=2, preempt="never")
    overtaker = cluster.submit(run=2000, time=9000)

    new = cluster.submit(at=100, run=20)
    cluster.run_until(3000)

    assert (new.stretches, wide.started) == ([(100, 120)], 1000)
    assert overtaker.stretches == [(0, 100), (120, 1000), (1050, 2070)]


def test_time_spent_paused_counts_against_nobodys_limit(cluster):
    worker_with(cluster)
    running = cluster.submit(run=1000, time=1001)
    new = cluster.submit(at=100, run=400, time=401)

    cluster.run_until(3000)

    assert [(x.state, x.ended) for x in (running, new)] == [
        ("succeeded", 1300),
        ("succeeded", 1400),
    ]


def parked_beside_another_worker(cluster, until, **terms):
    """It is parked at 400 behind a task without end. The other worker is busy for a while."""
    worker_with(cluster)
    cluster.submit()
    worker_with(cluster)
    cluster.submit(run=until, no_quick_start=True)
    return cluster.submit(at=100, run=1000, **terms)


@pytest.mark.parametrize(("free_at", "moves_at"), [(200, 700), (2000, 2000)])
def test_a_parked_task_starts_afresh_on_a_worker_that_would_be_idle(cluster, free_at, moves_at):
    new = parked_beside_another_worker(cluster, free_at)

    cluster.run_until(5000)

    assert new.stretches == [(100, 400), (moves_at, moves_at + 1000)]
    assert new.events(story.RequeuedForIdleWorker) == [story.RequeuedForIdleWorker("w1", "w2")]
    assert new.state == "succeeded"


def test_it_is_not_restarted_for_room_that_another_job_can_use(cluster):
    new = parked_beside_another_worker(cluster, 1000)
    other = cluster.submit(no_quick_start=True)

    cluster.run_until(5000)

    assert (new.state, new.runs[1], other.started) == ("paused", 1, 1000)


def test_nor_if_it_asked_only_to_be_paused(cluster):
    new = parked_beside_another_worker(cluster, 1000, preempt="pause")

    cluster.run_until(5000)

    assert (new.state, new.runs[1]) == ("paused", 1)


def test_nor_if_its_own_worker_will_soon_have_room(cluster):
    worker_with(cluster)
    cluster.submit(run=600, time=600)
    new = cluster.submit(at=100, run=1000)
    cluster.run_until(200)
    worker_with(cluster)

    cluster.run_until(5000)

    assert new.stretches == [(100, 400), (900, 1600)]


def test_a_pilot_is_asked_for_a_parked_task(cluster):
    sites = Sites(cluster)
    worker_with(cluster)
    cluster.submit()
    new = cluster.submit(at=100, run=400)
    sites.apply()

    sites.run_for(1500)

    assert (new.state, len(sites.all)) == ("succeeded", 1)


def test_why_says_what_keeps_a_job_from_having_one(cluster):
    worker = worker_with(cluster)
    cluster.submit()
    large = cluster.submit(at=100, memory=9 * GB, user="v")
    once = cluster.submit(no_rerun=True)
    assert "no quick start for now: too little memory is spare" in text.explain(large.why())
    assert "A job with --no-rerun has no quick start." in text.explain(once.why())

    cluster.submit(at=110), (second := cluster.submit())
    cluster.run_for(2)
    assert second.why().no_quick_start is waits.NoQuickStart.ANOTHER_FIRST
    assert large.why().no_quick_start is waits.NoQuickStart.NOTHING_TO_PAUSE

    cluster.run_until(420)
    cluster.book(start=500, duration=100)
    worker.has_spare(10 * GB)
    cluster.run_for(2)
    assert large.why().no_quick_start is waits.NoQuickStart.PROMISE


def test_as_few_tasks_as_will_do_are_paused_and_the_oldest_first(cluster):
    worker_with(cluster, cpus=4)
    narrow, wide = cluster.submit(), cluster.submit(at=1, cpus=2)
    young = cluster.submit(at=2)

    cluster.submit(at=100, cpus=2)

    assert [x.state for x in (narrow, wide, young)] == ["running", "paused", "running"]


def test_nothing_else_starts_in_what_is_left_of_a_paused_tasks_cpus(cluster):
    worker_with(cluster, cpus=4)
    wide = cluster.submit(cpus=4)
    waiting = cluster.submit(no_quick_start=True)

    cluster.submit(at=100, run=20)
    cause = waiting.why().cause
    cluster.run_until(121)

    assert cause == waits.KeptForAnother(wide.id)
    assert (wide.state, waiting.started) == ("running", None)


@pytest.mark.parametrize(
    "terms",
    [
        {"gpus": 1},
        {"nodes": 2},
        {"resources": (("licence", 1),)},
        {"no_quick_start": True},
        {"preempt": "restart"},
        {"preempt": "checkpoint"},
        {"preempt": "never", "time": 9000},
        {"time": 9000, "deadline": 90_000},
    ],
)
def test_some_tasks_are_never_paused(cluster, terms):
    for _ in range(terms.get("nodes", 1)):
        worker_with(cluster, gpus=1, licence=1)
    running = cluster.submit(**terms)

    new = cluster.submit(at=100, run=1)
    cluster.run_until(1000)

    assert (running.events(story.Paused), new.started) == ([], None)


def test_a_task_with_a_step_is_not_paused_even_after_a_restart(cluster):
    worker_with(cluster)
    running = cluster.submit()
    cluster.post([events.Entered(running.id, 1)])
    cluster.run_for(1)
    cluster.restart_server()

    new = cluster.submit(at=100, run=1)
    cluster.run_until(1000)

    assert (running.state, new.started) == ("running", None)


@pytest.mark.parametrize(
    "terms",
    [
        {"gpus": 1},
        {"nodes": 2},
        {"resources": (("licence", 1),)},
        {"no_quick_start": True},
        {"no_rerun": True},
        {"preempt": "restart"},
        {"memory": 9 * GB},
    ],
)
def test_some_jobs_get_none(cluster, terms):
    for _ in range(2):
        worker_with(cluster, gpus=1, licence=1)
    cluster.submit(tasks=2)

    new = cluster.submit(at=100, run=1, **terms)
    cluster.run_until(1000)

    assert new.started is None


@pytest.mark.parametrize("policies", [{"queue": "easy"}, {"quick_start": False}])
def test_there_are_none_under_other_policies_or_once_turned_off(cluster, policies):
    cluster.use(**policies)
    worker_with(cluster)
    cluster.submit()

    new = cluster.submit(at=100, run=1)
    cluster.run_until(1000)

    assert new.started is None


def test_a_user_has_one_at_a_time(cluster):
    worker_with(cluster, cpus=3)
    cluster.submit(tasks=3)

    jobs = [cluster.submit(at=100, run=50, user=user) for user in "vvw"]
    cluster.run_until(1000)

    assert [job.started for job in jobs] == [100, 150, 101]


def test_a_task_is_paused_for_little_more_than_five_minutes_and_a_tenth_of_its_run(cluster):
    worker_with(cluster)
    victim = cluster.submit(run=5000)
    for number in range(20):
        cluster.submit(run=200, user=f"u{number % 3}")

    cluster.run_until(6000)

    assert 500 < victim.ended - 5000 <= 330 + 500


def test_paused_tasks_are_bounded_and_one_user_cannot_take_every_place(cluster):
    worker_with(cluster)
    cluster.submit()
    many = [cluster.submit(user="v") for _ in range(6)]
    cluster.run_until(6500)
    assert [job.state for job in many] == ["paused"] * 2 + ["waiting"] * 4

    others = [cluster.submit(user=user) for user in "wx"]
    cluster.run_until(11_000)

    assert [job.state for job in others] == ["paused", "waiting"]


def test_memory_must_be_measured_to_be_spare(cluster):
    worker = cluster.add_worker()
    cluster.submit()
    new = cluster.submit(memory=2 * GB)
    cluster.run_until(100)
    worker.has_spare(GB)
    cluster.run_until(200)

    worker.has_spare(3 * GB)

    assert new.started == 200


def test_a_paused_task_counts_with_the_memory_that_it_holds(cluster):
    worker = worker_with(cluster)
    running = cluster.submit()
    worker.measure(next(iter(worker.processes)), 15 * GB)

    new = cluster.submit(at=100, memory=2 * GB)
    cluster.run_until(1000)

    assert (running.state, new.started) == ("running", None)


@pytest.mark.parametrize("when", [150, 500])
def test_the_newcomer_is_requeued_if_memory_runs_short(cluster, when):
    worker = worker_with(cluster)
    running = cluster.submit(run=1000)
    new = cluster.submit(at=100, run=400)
    cluster.run_until(when)

    worker.has_spare(0)
    assert (running.state, new.state) == ("running", "waiting")
    assert [sent.number for _, sent in worker.signals] == [signal.SIGKILL]
    worker.has_spare(8 * GB)
    cluster.run_until(3000)

    assert new.events(story.RequeuedForMemory) == [story.RequeuedForMemory("w1")]
    assert (running.runs[1], new.runs[1], new.state) == (1, 2, "succeeded")
    assert new.attempts[1].started == running.ended


def test_a_parked_task_does_not_wait_for_ever_behind_a_job_that_needs_its_memory(cluster):
    worker_with(cluster)
    cluster.submit(run=1000)
    parked = cluster.submit(at=100, run=400, memory=6 * GB)
    large = cluster.submit(at=500, run=10, memory=12 * GB, priority=1)

    cluster.run_until(3000)

    assert (parked.ended, large.ended) == (1400, 1410)


def test_none_takes_the_memory_that_the_first_job_in_the_queue_needs(cluster):
    worker_with(cluster)
    cluster.submit(run=1000)
    large = cluster.submit(run=10, memory=12 * GB)
    cluster.submit(at=100, run=400, memory=6 * GB)

    cluster.run_until(3000)

    assert large.started == 1000


def test_none_makes_a_task_run_into_a_booking(cluster):
    worker_with(cluster)
    running = cluster.submit(run=1000, time=1000)
    cluster.book(start=1100, duration=5000)

    cluster.submit(at=100, run=250)
    cluster.run_until(1100)

    assert running.stretches == [(0, 1000)]


def test_a_promise_may_preempt_a_quick_start(cluster):
    worker_with(cluster)
    running = cluster.submit(run=1000)
    new = cluster.submit(at=100, run=200)

    urgent = cluster.submit(at=150, run=50, time=50, immediate=True)
    cluster.run_until(3000)

    assert urgent.stretches == [(150, 200)]
    assert [(x.state, x.runs[1]) for x in (running, new)] == [("succeeded", 1)] * 2


@pytest.mark.parametrize("when", [100, 200, 500])
def test_it_survives_a_restart_of_the_server(cluster, when):
    worker_with(cluster)
    running = cluster.submit(run=1000)
    earlier = cluster.submit(run=100, no_quick_start=True)
    cluster.run_until(100)
    cluster.crash_before_sending = when == 100
    new = cluster.submit(run=400)
    cluster.run_until(when)

    cluster.restart_server()
    cluster.run_until(3000)

    assert new.stretches == [(100, 400), (1400, 1500)]
    assert (running.ended, earlier.ended) == (1300, 1400)


def test_the_others_go_on_if_one_task_does_not_pause(cluster):
    worker = worker_with(cluster, cpus=2)
    first = cluster.submit()
    cluster.submit(account=Account("v", guest=True), user="v")
    cluster.run_until(100)
    [*worker.deputies.values()][-1].frozen = True

    new = cluster.submit(cpus=2)
    cluster.run_until(111)

    assert (first.state, first.stretches, new.started) == ("running", [(0, 100)], None)


def test_a_search_is_bounded_and_seldom_however_long_the_queue(cluster, monkeypatch):
    tried = []
    room_for = quick_start_search.Search.room_for
    monkeypatch.setattr(
        quick_start_search.Search,
        "room_for",
        lambda search, group: tried.append(group) or room_for(search, group),
    )
    worker_with(cluster)
    cluster.submit(no_quick_start=True)

    for _ in range(100):
        cluster.submit()
    cluster.run_for(1000)

    assert len(tried) == 1 + 8
