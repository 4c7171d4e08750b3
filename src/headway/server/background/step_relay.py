"""Passing the requests of steps' callers to workers, and waiting for the replies."""

import asyncio
import secrets
from typing import NamedTuple

from headway.core.events import Reported
from headway.model.errors import UnavailableError
from headway.model.messages import AttemptKey, Hello, StepCall, StepReply
from headway.model.steps import POLL_SECONDS, StepRequest
from headway.server.driver import Driver

ANSWER_SECONDS = POLL_SECONDS + 10

_CHECK_SECONDS = 1.0


class StepAddress(NamedTuple):
    """All that is needed to reach a step. Its caller keeps it, so a restart here loses nothing."""

    worker: str
    attempt: AttemptKey
    key: str
    deputy: str = ""
    """Not known until the step has been opened."""


class _Pending(NamedTuple):
    worker: str
    call: StepCall
    reply: asyncio.Future[StepReply]


class StepRelay:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._pending: dict[str, _Pending] = {}
        driver.report_hooks.append(self._on_reports)

    async def call(self, address: StepAddress, request: StepRequest) -> StepReply:
        """Raises `UnavailableError` if there is no reply. The caller may then ask again."""
        # Random, since a deputy may still reply to the calls of an earlier server.
        id = secrets.token_hex(16)
        call = StepCall(id, address.attempt, address.deputy, address.key, request)
        reply: asyncio.Future[StepReply] = asyncio.get_running_loop().create_future()
        self._pending[id] = _Pending(address.worker, call, reply)
        self._driver.query_worker(address.worker, call)
        try:
            for _ in range(round(ANSWER_SECONDS / _CHECK_SECONDS)):
                self._driver.check_open()
                await asyncio.wait([reply], timeout=_CHECK_SECONDS)
                if reply.done():
                    return reply.result()
                if address.worker not in self._driver.queries.workers:
                    break
        finally:
            del self._pending[id]
        raise UnavailableError("The step's worker does not answer.")

    def _on_reports(self, event: Reported) -> None:
        if not self._pending:
            return
        if event.reports and isinstance(event.reports[0], Hello):
            # What was sent in the last session, or between the two, may never have come.
            for each in self._pending.values():
                if each.worker == event.worker:
                    self._driver.query_worker(each.worker, each.call)
        for message in event.side_messages:
            if isinstance(message, StepReply):
                pending = self._pending.get(message.id)
                if pending and pending.worker == event.worker and not pending.reply.done():
                    pending.reply.set_result(message)
