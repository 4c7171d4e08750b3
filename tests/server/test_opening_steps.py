"""A task may ask for a step in itself before the report of its start has reached the server."""

import asyncio
from types import SimpleNamespace

import pytest

from headway.core.events import Reported
from headway.core.queries import Stage
from headway.model.errors import RefusedError
from headway.model.messages import StepReply
from headway.model.step_api import NewStep
from headway.model.steps import Done
from headway.model.users import Account, Caller
from headway.server.services.steps import StepService


class Driver:
    """As much of a driver as opening a step uses, on the cluster's clock. Every step opens."""

    def __init__(self, cluster):
        self.cluster, self.queries, self.report_hooks = cluster, cluster.queries, []

    def job(self, id):
        return self.queries.jobs[id]

    def tell(self, news):
        self.cluster.post([news])

    def check_open(self):
        pass

    async def until(self, condition, timeout):
        give_up_at = self.cluster.now + timeout
        while not condition() and self.cluster.now < give_up_at:
            self.cluster.run_for(0.125)

    def query_worker(self, worker, call):
        for hook in self.report_hooks:
            hook(Reported(worker, [], [StepReply(call.id, Done(), "deputy")]))


def open_step(cluster, job):
    driver = Driver(cluster)
    jobs = SimpleNamespace(job=lambda caller, id, index: driver.job(id))
    step = NewStep(key="0" * 32, argv=["true"])
    return asyncio.run(StepService(driver, jobs).open(Caller("u", Account()), job.id, step))


def job_on_its_way(cluster, seconds_each_way):
    cluster.add_worker()
    cluster.delays = lambda: [seconds_each_way]
    job = cluster.submit()
    assert job.stored.tasks.stage(1) is Stage.QUEUED
    return job


def test_it_waits_for_the_report_and_no_longer(cluster):
    job = job_on_its_way(cluster, seconds_each_way=0.25)

    assert open_step(cluster, job).startswith("1.1.")
    assert 0.5 <= cluster.now < 1


def test_it_is_refused_if_the_report_takes_over_a_second(cluster):
    job = job_on_its_way(cluster, seconds_each_way=2)

    with pytest.raises(RefusedError, match="is waiting"):
        open_step(cluster, job)
    assert cluster.now == 1


def test_a_task_that_no_worker_has_is_refused_at_once(cluster):
    with pytest.raises(RefusedError, match="is waiting"):
        open_step(cluster, cluster.submit())
    assert cluster.now == 0
