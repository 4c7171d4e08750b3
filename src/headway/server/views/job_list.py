"""A page of the web page's list of jobs, with the outlook of each that waits.

Jobs are in order of their numbers and a page begins at a number, so new jobs shift no later page.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from msgspec import Struct
from msgspec.structs import asdict, replace

from headway import text
from headway.core.queries import Queries
from headway.core.reasons import waits
from headway.core.reasons.outlook import Outlook, Unforeseeable
from headway.model.jobs import State
from headway.model.limits import MAX_NUMBER
from headway.model.sentences import Sentence
from headway.model.views import JobInfo, moment
from headway.server.driver import Driver
from headway.server.forks import in_fork, slot_for
from headway.server.pacing import paced
from headway.server.views import answers
from headway.store.job_search import JobSearch
from headway.store.listings import Listings

PAGE_JOBS = 50
_MOST_JOBS_ON_LOOP = 2000
_MOST_WORKERS_ON_LOOP = 8
_MOST_BOOKINGS_ON_LOOP = 8
"""Each has a queue of its own to forecast."""


class OutlookInfo(Struct, frozen=True, kw_only=True):
    """It has either an `expected_start` or a sentence that says `why_unknown`."""

    reason_parts: Sentence
    expected_start: datetime | None = None
    at_earliest: bool = False
    """Whether the job only joins a queue at that time."""
    why_unknown: str | None = None
    jobs_ahead: int = 0


class JobRow(JobInfo, frozen=True, kw_only=True):
    outlook: OutlookInfo | None
    """None unless some of its tasks wait or are paused."""


class Found(Struct, frozen=True):
    jobs: list[JobInfo]
    """Newest first."""
    has_newer: bool
    has_older: bool


class JobPage(Struct, frozen=True, kw_only=True):
    jobs: list[JobRow]
    has_newer: bool
    has_older: bool
    running: int
    """How many jobs run, on any page and whatever the search."""


async def job_page(
    driver: Driver, search: JobSearch, before: int | None, after: int | None
) -> JobPage:
    found = await find_jobs(driver.reader.listings, search, before, after)
    outlooks = await outlooks_of(driver, found.jobs)
    rows = [
        JobRow(**asdict(replace(job, annotations={})), outlook=outlooks.get(job.id))
        for job in found.jobs
    ]
    return JobPage(
        jobs=rows,
        has_newer=found.has_newer,
        has_older=found.has_older,
        running=_count_running(driver.queries),
    )


async def find_jobs(
    listings: Listings, search: JobSearch, before: int | None = None, after: int | None = None
) -> Found:
    """The page that follows the number `after`, or else the one that precedes `before`."""
    matches = partial(listings.searcher.matches, search)
    if after is not None:
        ids = await _first(matches("newer", after), PAGE_JOBS + 1)
        has_newer = len(ids) > PAGE_JOBS
        has_older = bool(await _first(matches("older", after + 1), 1))
    else:
        ids = await _first(matches("older", before or MAX_NUMBER), PAGE_JOBS + 1)
        has_older = len(ids) > PAGE_JOBS
        has_newer = bool(before and await _first(matches("newer", before - 1), 1))
    return Found(listings.newest_first(ids[:PAGE_JOBS]), has_newer, has_older)


async def outlooks_of(driver: Driver, jobs: list[JobInfo]) -> dict[int, OutlookInfo]:
    """By id, for those of the jobs that have tasks which wait or are paused."""
    ids = [job.id for job in jobs if job.counts[State.WAITING] or job.counts[State.PAUSED]]
    if not ids or _is_small(driver.queries):
        return _outlooks(driver.queries, ids, driver.problem)
    async with slot_for("listing"):
        return await in_fork(_outlooks, driver.queries, ids, driver.problem)


def _is_small(queries: Queries) -> bool:
    """Whether outlooks are quick enough to work out on the event loop."""
    return (
        len(queries.jobs) <= _MOST_JOBS_ON_LOOP
        and len(queries.workers) <= _MOST_WORKERS_ON_LOOP
        and len(queries.bookings) <= _MOST_BOOKINGS_ON_LOOP
    )


def _outlooks(queries: Queries, ids: list[int], problem: str | None) -> dict[int, OutlookInfo]:
    """`problem` is why the server cannot store its state, if it cannot."""
    jobs = [job for id in ids if (job := queries.jobs.get(id)) and not job.finished]
    if problem:
        return {
            job.id: OutlookInfo(
                reason_parts=answers.reason(queries, job, None, problem).reason_parts,
                why_unknown="The server must be able to store its state first.",
            )
            for job in jobs
        }
    return {id: _outlook_info(outlook) for id, outlook in queries.outlooks(jobs).items()}


def _outlook_info(outlook: Outlook) -> OutlookInfo:
    info = OutlookInfo(
        reason_parts=text.in_parts(partial(text.explain, outlook.explanation)),
        jobs_ahead=outlook.jobs_ahead,
    )
    if isinstance(outlook.start, Unforeseeable):
        return replace(info, why_unknown=text.describe_unforeseeable(outlook.start))
    at_earliest = isinstance(outlook.explanation.cause, waits.NotBefore | waits.AwaitsBooking)
    return replace(info, expected_start=moment(outlook.start), at_earliest=at_earliest)


async def _first(matches: Iterable[int | None], most: int) -> list[int]:
    ids = []
    async for id in paced(matches):
        if id is not None:
            ids.append(id)
        if len(ids) == most:
            break
    return ids


def _count_running(queries: Queries) -> int:
    placed = {id for worker in queries.workers.values() for id in queries.timelines.jobs_on(worker)}
    return sum(queries.jobs[id].state is State.RUNNING for id in placed)
