"""The futures of one job's calls: resolving them, and cancelling them."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from headway.client.functions.replies import outcome
from headway.client.job import Job
from headway.client.transport import Transport
from headway.model.calls import CallUpdate, KnownCalls, Phase
from headway.model.errors import HeadwayError, NotFoundError, UnavailableError
from headway.model.jobs import State
from headway.model.views import Receipt

T = TypeVar("T")


class CallFuture(Future[T]):
    """The future of the task with this `index` in this `job`."""

    def __init__(self, calls: "Calls", index: int) -> None:
        super().__init__()
        self.job = calls.job
        self.index = index
        self._calls = calls

    def cancel(self) -> bool:
        """Cancel the call, unless it has been sent to a worker. `job.cancel()` ends even that."""
        self._calls.cancel(self.index)
        return self.cancelled()


class Calls:
    """One job's calls. Any thread may use it.

    Whichever thread takes a future out of `_futures` resolves it. A cancel does so under the lock,
    so that any other thread that has asked for it finds it done.
    """

    def __init__(self, transport: Transport, job: Job, payload: str, count: int) -> None:
        self.job = job
        self._transport = transport
        self._payload = payload
        self._lock = threading.RLock()
        self._phases = bytearray(count)
        self._futures = {index: CallFuture[Any](self, index) for index in range(1, count + 1)}
        self._is_unwanted = False
        """Whether this process has cancelled the calls that wait."""

    @property
    def is_done(self) -> bool:
        with self._lock:
            return not self._futures

    def futures(self) -> list[CallFuture[Any]]:
        """The futures that are not done, in order."""
        with self._lock:
            return list(self._futures.values())

    def known(self) -> KnownCalls:
        with self._lock:
            return KnownCalls(self.job.id, self._payload, bytes(self._phases))

    def apply(self, update: CallUpdate) -> None:
        if not update.state.finished:
            with self._lock:
                self._start(update.index)
        elif not (update.state is State.CANCELLED and self._drop_if_unwanted(update.index)):
            self._end(update)

    def cancel(self, index: int) -> None:
        """The lock is held while the server is asked, or the watcher might report the cancel."""
        with self._lock:
            if self._phases[index - 1] != Phase.PENDING:
                return
            if self._cancel_tasks(index, waiting=True):
                _set_cancelled(self._take(index))
            else:
                self._start(index)

    def cancel_all(self, even_running: bool) -> None:
        """Tell the server. The futures follow with its next updates."""
        if self._futures:
            self._is_unwanted = True
            self._cancel_tasks(None, waiting=not even_running)

    def fail_all(self, error: BaseException) -> None:
        with self._lock:
            futures = [self._take(index) for index in list(self._futures)]
        for future in futures:
            future.set_exception(error)

    def _cancel_tasks(self, index: int | None, waiting: bool) -> int:
        """Returns how many were cancelled. `Job.cancel` would warn if they had ended already."""
        path = f"/jobs/{self.job.id}/cancel"
        with suppress(NotFoundError):  # The job has been pruned.
            _, answer = self._transport.exchange("POST", path, indexes=index, waiting=waiting)
            return msgspec.json.decode(answer, type=Receipt).tasks
        return 0

    def _start(self, index: int) -> None:
        if self._phases[index - 1] == Phase.PENDING:
            self._phases[index - 1] = Phase.STARTED
            self._futures[index].set_running_or_notify_cancel()

    def _take(self, index: int) -> CallFuture[Any]:
        self._phases[index - 1] = Phase.ENDED
        return self._futures.pop(index)

    def _drop_if_unwanted(self, index: int) -> bool:
        with self._lock:
            if not (self._is_unwanted and self._phases[index - 1] == Phase.PENDING):
                return False
            _set_cancelled(self._take(index))
            return True

    def _end(self, update: CallUpdate) -> None:
        try:
            result, error = outcome(self._transport, update)
        except UnavailableError:
            raise  # The call is left as it was, so the server will tell of it again.
        except HeadwayError as refusal:
            result, error = None, refusal
        with self._lock:
            if update.index not in self._futures:
                return
            future = self._take(update.index)
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)


def _set_cancelled(future: Future[Any]) -> None:
    """Only the second step wakes `wait` and `as_completed`."""
    Future.cancel(future)
    future.set_running_or_notify_cancel()
