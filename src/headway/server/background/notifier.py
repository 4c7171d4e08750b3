"""Sending the messages in the outbox: each user's in order, and apart from all other users'.

A message leaves the outbox only once its service has taken it. So none is lost, and one is sent
twice if the server dies in between, or if the service takes it and does not say so in time.
"""

import asyncio
import logging
import os
import time
from collections import defaultdict
from contextlib import closing, suppress
from math import inf

from msgspec.structs import replace

from headway.core.events import Changes
from headway.model.errors import HeadwayError, NotFoundError, UnavailableError
from headway.model.notifications import Address, Message
from headway.model.users import Caller
from headway.server.background.courier import Courier
from headway.server.driver import MAX_SLEEP_SECONDS, RETRY_STORING_SECONDS, Driver
from headway.server.views.task_values import TaskValues
from headway.store.news import composer_for
from headway.store.outbox import Outbox, Queued
from headway.text.notifications import describe_attempt, digest

FIRST_RETRY_SECONDS = 2.0
LONGEST_RETRY_SECONDS = 600.0
GIVE_UP_SECONDS = 86_400.0
"""A message that has been due for this long is dropped when a try fails."""
MAX_SENT_SINGLY = 5
"""When more than so many of a user's messages are due, they go as one digest."""
MAX_IN_DIGEST = 5000
FINISH_SECONDS = 5.0
"""How long a server that is stopping or restarting waits for the messages that are due."""
_POLL_SECONDS = 0.02

logger = logging.getLogger(__name__)


class _Recipient:
    """What is kept in memory for one user. A new server therefore tries again at once."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        """Held while a message is on its way, or the address is changed."""
        self.wake = asyncio.Event()
        self.retry_seconds = 0.0
        self.retry_at = -inf

    def on_success(self) -> None:
        self.retry_seconds, self.retry_at = 0.0, -inf
        self.wake.set()

    def on_failure(self) -> None:
        self.retry_seconds = min(
            2 * self.retry_seconds or FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS
        )
        self.retry_at = time.time() + self.retry_seconds


class Notifier:
    def __init__(self, driver: Driver, outbox: Outbox, courier: Courier) -> None:
        self._reader = driver.reader
        self.outbox = outbox
        self._courier = courier
        self._recipients: defaultdict[str, _Recipient] = defaultdict(_Recipient)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        driver.after_commit.append(self._on_commit)

    async def run(self) -> None:
        for user in self.outbox.users():
            self.watch(user)
        try:
            await asyncio.Event().wait()
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def finish(self) -> None:
        """Wait briefly for what is due or on its way, so that it is neither late nor repeated."""
        deadline = time.monotonic() + FINISH_SECONDS
        with suppress(UnavailableError):
            while time.monotonic() < deadline and any(map(self._is_busy, self._tasks)):
                await asyncio.sleep(_POLL_SECONDS)

    def watch(self, user: str) -> None:
        """Send a user's messages from now on. Their address has just been shown to work."""
        self._recipients[user].on_success()
        if user not in self._tasks:
            self._tasks[user] = asyncio.create_task(self._serve(user))

    def lock(self, user: str) -> asyncio.Lock:
        return self._recipients[user].lock

    async def send_test(self, address: Address) -> Address:
        """Return the address as it is to be stored, or raise why the message was not sent."""
        message = composer_for(address).test(address.user, os.uname().nodename, time.time())
        service = await self._courier.send(address, message)
        return replace(address, service=service, last_sent=time.time(), problem=None)

    def _on_commit(self, changes: Changes) -> None:
        if self._tasks:
            users = {job.spec.user for job in changes.jobs.values()}
            users.update(booking.spec.user for booking in changes.bookings.values())
            for user in users & self._tasks.keys():
                self._recipients[user].wake.set()

    def _is_busy(self, user: str) -> bool:
        return self._recipients[user].lock.locked() or self._next_try(user) <= time.time()

    def _next_try(self, user: str) -> float:
        due = self.outbox.next_due(user)
        return inf if due is None else max(due, self._recipients[user].retry_at)

    async def _serve(self, user: str) -> None:
        recipient = self._recipients[user]
        while True:
            recipient.wake.clear()
            try:
                delay = self._next_try(user) - time.time()
                if delay <= 0:
                    async with recipient.lock:
                        await self._send_due(user)
                    continue
            except Exception:
                logger.exception("The messages for %s could not be sent.", user)
                await asyncio.sleep(LONGEST_RETRY_SECONDS)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(None if delay == inf else min(delay, MAX_SLEEP_SECONDS)):
                    await recipient.wake.wait()

    async def _send_due(self, user: str) -> None:
        address = self.outbox.address(user)
        due = self.outbox.due(user, time.time(), MAX_IN_DIGEST)
        if not (address and due):
            return
        if len(due) > MAX_SENT_SINGLY:
            message = digest([each.message for each in due])
        else:
            due, message = due[:1], self._completed(address, due[0])
        try:
            await self._courier.send(address, message)
        except HeadwayError as error:
            now = time.time()
            self._recipients[user].on_failure()
            done = [each for each in due if now - each.due > GIVE_UP_SECONDS]
            dropped = address.dropped + len(done)
            updated = replace(address, last_failed=now, problem=str(error), dropped=dropped)
        else:
            self._recipients[user].on_success()
            done, updated = due, replace(address, last_sent=time.time(), problem=None)
        await self._record(updated, done)

    async def _record(self, address: Address, done: list[Queued]) -> None:
        """On a full disk, wait for room: going on would send the same messages again."""
        while True:
            with suppress(UnavailableError):
                self.outbox.amend(address, done)
                return
            await asyncio.sleep(RETRY_STORING_SECONDS)

    def _completed(self, address: Address, queued: Queued) -> Message:
        """Add the attempt that a message is about, unless its job has been pruned meanwhile."""
        if queued.attempt is None:
            return queued.message
        (job, index, number), reader = queued.attempt, self._reader
        with suppress(NotFoundError), closing(reader.attempts(job, index, index)) as attempts:
            if attempt := next((x for x in attempts if x.number == number and x.outcome), None):
                owner = Caller(address.user, address.account)
                (values,) = TaskValues(reader, owner, job, reader.spec(job)).of([index])
                line = describe_attempt(attempt, values, of_many=reader.info(job).tasks > 1)
                return replace(queued.message, lines=(*queued.message.lines, line))
        return queued.message
