import random
from math import inf

import pytest

from headway.core.policies import QUEUE_POLICIES
from headway.core.scheduler import Scheduler
from headway.model.errors import BadInputError
from headway.model.jobs import Preempt
from headway.sim import results
from tests.sim.samples import SACCT, lease, lwf, nodes, swf

M = 1 << 20


def booked(id, count, start, duration, **more):
    return lease(id, nodes(count), duration, start=f'<exact time="{start}"/>', **more)


def test_the_figures_follow_their_definitions(replay):
    summary, _ = replay(swf((10, 100, 4, 100), (20, 5, 2, 9), (30, 5, 5, 9)))

    assert (summary.jobs, summary.dropped_by_reason) == (2, {"more CPUs than the cluster has": 1})
    assert (summary.makespan, summary.mean_wait, summary.max_wait) == (105, 45, 90)
    assert summary.mean_bounded_slowdown == (1 + 9.5) / 2
    assert summary.utilization == 410 / 420


def test_a_batch_job_spans_nodes_as_needed_and_shares_them(replay):
    _, jobs = replay(swf((0, 10, 5, 10), (0, 10, 1, 10), (0, 10, 1, 10)), cluster=(2, 3))

    assert [job.start for job in jobs.values()] == [0, 0, 10]


def test_dated_traces_count_from_their_first_job(replay):
    _, jobs = replay(SACCT, cluster=(1, 4))

    assert [(job.record.submit, job.start) for job in jobs.values()] == [(0, 0), (600, 3600)]


@pytest.mark.parametrize(
    ("mode", "runs"),
    [
        ("restart", [(0, 100), (200, 500)]),
        ("pause", [(0, 100), (200, 400)]),
        ("checkpoint", [(0, 90), (210, 420)]),
        ("never", [(0, 300)]),
    ],
)
def test_a_batch_job_makes_way_as_preempt_says(replay, mode, runs):
    booking = lease("b", nodes(1, memory=1), "0:01:40", "0:00:01", '<exact time="0:01:40"/>')
    costs = {"memory_per_cpu": 100 * M, "suspend_rate": 10 * M}

    summary, jobs = replay(
        swf((0, 300, 1, 300)), lwf(nodes(1), booking), preempt=Preempt(mode), **costs
    )

    assert (jobs["1"].runs, summary.refused, summary.broken_promises) == (runs, mode == "never", 0)


@pytest.mark.parametrize(("bandwidth", "delay"), [(None, 0), (16 * M, 64)])
def test_a_checkpoint_takes_time_to_move_only_with_a_bandwidth(replay, bandwidth, delay):
    leases = [booked("b1", 1, "0:00:00", "0:20:00"), booked("b2", 1, "0:10:00", "9:00:00")]

    summary, jobs = replay(
        lwf(nodes(2), *leases, lease("j", nodes(1), "1:00:00")), bandwidth=bandwidth
    )

    assert [start for start, _ in jobs["j"].runs] == [0, 1200 + 32 + delay]
    assert summary.bytes_moved == 1024 * M


def test_a_lease_with_unlike_nodes_is_packed_or_refused(replay):
    fits, never = nodes(2, 1, 1) + nodes(2, 3, 1), nodes(1, 2, 1) + nodes(2, 3, 1)
    leases = [lease("fits", fits, "0:01:00"), lease("never", never, "0:01:00")]

    _, jobs = replay(lwf(nodes(2, 4), *leases))

    assert (jobs["fits"].end, jobs["never"].end) == (60, inf)


