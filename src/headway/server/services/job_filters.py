"""Choosing jobs by range, name and user: for a listing, or to cancel them together."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import json

from headway.core import events
from headway.model.errors import BadInputError, ForbiddenError
from headway.model.indexes import Indexes
from headway.model.names import JobReference, Span, parse_span
from headway.model.requests import JobFilter
from headway.model.units import plural
from headway.model.users import Caller
from headway.server.driver import Driver
from headway.server.pacing import paced
from headway.store.listings import JobChoice
from headway.store.reader import Reader

CancelRequest = events.Cancel | events.CancelSome


class CancelPlan(NamedTuple):
    named: list[CancelRequest]
    """For the jobs and tasks that were named one by one, in that order."""
    matched: list[CancelRequest]
    """For the other jobs, oldest first."""
    warnings: list[str]


async def list_jobs(
    reader: Reader, caller: Caller, which: JobFilter, finished: int | None
) -> list[bytes]:
    """Each job as JSON, oldest first."""
    spans = [*map(parse_span, which.jobs or ())]
    if any(span.tasks is not None for span in spans):
        raise BadInputError("This lists whole jobs. For a job's tasks, use `headway tasks`.")
    ranges = None if which.jobs is None else _ranges(reader, caller, spans)
    choice = JobChoice(which.state, _whose(caller, which), which.name, ranges)
    pages = paced(reader.listings.pages(choice, finished))
    encoded = {job.id: json.encode(job) async for page in pages for job in page}
    return [encoded[id] for id in sorted(encoded)]


async def plan_cancellation(
    driver: Driver,
    caller: Caller,
    which: JobFilter,
    own: Callable[[JobReference, int | None], int],
) -> CancelPlan:
    """`own` gives a job's number, and raises unless it has the task and the caller may end it."""
    reader = driver.reader
    spans = [parse_span(each) async for each in paced(which.jobs or ())]
    if which.jobs is None and not which.narrows:
        raise BadInputError("Say what to cancel: jobs, a range such as 10-20, --name or --mine.")
    if which.narrows and any(span.tasks is not None for span in spans):
        raise BadInputError("--name, --state, --user and --mine choose whole jobs, and not tasks.")
    user = _whose(caller, which) or caller.name
    if user != caller.name and not caller.admin:
        raise ForbiddenError(f"Only {user} and the administrator may cancel {user}'s jobs.")

    named: list[CancelRequest] = []
    if not which.narrows:
        named = [
            _request(span, own) async for span in paced(spans) if not isinstance(span.jobs, range)
        ]
        spans = [span for span in spans if isinstance(span.jobs, range)]

    ranges = None if which.jobs is None else _ranges(reader, caller, spans)
    matched: list[CancelRequest] = []
    left = 0
    whole = {x.job for x in named if isinstance(x, events.Cancel) and x.index is None}
    choice = JobChoice(which.state, name=which.name, ranges=ranges)
    async for page in paced(reader.listings.pages(choice, finished=0)):
        for job in page:
            if job.id in whole:
                continue
            if job.user == user and caller.may_access(user, driver.job(job.id).spec.account):
                matched.append(events.Cancel(job.id))
            else:
                left += 1
    warnings = []
    if left and not (which.user or which.mine):
        remedy = " To cancel them, add --user NAME." if caller.admin else ""
        warnings.append(f"This passes over {plural(left, 'job')} of other users.{remedy}")
    return CancelPlan(named, matched, warnings)


def _whose(caller: Caller, which: JobFilter) -> str | None:
    if which.mine and which.user:
        raise BadInputError("--mine and --user contradict each other. Give one of them.")
    return caller.name if which.mine else which.user


def _ranges(reader: Reader, caller: Caller, spans: list[Span]) -> list[range]:
    """The job numbers that some spans cover, as ranges that ascend and do not overlap."""
    ranges = []
    for span in spans:
        if isinstance(span.jobs, range):
            ranges.append(span.jobs)
        elif id := reader.last_job(caller.name) if span.jobs == "last" else span.jobs:
            ranges.append(range(id, id + 1))
    merged: list[range] = []
    for each in sorted(ranges, key=lambda x: x.start):
        if merged and each.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    return merged


def _request(span: Span, own: Callable[[JobReference, int | None], int]) -> CancelRequest:
    assert not isinstance(span.jobs, range)
    if isinstance(span.tasks, range):
        return events.CancelSome(own(span.jobs, None), Indexes([span.tasks]))
    return events.Cancel(own(span.jobs, span.tasks), span.tasks)
