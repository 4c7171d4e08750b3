"""Telling clients which jobs have ended, so that one who waits for many asks about only those."""

import os
import re
from collections import deque
from itertools import islice

from headway.core.events import Changes
from headway.model.endings import Endings
from headway.server.driver import Driver

_ENDINGS_KEPT = 100_000


class EndingService:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._epoch = os.urandom(8).hex()
        """Tells this server's cursors from those of an earlier one."""
        self._count = 0
        self._latest: deque[int] = deque(maxlen=_ENDINGS_KEPT)
        """Newest first."""
        driver.after_commit.append(self._on_commit)

    async def since(self, cursor: str, timeout: float) -> Endings:
        jobs = None
        if match := re.fullmatch(rf"{self._epoch}\.([0-9]{{1,16}})", cursor):
            seen = int(match[1])
            await self._driver.until(lambda: self._count != seen, timeout)
            if 0 <= self._count - seen <= len(self._latest):
                jobs = sorted(set(islice(self._latest, self._count - seen)))
        self._driver.check_open()
        return Endings(jobs, f"{self._epoch}.{self._count}")

    def _on_commit(self, changes: Changes) -> None:
        ended = [id for id, job in changes.jobs.items() if job.finished]
        self._latest.extendleft(ended)
        self._count += len(ended)
