"""Bringing back the finished jobs that a request needs, since the scheduler forgets them."""

from headway.core.events import Event, JobRequest, Request, Retry, Submit, Unarchive
from headway.core.world import World
from headway.store.reader import Reader


def with_its_jobs(request: Request, world: World, reader: Reader) -> list[Event]:
    """The events that put a request to the scheduler."""
    if not isinstance(request, JobRequest):
        return [request]
    if isinstance(request, Submit):
        ids = request.spec.dependencies
    elif isinstance(request, Retry):
        ids = reader.affected_by_retry(request.job)
    else:
        ids = [request.job]
    jobs = [world.jobs.get(id) or reader.job(id) for id in ids if reader.has_job(id)]
    return [Unarchive(jobs), request]
