"""The past in the calendar: what is stored of it, how it is drawn, and what that may cost."""

from itertools import combinations

import pytest

from headway.model.errors import UnavailableError
from headway.model.measurements import Figures
from headway.server.background.gpu_recorder import GpuRecorder
from headway.server.views import calendar_history
from headway.server.views.calendar_chart import CPU_PIXELS, GPU_PIXELS, calendar_chart
from headway.server.views.calendar_history import MOST_POINTS, Window, add_history
from headway.store import past_work
from headway.store.gpu_use import SLOT_SECONDS, UNKNOWN

DAY = 86400


def chart_of(cluster, recorder=None, **window):
    chart = calendar_chart(cluster.queries)
    window = Window(**{"since": 0, "until": 1e9, "top": 0, "bottom": 1000} | window)
    recorder = recorder or GpuRecorder(cluster.writer.gpu_use)
    add_history(chart, window, cluster.writer.past_work, recorder)
    return chart


def past(cluster, **window):
    chart = chart_of(cluster, **window)
    items = [chart.items[bar.item] for bar in chart.past_bars]
    return sorted(
        (item.id, item.worker, item.gpus, *item.holds, bar.start, bar.end)
        for item, bar in zip(items, chart.past_bars, strict=True)
    )


def test_ended_work_and_bookings_are_shown_where_and_when_they_were(cluster):
    cluster.add_worker(cpus=4, gpus=3)
    cluster.submit(at=10, cpus=2, gpus=1, run=500)
    cluster.submit(gpus=0.25, run=100, code=1)
    cluster.book(cpus=1, gpus=1, start=20, end=300, name="demo")
    cluster.book(cpus=1, start=5000, end=6000).cancel()
    cluster.run_until(1000)
    cluster.restart_server()

    assert past(cluster) == [
        ("1", "w1", (), "2 CPUs", 10, 510),
        ("1", "w1", ("0",), "1 GPU", 10, 510),
        ("2", "w1", (), "1 CPU", 10, 110),
        ("2", "w1", ("1",), "0.25 of a GPU", 10, 110),
        ("b1", "w1", (), "1 CPU", 20, 300),
        ("b1", "w1", ("2",), "1 GPU", 20, 300),
    ]
    assert {(x.id, x.kind, x.name, x.failed, x.has_job) for x in chart_of(cluster).items} == {
        ("1", "ended", "job", 0, True),
        ("2", "ended", "job", 1, True),
        ("b1", "was_booked", "demo", 0, False),
    }
    assert {id for id, *_ in past(cluster, since=200, until=400)} == {"1", "b1"}
    assert past(cluster, until=5) == []


def test_a_sweep_is_one_bar_for_each_gpu_and_a_later_retry_is_another(cluster):
    cluster.add_worker(cpus=8, gpus=2)
    job = cluster.submit(tasks=100, gpus=1, run=90, code=lambda index, _: int(index == 7))
    cluster.run_until(10_000)

    chart = chart_of(cluster)
    assert sorted((x.gpus, *x.holds, x.attempts) for x in chart.items) == [
        ((), "2 CPUs", 100),
        (("0",), "1 GPU", 50),
        (("1",), "1 GPU", 50),
    ]
    assert sum(item.failed for item in chart.items if item.gpus) == 1

    job.retry()
    cluster.run_until(20_000)
    assert [each[-2:] for each in past(cluster, since=5000)] == [(10_000, 10_090)] * 2


def test_short_jobs_share_a_bar_with_those_of_their_user(cluster):
    cluster.add_worker(cpus=2)
    for number in range(20):
        cluster.submit(at=10 * number, run=5)
    cluster.submit(user="v", run=5)
    cluster.run_until(1000)

    shown = sorted((x.user, x.id, x.attempts, x.has_job) for x in chart_of(cluster).items)

    assert shown == [("u", "", 20, False), ("v", "21", 1, True)]


def test_a_task_on_several_nodes_is_shown_on_each(cluster):
    cluster.add_worker()
    cluster.add_worker()
    cluster.submit(nodes=2, run=100)
    cluster.run_until(200)

    assert [worker for _, worker, *_ in past(cluster)] == ["w1", "w2"]


def test_work_that_was_cancelled_has_not_failed(cluster):
    cluster.add_worker()
    job = cluster.submit()
    cluster.run_until(100)
    job.cancel()
    cluster.run_until(200)

    assert [(x.attempts, x.failed, x.interrupted) for x in chart_of(cluster).items] == [(1, 0, 1)]


def test_a_task_that_was_taken_for_lost_and_came_back_counts_once(cluster):
    worker = cluster.join("w")
    job = cluster.submit(run=1000)
    cluster.run_until(100)
    worker.cut()
    cluster.run_until(400)
    assert job.state == "waiting"
    worker.mend()
    cluster.run_until(2000)

    assert [(x.attempts, x.interrupted) for x in chart_of(cluster).items] == [(1, 0)]


def test_the_past_is_stacked_around_what_runs(cluster):
    cluster.add_worker(cpus=4, gpus=1)
    for run in (100, 1e9, 300, 200):
        cluster.submit(at=1, gpus=0.25, run=run)
    cluster.run_until(1000)

    chart = chart_of(cluster)

    assert chart.bars == calendar_chart(cluster.queries).bars
    assert {bar.height for bar in chart.past_bars if bar.part} == {GPU_PIXELS / 4}
    assert len(chart.past_bars) == 6
    for a, b in combinations(chart.bars + chart.past_bars, 2):
        assert not (a.top < b.top + b.height and b.top < a.top + a.height)


