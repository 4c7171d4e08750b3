"""Seeded runs of random requests and faults. The cluster checks every invariant at every step."""

import os
import random
from contextlib import suppress

import pytest

from headway.model.errors import HeadwayError
from tests.cluster import GB, Cluster

SEEDS = range(int(os.environ.get("SEEDS", 60)))


class Scenario:
    def __init__(self, cluster, seed):
        self.cluster, self.random, self.jobs = cluster, random.Random(seed), []
        for name in ("a", "b")[: self.random.randint(1, 2)]:
            self.add_worker(name)

    def add_worker(self, name):
        self.cluster.add_worker(cpus=4, memory=8 * GB, gpus=2, name=name, licence=1)

    def submit(self, fallible=True):
        pick = self.random.choice
        seconds, bad = pick([0.01, 0.2, 3, 40]), pick([0, 0, 3, 7]) * fallible
        terms = {
            "tasks": pick([1, 1, 3, 40 if seconds < 1 else 5]),
            "run": lambda index, _: seconds * (1 + index % 3) / 2,
            "code": lambda index, attempt: int(bad and (index + attempt) % bad == 0),
            "stubborn": pick([False, True]),
            "user": pick(["u", "v"]),
            "cpus": pick([1, 1, 2, 4]),
            "memory": pick([0, 0, GB, 5 * GB]),
            "gpus": pick([0, 0, 0, 1, 2]),
            "resources": pick([(), (), (), (("licence", 1),)]),
            "time": pick([None, None, 100, 2 if fallible else 500]),
            "grace": pick([0.0, 2.0]),
            "priority": pick([0, 0, 1]),
            "retries": pick([0, 0, 2]),
            "no_rerun": self.random.random() < 0.15,
            "max_parallel": pick([None, None, 2]),
            "max_failures": pick([None, None, 2]),
        }
        for kind in ("after", "after_any", "after_each"):
            if self.jobs and self.random.random() < 0.2:
                terms[kind] = [pick(self.jobs)]
        with suppress(HeadwayError):
            self.jobs.append(self.cluster.submit(**terms))

    def request(self):
        if not self.jobs:
            return
        pick, job = self.random.choice, self.random.choice(self.jobs[-6:])
        requests = [
            lambda: job.cancel(pick([None, 1, 2, 20])),
            job.pause,
            job.resume,
            job.resume,
            lambda: job.update(time=pick([None, 1, 200]), memory=pick([None, GB, 7 * GB])),
            lambda: job.update(priority=pick([-1, 2]), max_parallel=pick([None, 1, 8])),
            lambda: job.retry(pick([None, None, 2]), cancelled=pick([False, True])),
        ]
        with suppress(HeadwayError):
            pick(requests)()

    def server_fault(self):
        if self.random.random() < 0.5:
            self.cluster.crash_before_sending = True
        else:
            self.cluster.restart_server()

    def worker_fault(self):
        worker = self.random.choice(self.cluster.workers)
        fault = self.random.choice(["kill", "freeze", "disconnect", "connect", "connect"])
        if fault == "kill":
            worker.kill()
            self.add_worker(worker.profile.name)
        elif fault == "freeze":
            worker.frozen = not worker.frozen
        else:
            getattr(worker, fault)()

    def unreliable_network(self):
        choices = [[0.0]] * 12 + [[0.03]] * 4 + [[], [0.0, 0.5], [2.0]]
        self.cluster.delays = lambda: self.random.choice(choices)

    def play(self, steps):
        for _ in range(60):
            self.random.choice(steps)()
            self.cluster.run_for(self.random.choice([0, 0, 0.02, 0.3, 2, 2, 30]))
            for job in self.jobs[-4:]:
                assert job.why().reason.endswith(".")

    def calm_down(self):
        self.cluster.delays = lambda: [0.0]
        for worker in self.cluster.workers:
            worker.frozen = False
            if not worker.peer:
                worker.connect()
        for job in self.jobs:
            with suppress(HeadwayError):
                job.resume()
        for _ in range(100):
            self.cluster.run_for(100)
            if not self.cluster.scheduler.world.jobs:
                break
        assert [job.why() for job in self.jobs if not job.state.finished] == []
        assert not any(worker.processes for worker in self.cluster.workers)


@pytest.mark.parametrize("seed", SEEDS)
def test_all_work_ends_with_one_result_whatever_happens(cluster, seed):
    scenario = Scenario(cluster, seed)
    if seed % 2:
        scenario.unreliable_network()

    faults = [scenario.server_fault, scenario.worker_fault]
    scenario.play([scenario.submit] * 3 + [scenario.request] * 3 + faults)
    scenario.calm_down()

    for job in scenario.jobs:
        attempts = job.attempts
        assert all(attempt.outcome for attempt in attempts)
        good = [a.index for a in attempts if not (a.outcome.failure or a.outcome.interrupted)]
        assert len(good) == len(set(good)) == job.counts.get("succeeded", 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_server_crashes_alone_repeat_nothing(cluster, seed):
    scenario = Scenario(cluster, seed)
    cluster.delays = lambda: [0.01]

    scenario.play([lambda: scenario.submit(fallible=False), scenario.server_fault])
    scenario.calm_down()

    for job in scenario.jobs:
        assert job.state == "succeeded"
        assert job.runs == dict.fromkeys(job.stored.tasks.indexes, 1)


def test_the_same_events_give_the_same_history():
    def history():
        scenario = Scenario(Cluster(), seed=1)
        scenario.unreliable_network()
        scenario.play([scenario.submit, scenario.request, scenario.worker_fault])
        attempts = [job.attempts for job in scenario.jobs]
        scenario.cluster.database.close()
        return attempts

    first = history()

    assert any(first)
    assert first == history()
