"""Which attempt each of the deputy's children belongs to.

An attempt's *roots* are those of its processes that are the deputy's own children: its command, its
steps' commands, and each orphan that the deputy has adopted from it. Only the deputy reaps them, so
their ids cannot be reused while they are listed here.
"""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress

from headway.model.messages import AttemptKey
from headway.worker.processes import trees
from headway.worker.processes.attempt import Attempt

logger = logging.getLogger(__name__)


class Roots:
    def __init__(self, attempts: Mapping[AttemptKey, Attempt], mark: str) -> None:
        """`attempts` are those that run, and stay up to date."""
        self._attempts = attempts
        self._mark = mark
        self._owners: dict[int, Attempt] = {}
        self._unclaimed: dict[int, set[AttemptKey]] = {}
        """Orphans of unknown origin, each with the attempts that it may have come from."""

    def add(self, attempt: Attempt, pid: int) -> None:
        self._owners[pid] = attempt
        attempt.roots.add(pid)
        self._unclaimed.pop(pid, None)

    def remove(self, pid: int) -> Attempt | None:
        """Forget a child, and return the attempt that it was a root of."""
        self._unclaimed.pop(pid, None)
        if attempt := self._owners.pop(pid, None):
            attempt.roots.remove(pid)
            attempt.step_pids.discard(pid)
        return attempt

    def adopt_orphans(self) -> None:
        for pid in trees.own_children():
            if pid not in self._owners and pid not in self._unclaimed:
                try:
                    attempt = self._origin(pid)
                except Exception:
                    logger.exception("Cannot tell which task process %d came from.", pid)
                    attempt = None
                if attempt:
                    self.add(attempt, pid)
                else:
                    self._unclaimed[pid] = set(self._attempts)

    def _origin(self, pid: int) -> Attempt | None:
        """The attempt that an orphan came from, by its session, its mark, or its output."""
        if len(self._attempts) == 1 and not self._unclaimed:
            return next(iter(self._attempts.values()))
        session = os.getsid(pid)
        mark = trees.mark_on(pid)
        outputs = set()
        for descriptor in (1, 2):
            with suppress(OSError):
                outputs.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        for attempt in self._attempts.values():
            pipes = (f"pipe:[{os.fstat(x.pipe).st_ino}]" for x in attempt.captures.values())
            if (
                session == attempt.pid
                or pid in attempt.seen
                or mark == trees.mark_of(self._mark, attempt.key)
                or not outputs.isdisjoint(pipes)
            ):
                return attempt
        return None

    def inherit_unclaimed(self, attempt: Attempt) -> None:
        """Give an attempt that is ending each unclaimed orphan that no other attempt could own.

        An orphan so goes to the last of its possible owners, and is never killed too early.
        """
        for pid, candidates in list(self._unclaimed.items()):
            candidates.discard(attempt.key)
            if not candidates:
                self.add(attempt, pid)
