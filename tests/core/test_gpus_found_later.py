"""A worker that offers more GPUs, or says more of them, than it did when it joined."""

from msgspec.structs import replace

from headway.model.gpus import GpuSpec
from tests.cluster import GB

A100 = GpuSpec("A100", 40 * GB)


def gpus(job):
    return [attempt.gpus for attempt in job.attempts]


def test_waiting_work_takes_them_and_running_work_goes_on(cluster):
    worker = cluster.add_worker(cpus=4, gpus=1)
    sweep = cluster.submit(gpus=1, tasks=3, run=100)

    worker.find_gpus(A100, A100)
    cluster.run_for(1)

    assert gpus(sweep) == [("0",), ("1",), ("2",)]
    cluster.restart_server()
    cluster.run_until(102)
    assert (sweep.state, [x.number for x in sweep.attempts]) == ("succeeded", [1, 1, 1])


def test_a_booking_that_has_begun_keeps_its_size(cluster):
    worker = cluster.add_worker(cpus=4, gpus=1)
    booking = cluster.book(gpus=1, cpus=2, start=0, end=500)
    inside = cluster.submit(in_=booking, gpus=1, tasks=2, run=100)

    worker.find_gpus(A100)
    outside = cluster.submit(gpus=1, run=1)
    cluster.run_until(300)

    assert (gpus(inside), gpus(outside)) == ([("0",), ("0",)], [("1",)])


def test_a_gpu_that_was_withheld_stays_so_and_a_lifetime_bounds_the_new_one(cluster):
    worker = cluster.add_worker(cpus=4, gpus=1, lifetime=100)
    cluster.submit(run=50, time=60)
    worker.find_gpus(A100)
    worker.used_by_hand("0")

    long, short = cluster.submit(gpus=1, time=200), cluster.submit(gpus=1, time=20, run=1)

    assert (gpus(long), gpus(short)) == ([], [("1",)])


def test_an_offer_that_has_changed_in_any_other_way_is_not_taken(cluster):
    offer = cluster.add_worker(cpus=4, gpus=2).profile.offer
    changes = [{}, {"gpus": ("0",)}, {"gpus": ("1", "0", "2")}, {"cpus": 5, "gpus": tuple("012")}]

    assert not any(replace(offer, **change).enlarges(offer) for change in changes)
    assert replace(offer, gpu_specs={"0": A100}).enlarges(offer)