def test_history_is_bounded_and_says_where_it_is_not_whole(cluster, monkeypatch):
    monkeypatch.setattr(calendar_history, "MOST_BARS", 6)
    monkeypatch.setattr(calendar_history, "MOST_PIXELS", 2 * CPU_PIXELS)
    for _ in range(3):
        cluster.add_worker()
    for _ in range(15):
        cluster.submit(run=100)
    cluster.run_until(1000)

    chart = chart_of(cluster, bottom=10**9)

    assert sorted(bar.end for bar in chart.past_bars) == [300, 300, 400, 400, 500, 500]
    assert chart.omitted_before == {"w1": 200, "w2": 200}
    assert chart_of(cluster, until=200).omitted_before == {}
    assert {worker for _, worker, *_ in past(cluster, top=2 * CPU_PIXELS)} == {"w3"}


def test_old_work_is_deleted(cluster, monkeypatch):
    monkeypatch.setattr(past_work, "_ROWS_BETWEEN_PURGES", 2)
    monkeypatch.setattr(past_work, "KEPT_SECONDS", 500)
    cluster.add_worker()
    cluster.submit(run=100)
    cluster.submit(at=1000, run=100)
    cluster.run_until(1200)

    assert [work.job for work in cluster.writer.past_work.latest("w1", 0, 1e9, 10)] == [2]


def test_a_purge_deletes_only_a_few_rows_at_once(cluster, monkeypatch):
    monkeypatch.setattr(past_work, "_ROWS_BETWEEN_PURGES", 1)
    monkeypatch.setattr(past_work, "_ROWS_PER_PURGE", 2)
    monkeypatch.setattr(past_work, "KEPT_SECONDS", 500)
    cluster.add_worker(cpus=4)
    for at in (0, 0, 0, 1000):
        cluster.submit(at=at, run=100)
    cluster.run_until(1200)

    assert len(cluster.writer.past_work.latest("w1", 0, 1e9, 10)) == 2


def test_prune_deletes_the_bars_of_what_it_prunes_and_no_others(cluster):
    cluster.add_worker(cpus=8)
    cluster.submit(run=100)
    cluster.submit(run=5)
    cluster.submit(run=6)
    others = cluster.submit(user="v", run=100)
    still_running = cluster.submit(tasks=2, run=lambda index, _: 100 if index == 1 else 5000)
    cluster.book(start=0, end=100)
    recent = cluster.submit(at=1000, run=100)
    cluster.run_until(1200)
    pruner = cluster.writer.pruner()

    for jobs in pruner.old_jobs(500, "u"):
        list(pruner.drop(jobs, 500))
    list(pruner.drop_past_work(500, "u"))

    left = cluster.writer.past_work.latest("w1", 0, 1e9, 10)
    assert sorted(work.job for work in left) == [others.id, still_running.id, recent.id]


def record(recorder, busy_by_time):
    for time, busy in busy_by_time.items():
        recorder.record("w1", {"0": Figures(gpus=busy), "1": Figures()}, time)


def test_the_use_of_a_gpu_is_averaged_and_what_was_not_measured_stays_unknown(cluster):
    cluster.add_worker(gpus=2)
    recorder = GpuRecorder(cluster.writer.gpu_use)
    record(recorder, {10: 1.0, 20: 0.5, 310: 0.0, 910: 0.4})
    cluster.run_until(1000)

    (use,) = chart_of(cluster, recorder).use
    (after_restart,) = chart_of(cluster).use

    assert (use.gpu, use.start, use.step, use.percents) == ("0", 0, 300, [75, 0, None, 40])
    assert after_restart.percents == [75, 0, None, None]


def test_weeks_of_use_come_as_few_points_and_older_use_is_deleted(cluster):
    cluster.add_worker(gpus=2)
    recorder = GpuRecorder(cluster.writer.gpu_use)
    record(recorder, {0: 1.0, 20 * DAY - 1: 0.2, 20 * DAY: 0.6, 30 * DAY: 0.9, 31 * DAY: 0.1})
    chart = calendar_chart(cluster.queries)
    chart.now = 31 * DAY + 1
    window = Window(since=0, until=1e9, top=0, bottom=100)

    add_history(chart, window, cluster.writer.past_work, recorder)

    (use,) = chart.use
    assert MOST_POINTS / 2 < len(use.percents) <= MOST_POINTS + 1
    assert [x for x in use.percents if x is not None] == [40, 90, 10]
    assert recorder.percents("w1", "0", range(1)) == UNKNOWN


def test_a_full_disk_leaves_a_gap_in_the_use(cluster):
    def refuse(slot, percents):
        raise UnavailableError("The disk is full.")

    recorder = GpuRecorder(cluster.writer.gpu_use)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster.writer.gpu_use, "write", refuse)
        record(recorder, {0: 1.0, SLOT_SECONDS: 0.5})

    assert recorder.percents("w1", "0", range(2)) == UNKNOWN + bytes([50])
