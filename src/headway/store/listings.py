"""Choosing jobs for a listing, a page at a time. Each page is quick to read, and may be empty.

Commits may come between two pages, so a job that ends meanwhile may be on both.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain
from math import inf
from typing import Any, NamedTuple

from msgspec import json

from headway.core.state.job import Progress
from headway.model.jobs import State
from headway.model.limits import MAX_NUMBER
from headway.model.views import JobInfo, moment
from headway.store.database import explained
from headway.store.job_search import JobSearcher

PAGE_JOBS = 500
LISTING = "SELECT id, name, user, state, counts, summary, progress, annotations FROM jobs"

_AMONG = "id IN (SELECT value FROM json_each(:ids))"
_EVERY_JOB = [range(MAX_NUMBER)]
_decode_counts = json.Decoder(dict[State, int]).decode
decode_progress = json.Decoder(Progress).decode


class JobChoice(NamedTuple):
    """The jobs that meet all that is given."""

    state: State | None = None
    user: str | None = None
    name: str | None = None
    """It may be a pattern."""
    ranges: list[range] | None = None
    """Of job numbers, ascending."""


class Listings:
    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path
        self.searcher = JobSearcher(database, path)

    def pages(self, choice: JobChoice, finished: int | None) -> Iterator[list[JobInfo]]:
        """The unfinished jobs and so many of the latest to finish, or all, in no stated order."""
        ranges = _EVERY_JOB if choice.ranges is None else choice.ranges
        if finished is None:
            yield from (self._infos(choice, ids) for ids in self._ids_in(ranges, "TRUE"))
            return
        yield from (self._infos(choice, ids) for ids in self._ids_in(ranges, "ended IS NULL"))
        if finished and choice.ranges is None:
            yield from self._latest(choice, self._ids_ended_since(-inf), finished)
        elif finished:
            ends: list[tuple[float, int]] = []
            for ids in self._ids_in(ranges, "ended IS NOT NULL"):
                ends += self._all(f"SELECT ended, id FROM jobs WHERE {_AMONG}", ids=_array(ids))
                yield []
            latest = [id for _, id in sorted(ends, reverse=True)]
            pages = (latest[x : x + PAGE_JOBS] for x in range(0, len(latest), PAGE_JOBS))
            yield from self._latest(choice, pages, finished)

    def recent(
        self, since: float | None, user: str | None, name: str | None
    ) -> Iterator[list[int]]:
        """The unfinished jobs, and those that have ended since a time. `name` is no pattern."""
        query = f"""
            SELECT id FROM jobs WHERE {_AMONG}
            AND user = coalesce(:user, user) AND name = coalesce(:name, name)
        """
        pages = self._ids_in(_EVERY_JOB, "ended IS NULL")
        for ids in pages if since is None else chain(pages, self._ids_ended_since(since)):
            yield [id for (id,) in self._all(query, ids=_array(ids), user=user, name=name)]

    def newest_first(self, ids: list[int]) -> list[JobInfo]:
        return self._infos(JobChoice(), ids, "id DESC")

    def existing(self, ids: list[int]) -> list[int]:
        query = f"SELECT id FROM jobs WHERE {_AMONG} ORDER BY id"
        return [id for (id,) in self._all(query, ids=_array(ids))] if ids else []

    def ended_unsuccessfully(self, ids: list[int]) -> list[int]:
        query = f"SELECT id FROM jobs WHERE {_AMONG} AND ended IS NOT NULL AND state != :succeeded"
        return [id for (id,) in self._all(query, ids=_array(ids), succeeded=State.SUCCEEDED)]

    def _latest(
        self, choice: JobChoice, latest_first: Iterable[list[int]], most: int
    ) -> Iterator[list[JobInfo]]:
        for ids in latest_first:
            infos = self._infos(choice, ids, "ended DESC, id DESC", most)
            yield infos
            if not (most := most - len(infos)):
                return

    def _ids_in(self, ranges: list[range], condition: str) -> Iterator[list[int]]:
        query = f"""
            SELECT id FROM jobs WHERE {condition} AND id >= :start AND id < :stop
            ORDER BY id LIMIT {PAGE_JOBS}
        """
        for span in ranges:
            start, is_full = span.start, True
            while is_full:
                ids = [id for (id,) in self._all(query, start=start, stop=span.stop)]
                yield ids
                if is_full := len(ids) == PAGE_JOBS:
                    start = ids[-1] + 1

    def _ids_ended_since(self, since: float) -> Iterator[list[int]]:
        """Latest first. Many jobs may have ended in one turn, and so at the same time."""
        query = f"""
            SELECT ended, id FROM jobs WHERE ended = :ended AND id < :id UNION ALL
            SELECT ended, id FROM jobs WHERE ended < :ended AND ended >= :since
            ORDER BY ended DESC, id DESC LIMIT {PAGE_JOBS}
        """
        ended, id = inf, 0
        while rows := self._all(query, ended=ended, id=id, since=since):
            yield [id for _, id in rows]
            ended, id = rows[-1]

    def _infos(
        self, choice: JobChoice, ids: list[int], order: str = "id", most: int = PAGE_JOBS
    ) -> list[JobInfo]:
        query = f"""
            {LISTING} WHERE {_AMONG}
            AND state = coalesce(:state, state) AND user = coalesce(:user, user)
            AND (:name IS NULL OR name = :name OR name GLOB replace(:name, '[!', '[^'))
            ORDER BY {order} LIMIT :most
        """
        return [*map(job_info, self._all(query, ids=_array(ids), most=most, **choice._asdict()))]

    def _all(self, query: str, **values: object) -> list[Any]:
        with explained(self._path):
            return self._database.execute(query, values).fetchall()


def _array(ids: list[int]) -> str:
    return json.encode(ids).decode()


def job_info(row: Any) -> JobInfo:
    id, name, user, state, encoded_counts, summary, encoded_progress, annotations = row
    counts, progress = _decode_counts(encoded_counts), decode_progress(encoded_progress)
    return JobInfo(
        id=id,
        name=name,
        user=user,
        state=State(state),
        promise=progress.promise,
        tasks=sum(counts.values()),
        counts=counts,
        command=summary,
        submitted=moment(progress.submitted),
        started=moment(progress.started),
        ended=moment(progress.ended),
        annotations=json.decode(annotations) if annotations else {},
    )