def test_a_late_booking_would_be_counted(replay):
    _, jobs = replay(lwf(nodes(1), booked("b", 1, "0:01:00", "0:01:00")))
    assert not results.is_broken(jobs["b"])

    jobs["b"].runs = [(61, 121)]

    assert results.is_broken(jobs["b"])


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_leases_ends_with_every_promise_kept(replay, seed):
    pick = random.Random(seed).choice
    leases = []
    for id in range(30):
        at = pick(range(120))
        minutes = at + pick([0, 2, 30])
        exact = f'<exact time="{minutes // 60}:{minutes % 60}:00"/>'
        deadline = f'<deadline time="{minutes // 60 + pick([1, 3])}:{minutes % 60}:00"/>'
        form = pick(
            [{}, {}, {"start": "<now/>"}, {"start": exact}, {"start": exact, "more": deadline}]
        )
        sets = nodes(pick([1, 2, 5]), memory=pick([256, 1024])) + pick(["", "", nodes(1, 2)])
        arrival, duration = f"{at // 60}:{at % 60}:00", pick(["0:00:50", "0:10:00", "0:45:00"])
        leases.append(lease(id, sets, duration, arrival, preemptible=pick(["yes", "no"]), **form))

    summary, jobs = replay(
        lwf(nodes(4, 2, 2048), *leases), policy=pick(list(QUEUE_POLICIES)), bandwidth=10 * M
    )

    assert summary.broken_promises == 0
    assert summary.refused < 25
    for job in jobs.values():
        if job.end < inf:
            assert sum(end - start for start, end in job.runs) == job.record.run


def test_a_history_in_overlapping_parts_gives_the_same_schedule(replay):
    header, first, _, *rest = SACCT.splitlines(keepends=True)

    whole, _ = replay(SACCT)
    parts, _ = replay(header + first, header + "".join(rest), header + first)

    assert (parts.jobs, parts.utilization, parts.max_wait) == (whole.jobs, whole.utilization, 0)
    assert parts.dropped_by_reason["listed twice"] == 1


def test_a_job_without_a_limit_does_not_wait_for_a_distant_booking(replay):
    booking = booked("b", 6, "20:00:00:00", "0:01:00")

    _, jobs = replay(SACCT, lwf(nodes(6), booking))

    assert jobs["11"].start == 600


def test_what_a_site_lacks_is_refused_with_the_cause(replay):
    gpu = nodes(1).replace("</node-set>", '<res type="GPU" amount="1"/></node-set>')
    late = booked("late", 1, "0:00:50", "0:01:00", arrival="0:01:40")

    summary, _ = replay(lwf(nodes(2), lease("g", gpu, "0:01:00"), late))

    assert summary.first_refusal.startswith("Job g: A task needs 1 of GPU")
    assert (summary.broken_promises, summary.dropped) == (0, 1)


def test_files_that_disagree_on_the_site_are_refused(replay):
    with pytest.raises(BadInputError, match="different sites"):
        replay(lwf(nodes(1)), lwf(nodes(2)))


def test_a_refusal_gives_its_times_in_simulated_seconds_and_no_remedy(replay):
    leases = [booked("first", 1, "0:10:00", "0:10:00"), booked("second", 1, "0:15:00", "0:10:00")]

    summary, _ = replay(lwf(nodes(1), *leases))

    assert summary.first_refusal.startswith("Job second: ")
    assert "from 900 s to 1500 s" in summary.first_refusal
    assert "--from" not in summary.first_refusal


def test_an_error_in_the_scheduler_ends_the_replay(replay, monkeypatch):
    def fail(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(Scheduler, "handle", fail)

    with pytest.raises(ZeroDivisionError):
        replay(swf((0, 10, 1, 10)))


@pytest.mark.parametrize("seed", range(3))
def test_bookings_move_so_that_separate_nodes_schedule_as_one_pool_does(replay, seed):
    draw = random.Random(seed)
    jobs, now = [], 0
    for _ in range(60):
        now += draw.randint(1, 900)
        run = draw.randint(60, 7200)
        jobs.append((now, run, draw.choice([1, 1, 2, 4]), run * draw.choice([1, 3])))
    bookings = [
        booked(1000 + hour, draw.randint(1, 4), f"{hour}:00:07", f"{draw.randint(0, 1)}:40:00")
        for hour in range(1, 16)
    ]
    traces = swf(*jobs, header="; MaxProcs: 8\n"), lwf(nodes(8), *bookings)

    _, apart = replay(*traces, policy="fcfs")
    _, pooled = replay(*traces, policy="fcfs", cluster=(1, 8))

    assert [job.start for job in apart.values()] == [job.start for job in pooled.values()]
