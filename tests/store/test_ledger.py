import pytest

from headway.server.views.usage import usage


def used(cluster, since=0, until=1e9):
    report = usage(cluster.queries, cluster.reader, since, until, cluster.now)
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


def test_a_sweep_takes_few_rows_and_pruning_changes_nothing(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit(tasks=1000, run=0.25)
    cluster.run_until(1000)

    assert cluster.writer.prune(1e9) == [1]

    assert used(cluster)["u"][0] == pytest.approx(250)
    assert cluster.database.execute("SELECT count(*) FROM ledger").fetchone()[0] <= 5
