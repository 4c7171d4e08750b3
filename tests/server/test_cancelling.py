"""A cancel of many jobs goes in slices, between which anything may happen."""

import asyncio

from headway.core.events import Cancel
from headway.server.services import cancelling


class PruningDriver:
    """As much of a driver as cancelling uses. All that has ended is pruned just before a turn."""

    def __init__(self, cluster):
        self.cluster, self.queries, self.reader = cluster, cluster.queries, cluster.reader

    def tell(self, news):
        self.cluster.post([news])

    async def ask_together(self, requests):
        pruner, soon = self.cluster.writer.pruner(), self.cluster.now + 1
        for jobs in pruner.old_jobs(soon, None):
            list(pruner.drop(jobs, soon))
        answers = []
        for request in requests:
            self.cluster.loop.ask(request, answers.append)
        assert self.cluster.loop.turn(self.cluster.wall_time)
        return answers


def test_a_job_that_is_pruned_before_its_slice_does_not_end_the_cancel(cluster, monkeypatch):
    monkeypatch.setattr(cancelling, "SLICE_JOBS", 1)
    jobs = [cluster.submit() for _ in range(3)]
    jobs[2].cancel()
    requests = [Cancel(job.id) for job in jobs]

    answers = asyncio.run(cancelling.cancel_together(PruningDriver(cluster), requests, None))

    assert [(answers[x].job, answers[x].tasks) for x in range(3)] == [(1, 1), (2, 1), (3, 0)]
    assert not cluster.queries.jobs
