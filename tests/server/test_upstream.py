"""Finding the maker of an input takes as few steps at the end of a long chain as of a short one."""

import asyncio
from types import SimpleNamespace

import pytest

from headway.core import events
from headway.core.scheduler import Scheduler
from headway.model.jobs import JobSpec
from headway.server.submission.upstream import Upstream

LINKS = 300


@pytest.mark.parametrize(("declares", "most_per_link"), [(True, 2), (False, 11)])
def test_a_link_of_a_chain_reads_only_the_nearest_jobs(declares, most_per_link, monkeypatch):
    scheduler, read = Scheduler(events.Snapshot(), 0.0), []

    def outputs_of(_reader, job):
        read.append(job.id)
        return {b"/work/%d" % job.id} if declares else set()

    monkeypatch.setattr("headway.server.submission.upstream.Outputs", outputs_of)
    upstream = Upstream(SimpleNamespace(job=scheduler.queries.jobs.__getitem__, reader=None))
    scheduler.handle([events.Submit(JobSpec(user="u", name="first"))], 0.0)
    for last in range(1, LINKS):
        spec = JobSpec(user="u", name="link", after=(last,))
        inputs = {b"/work/1", b"/work/%d" % last}
        left, is_unsure = asyncio.run(upstream.unpromised(spec, inputs))
        assert (left, is_unsure) == ((set(), False) if declares else (inputs, True))
        scheduler.handle([events.Submit(spec)], 0.0)

    assert len(read) <= most_per_link * LINKS
