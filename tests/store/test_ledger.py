from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from headway.model.measurements import UNMEASURED, Figures, Measurements
from headway.server.views.usage import usage
from tests.virtual_worker import Process

HALF_BUSY = Measurements(mean=Figures(gpus=0.5))


def report_of(cluster, since=0, until=1e9, live=UNMEASURED):
    figures = SimpleNamespace(of_attempt=lambda worker, key: live)
    return usage(cluster.queries, cluster.reader, figures, since, until, cluster.now)


def gpu_time(cluster, **how):
    (user,) = report_of(cluster, **how).users
    return user.gpu_seconds, user.measured_gpu_seconds, user.used_gpu_seconds


def used(cluster, since=0, until=1e9):
    report = report_of(cluster, since, until)
    return {
        x.user: (x.cpu_seconds, x.gpu_seconds, x.booked_cpu_seconds, x.booked_gpu_seconds)
        for x in report.users
    }


def test_a_period_counts_only_its_own_part_of_what_has_ended_and_of_what_runs(cluster):
    cluster.add_worker(cpus=8, gpus=2)
    cluster.submit(user="u", cpus=2, gpus=1, run=1000)
    cluster.submit(user="v", at=500)
    cluster.run_until(2000)

    assert used(cluster) == {"u": (2000, 1000, 0, 0), "v": (1500, 0, 0, 0)}
    assert used(cluster, 900, 1100) == {"u": (200, 100, 0, 0), "v": (200, 0, 0, 0)}
    assert used(cluster, 1000, 1001) == {"v": (1, 0, 0, 0)}


def test_a_paused_task_keeps_its_gpus_and_not_its_cpus(cluster):
    cluster.add_worker(gpus=1)
    job = cluster.submit(gpus=1, run=100)
    cluster.run_until(40)
    job.pause()
    cluster.run_until(90)
    assert used(cluster) == {"u": (40, 90, 0, 0)}

    cluster.restart_server()
    job.resume()
    cluster.run_until(500)

    assert used(cluster) == {"u": (100, 150, 0, 0)}


def test_every_node_and_every_attempt_counts_and_the_servers_downtime_does_not(cluster):
    workers = [cluster.add_worker(), cluster.add_worker()]
    cluster.submit(nodes=2, run=10, code=1, retries=1)
    cluster.run_until(15)

    cluster.restart_server(reconnect=False)
    cluster.run_until(50)
    for worker in workers:
        worker.connect()
    cluster.run_for(1)

    assert used(cluster) == {"u": (40, 0, 0, 0)}


def test_a_booking_counts_for_as_long_as_it_was_held(cluster):
    cluster.add_worker(cpus=4, gpus=2)
    booking = cluster.book(cpus=2, gpus=1, start=100, end=1000)
    cluster.book(start=5000, end=6000).cancel()
    cluster.book(start=7000, end=8000)

    cluster.run_until(200)
    assert used(cluster) == {"u": (0, 0, 200, 100)}
    cluster.run_until(300)
    booking.cancel()
    cluster.run_until(400)
    assert used(cluster) == {"u": (0, 0, 400, 200)}


def test_a_part_counts_as_the_share_that_it_was_granted(cluster):
    cluster.add_worker(cpus=4, gpus=1)
    cluster.submit(gpus=0.25, run=100)
    cluster.book(cpus=1, gpus=0.5, start=100, end=300)

    cluster.run_until(40)
    assert used(cluster) == {"u": (40, 10, 0, 0)}
    cluster.run_until(400)
    assert used(cluster) == {"u": (100, 25, 200, 100)}


def test_gpu_time_used_leaves_out_pauses_and_is_null_until_some_is_measured(cluster, monkeypatch):
    cluster.add_worker(gpus=1)
    cluster.submit(gpus=1, run=100)
    cluster.run_until(100)
    assert gpu_time(cluster) == (100, 0, None)

    outcome = Process.outcome
    monkeypatch.setattr(Process, "outcome", lambda *x: replace(outcome(*x), use=HALF_BUSY))
    job = cluster.submit(gpus=1, run=100)
    cluster.run_until(140)
    job.pause()
    cluster.run_until(200)
    assert gpu_time(cluster, live=HALF_BUSY) == (200, 100, 20)

    job.resume()
    cluster.run_until(500)
    assert gpu_time(cluster) == (260, 160, 50)


def test_a_sweep_takes_few_rows_and_pruning_changes_nothing(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit(tasks=1000, run=0.25)
    cluster.run_until(1000)

    assert [*cluster.writer.pruner().drop([1], 1e9)] == [1]

    assert used(cluster)["u"][0] == pytest.approx(250)
    assert cluster.database.execute("SELECT count(*) FROM ledger").fetchone()[0] <= 5
