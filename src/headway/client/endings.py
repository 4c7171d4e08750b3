"""Learning which of many jobs have ended, at a cost that does not grow with those that have not."""

import threading
import time
from collections.abc import Iterable
from math import inf

from headway.client.keywords import AnyJob, Duration, reference, seconds
from headway.client.transport import Transport
from headway.model.endings import Endings
from headway.model.errors import BadInputError
from headway.model.views import JobInfo

JOBS_PER_REQUEST = 1000
_LONG_POLL_SECONDS = 30.0
_PAUSE_SECONDS_PER_JOB = 0.005
_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 0.1, 1.0
"""Requests are spaced out, so that many endings share one: the more so, the more jobs are left."""


class EndWatcher:
    """Made by `Client.end_watcher`. Any thread may add jobs, and one at a time may take them."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._watched: set[int] = set()
        self._unchecked: set[int] = set()
        """The watched jobs that may have ended before the cursor."""
        self._cursor = ""
        self._asked_at = -inf

    def add(self, job: AnyJob) -> None:
        id = _number_of(job)
        with self._lock:
            if id not in self._watched:
                self._watched.add(id)
                self._unchecked.add(id)

    def discard(self, job: AnyJob) -> None:
        with self._lock:
            self._watched.discard(_number_of(job))

    def take(self, timeout: Duration | None = None) -> list[int]:
        """Wait until some watched jobs have ended, and return their numbers. Each comes once.

        A job that does not exist, as when it has been pruned, counts as ended. The list is empty
        when the time is up, or if no job is watched. One that had ended already when another thread
        added it may come only with the next call.
        """
        end = time.monotonic() + (inf if timeout is None else seconds(timeout))
        while self._watched:
            pause = max(len(self._watched) * _PAUSE_SECONDS_PER_JOB, _LEAST_PAUSE_SECONDS)
            due = min(self._asked_at + min(pause, _MOST_PAUSE_SECONDS), end)
            time.sleep(max(due - time.monotonic(), 0))
            self._asked_at = time.monotonic()
            if (ended := self._ask(end)) or time.monotonic() >= end:
                return ended
        return []

    def _ask(self, end: float) -> list[int]:
        """After an error all is as it was, so no ending is lost."""
        with self._lock:
            unchecked, self._unchecked = self._unchecked, set()
        try:
            return self._take_ended(unchecked, end)
        except BaseException:
            with self._lock:
                self._unchecked |= unchecked
            raise

    def _take_ended(self, unchecked: set[int], end: float) -> list[int]:
        def seconds_left() -> float:
            left = 0 if unchecked else min(end - time.monotonic(), _LONG_POLL_SECONDS)
            return round(max(left, 0), 3)

        news = self._transport.call(
            "GET", "/endings", Endings, cursor=self._cursor, timeout=seconds_left
        )
        with self._lock:
            # A job of the news may have been retried, or added again, since it ended.
            doubtful = self._watched & (self._watched if news.jobs is None else {*news.jobs})
            doubtful |= self._watched & unchecked
        ended = ended_among(self._transport, doubtful)
        with self._lock:
            self._cursor = news.cursor
            ended = [id for id in ended if id in self._watched]  # One may have been discarded.
            self._watched.difference_update(ended)
        return ended


def ended_among(transport: Transport, jobs: Iterable[int]) -> list[int]:
    """The given jobs that have ended or do not exist, in order."""
    ids = sorted(jobs)
    unfinished: set[int] = set()
    for first in range(0, len(ids), JOBS_PER_REQUEST):
        part = ",".join(map(str, ids[first : first + JOBS_PER_REQUEST]))
        infos = transport.call("GET", "/jobs", list[JobInfo], ids=part, finished=0)
        unfinished.update(info.id for info in infos)
    return [id for id in ids if id not in unfinished]


def _number_of(job: AnyJob) -> int:
    if (id := reference(job)) == "last":
        raise BadInputError("`last` may be another job later. Give the job, or its number.")
    return id
