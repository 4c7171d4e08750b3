"""The one thread that follows an executor's jobs. It lives while any has a future to resolve.

Python waits for it at exit, as it does for the standard executors.
"""

import atexit
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from headway.client.functions.futures import Calls
from headway.client.transport import RETRY_SECONDS, Transport, warn
from headway.client.waiting import LONG_POLL_SECONDS
from headway.model.calls import MAX_JOBS_PER_REQUEST, CallsQuery, CallUpdates, ChangedJobs
from headway.model.errors import HeadwayError, TaskError, UnavailableError
from headway.model.units import format_duration

OUTAGE_SECONDS = 600.0
"""For how long futures wait for a server that has been stopped, or cannot be reached."""

_busy: set["Watcher"] = set()
"""The watchers whose thread is alive. None is in a forked child."""
os.register_at_fork(after_in_child=_busy.clear)


class Watcher:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.RLock()
        self._jobs: dict[int, Calls] = {}
        self._thread: threading.Thread | None = None
        self._is_idle = threading.Event()

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Submit and `add` a job within this, so that no news of it is taken for a stranger's."""
        with self._lock:
            yield

    def add(self, calls: Calls) -> None:
        with self._lock:
            self._jobs[calls.job.id] = calls
            if self not in _busy:
                self._thread = threading.Thread(target=self._run, name="headway", daemon=True)
                self._is_idle.clear()
                _busy.add(self)
                self._thread.start()

    def cancel_all(self, even_running: bool) -> None:
        """The latest go first, so that none starts in the room that an earlier one has left."""
        for calls in reversed(self._select(None)):
            calls.cancel_all(even_running)

    def refresh(self, jobs: Iterable[int] | None = None) -> None:
        """Bring the futures of these jobs up to date, or of all."""
        selected = self._select(jobs)
        for start in range(0, len(selected), MAX_JOBS_PER_REQUEST):
            self._update({x.job.id: x for x in selected[start : start + MAX_JOBS_PER_REQUEST]})

    def wait(self) -> None:
        """Return when every future is done. Ctrl-C cancels their tasks."""
        is_callback = threading.current_thread() is self._thread  # It cannot wait for itself.
        if is_callback or self not in _busy:
            return
        try:
            self._is_idle.wait()
        except KeyboardInterrupt:
            self.cancel_all(even_running=True)
            raise

    def _select(self, jobs: Iterable[int] | None) -> list[Calls]:
        with self._lock:
            if jobs is None:
                return list(self._jobs.values())
            return [self._jobs[id] for id in jobs if id in self._jobs]

    def _update(self, jobs: dict[int, Calls]) -> None:
        has_more = True
        while has_more:
            query = CallsQuery([calls.known() for calls in jobs.values()])
            answer = self._transport.call("POST", "/calls/updates", CallUpdates, query)
            for update in answer.updates:
                jobs[update.job].apply(update)
            for id in answer.gone:
                jobs[id].fail_all(TaskError(f"Job {id} was deleted before its results were read."))
            has_more = answer.has_more

    def _run(self) -> None:
        cursor = ""
        while True:
            try:
                changed = self._follow_through_outage(cursor)
            except BaseException as error:  # No future may be left without a thread to resolve it.
                for calls in self._select(None):
                    calls.fail_all(_lost_track(calls, error))
                changed = ChangedJobs(jobs=None, cursor="")
            if not self._forget_done(changed.jobs):
                return
            cursor = changed.cursor

    def _follow_through_outage(self, cursor: str) -> ChangedJobs:
        """A server that was stopped on purpose is waited for, and not started again from here."""
        try:
            return self._follow(self._transport, cursor)
        except UnavailableError as error:
            warn(f"{error} Futures wait up to {format_duration(OUTAGE_SECONDS)} for it.")
        give_up_at = time.monotonic() + OUTAGE_SECONDS
        while True:
            time.sleep(RETRY_SECONDS)
            try:
                return self._follow(self._transport.impatient(), cursor="")
            except UnavailableError:
                if time.monotonic() > give_up_at:
                    raise

    def _follow(self, transport: Transport, cursor: str) -> ChangedJobs:
        """Wait until some jobs have changed, and bring their futures up to date."""
        changed = transport.call(
            "GET", "/calls/changes", ChangedJobs, cursor=cursor, timeout=LONG_POLL_SECONDS
        )
        self.refresh(changed.jobs)
        return changed

    def _forget_done(self, jobs: Iterable[int] | None) -> bool:
        """Returns whether any job is left. If none is, the thread must end."""
        done = [calls.job.id for calls in self._select(jobs) if calls.is_done]
        with self._lock:
            for id in done:
                del self._jobs[id]
            if self._jobs:
                return True
            self._thread = None
            _busy.discard(self)
            self._is_idle.set()
            return False


def _lost_track(calls: Calls, cause: BaseException) -> HeadwayError:
    text = str(cause) if isinstance(cause, HeadwayError) else repr(cause)
    error = TaskError(f"Job {calls.job.id} can no longer be followed, and may run on. {text}")
    error.__cause__ = cause
    return error


@atexit.register
def _finish() -> None:
    """Wait for all futures, or cancel their tasks if Ctrl-C has ended the program."""
    # At a prompt, the last exception may be long past.
    is_interrupted = getattr(sys, "last_type", None) is KeyboardInterrupt and not hasattr(
        sys, "ps1"
    )
    try:
        if not is_interrupted:
            for watcher in list(_busy):
                watcher.wait()
    finally:
        for watcher in list(_busy):
            watcher.cancel_all(even_running=True)
