"""Keeping the record of each job's attached reader. See `files.attachment`.

A reader shows that it lives by holding a request open, so one that is suspended or blocked on its
own output still counts. When it has gone, its job's logs are brought back to their bound.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from headway.files import stored_logs, threads
from headway.files.attachment import Attachment, Position, Reading
from headway.model.commands import LogLimits
from headway.model.home import Home, write_private
from headway.model.jobs import Stream
from headway.server.driver import Driver

GRACE_SECONDS = 15.0
"""How long a reader has to connect: after its submission, or after losing its connection."""
LEASE_SECONDS = 180.0
"""How long a record lasts if the server dies."""
RENEW_SECONDS = 30.0
PING_SECONDS = 5.0


class _Reader:
    def __init__(self, stored: Attachment | None) -> None:
        self.record = stored or Attachment(time.time() + GRACE_SECONDS)
        self.is_stored = stored is not None
        """A short job needs no record, as its submission attaches it for the first while."""
        self.connections = 0
        self.has_left = False


class Attachments:
    def __init__(self, home: Home, driver: Driver, limits: LogLimits) -> None:
        self._home = home
        self._driver = driver
        self._limits = limits
        self._readers: dict[int, _Reader] = {}
        with suppress(FileNotFoundError):
            for name in filter(str.isdecimal, os.listdir(home.attachments)):
                self._reader(int(name))

    async def hold(self, job: int, submitted: float) -> AsyncIterator[bytes]:
        """Keep a reader attached. Sending to it now and then shows whether its host is gone."""
        reader = self._reader(job)
        reader.connections += 1
        renew_at = time.time() if reader.is_stored else submitted + PING_SECONDS
        try:
            while not (reader.has_left or self._driver.is_closed):
                yield b"\n"
                reader.record.until = time.time() + LEASE_SECONDS
                if time.time() >= renew_at:
                    renew_at = time.time() + RENEW_SECONDS
                    self._store(job)
                await self._driver.until(lambda: reader.has_left, PING_SECONDS)
        finally:
            reader.connections -= 1
            if not (reader.connections or self._driver.is_closed):
                reader.record.until = time.time() + GRACE_SECONDS
                if reader.is_stored:
                    self._store(job)

    def detach(self, job: int) -> None:
        if reader := self._readers.get(job):
            reader.has_left = True

    def on_read(self, job: int, stream: Stream, reading: Reading) -> None:
        """Note how far a reader has come. That is stored only if a log's writer may need it."""
        reader = self._reader(job)
        record = reader.record
        before = record.streams.get(stream)
        record.streams[stream] = reading
        if reading == before:
            return
        if before and before.taken._replace(offset=0) < reading.taken._replace(offset=0):
            self._trim([self._path(job, stream, before.taken)])
        waited = before.waits if before else reader.is_stored
        if reading.waits != waited or stored_logs.has_tail(self._path(job, stream, reading.taken)):
            self._store(job)

    def _reader(self, job: int) -> _Reader:
        if job not in self._readers:
            stored = self._home.read(self._home.attachment(job), Attachment)
            self._readers[job] = _Reader(stored)
            self._expire_later(job)
        return self._readers[job]

    def _expire_later(self, job: int) -> None:
        asyncio.get_running_loop().call_later(GRACE_SECONDS / 3, self._expire, job)

    def _expire(self, job: int) -> None:
        reader = self._readers[job]
        if reader.connections or time.time() < reader.record.until:
            self._expire_later(job)
            return
        del self._readers[job]
        if reader.is_stored:
            threads.start(lambda: self._clear(job))

    def _clear(self, job: int) -> None:
        self._trim(stored_logs.logs_with_tails(self._home.job_logs(job)))
        with suppress(OSError):
            os.unlink(self._home.attachment(job))

    def _trim(self, paths: list[str]) -> None:
        for path in paths:
            with suppress(OSError):
                log = stored_logs.LogWriter(path, self._limits, lambda: None)
                log.resume()
                log.trim()

    def _store(self, job: int) -> None:
        with suppress(OSError):  # On a full disk it lapses, and the logs are cut as any others.
            os.makedirs(self._home.attachments, exist_ok=True)
            record = msgspec.json.encode(self._readers[job].record)
            write_private(self._home.attachment(job), record)
            self._readers[job].is_stored = True

    def _path(self, job: int, stream: Stream, at: Position) -> str:
        return self._home.log(job, at.task, at.attempt, stream, at.rank)
