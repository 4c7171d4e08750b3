"""What a pilot offers of its Dask worker."""

from dataclasses import replace
from math import inf

from headway.sites.dask.headway_helper.grants import DaskWorker, grant

UNSTATED = dict.fromkeys(("cpus", "memory", "gpus", "lifetime"))


def worker(gpus=None, machine="a", end=inf):
    return DaskWorker(
        name="", threads=4, memory=900, gpus=gpus, machine=[machine], started=0, end=end, claim=None
    )


def gpus_of_each(workers, stated=None):
    """Start a pilot on each worker in turn."""
    for number, each in enumerate(workers):
        gpus = grant(each, workers, UNSTATED | {"gpus": stated}, is_new=False)["gpus"]
        workers[number] = replace(each, claim={"gpus": gpus, "ending": None})
    return [each.claim["gpus"] for each in workers]


def test_a_site_can_only_lower_what_a_worker_has():
    terms = ({}, {"cpus": 2, "memory": 500}, {"cpus": 8, "memory": 2000})

    grants = [grant(worker(), [], UNSTATED | x, is_new=False) for x in terms]

    assert [(x["cpus"], x["memory"]) for x in grants] == [(4, 900), (2, 500), (4, 900)]


def test_each_of_dask_cudas_workers_gives_the_gpu_that_it_lists_first():
    assert gpus_of_each([worker(["1", "0"]), worker(["0", "1"])]) == [["1"], ["0"]]


def test_no_gpu_is_offered_twice_on_one_machine():
    assert gpus_of_each([worker(["0"]), worker(["0"]), worker(["0"], "b")]) == [["0"], [], ["0"]]


def test_a_worker_that_names_no_gpus_has_only_those_that_the_site_states():
    assert gpus_of_each([worker()]) == [[]]
    assert gpus_of_each([worker(), worker()], stated=2) == [["0", "1"], []]


def test_a_walltime_counts_from_the_start_of_a_worker_that_was_made_for_the_pilot():
    hour = UNSTATED | {"lifetime": 3600}

    assert grant(worker(), [], hour, is_new=True)["end"] == 3570
    assert grant(worker(), [], hour, is_new=False)["end"] == inf
    assert grant(worker(end=100), [], hour, is_new=True)["end"] == 100
