"""Telling an `Executor` how far its calls have come.

It waits to hear which of its user's jobs have changed, and then asks about only those. So the cost
of following calls does not grow with the number that are waiting.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice

from msgspec.structs import replace

from headway.core.events import Changes
from headway.core.queries import SENT, STAGES, UNSENT, Job, Stage
from headway.model.calls import CallUpdate, CallUpdates, ChangedJobs, KnownCalls, Phase
from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.jobs import State
from headway.model.users import Caller
from headway.server.driver import Driver

_CHANGES_KEPT = 10_000
_UPDATES_PER_ANSWER = 500
_SHORT_REPLY_BYTES = 16 << 10
_WITH_OUTCOME = (Stage.SUCCEEDED, Stage.FAILED)


def _phase_of(stage: Stage) -> Phase:
    if stage in UNSENT:
        return Phase.PENDING
    return Phase.STARTED if stage in SENT else Phase.ENDED


_PHASES = bytes.maketrans(bytes(STAGES), bytes(map(_phase_of, STAGES)))


class CallService:
    def __init__(self, home: Home, driver: Driver) -> None:
        self._home = home
        self._driver = driver
        self._epoch = os.urandom(8).hex()
        """Tells this server's cursors from those of an earlier one."""
        self._count = 0
        self._changes: deque[tuple[str, int]] = deque(maxlen=_CHANGES_KEPT)
        """The user and the job of each of the latest changes, newest first."""
        self._latest: dict[str, int] = {}
        """The count of changes as it was after each user's last."""
        driver.after_commit.append(self._on_commit)

    async def changed_jobs(self, caller: Caller, cursor: str, timeout: float) -> ChangedJobs:
        jobs = None
        if match := re.fullmatch(rf"{self._epoch}\.([0-9]{{1,16}})", cursor):
            seen = int(match[1])
            await self._driver.until(lambda: self._latest.get(caller.name, 0) > seen, timeout)
            if 0 <= self._count - seen <= len(self._changes):
                changes = islice(self._changes, self._count - seen)
                jobs = sorted({job for user, job in changes if user == caller.name})
        self._driver.check_open()
        return ChangedJobs(jobs, f"{self._epoch}.{self._count}")

    def updates(self, caller: Caller, jobs: list[KnownCalls]) -> CallUpdates:
        updates: list[CallUpdate] = []
        gone = []
        for known in jobs:
            if job := self._find(caller, known):
                indexes = islice(_advanced(job, known.phases), _UPDATES_PER_ANSWER - len(updates))
                updates += [self._update(job, index) for index in indexes]
            else:
                gone.append(known.job)
            if len(updates) == _UPDATES_PER_ANSWER:
                return CallUpdates(updates, gone, has_more=True)
        return CallUpdates(updates, gone, has_more=False)

    def _on_commit(self, changes: Changes) -> None:
        for job in changes.jobs.values():
            if job.spec.api_access:  # Every job that calls a function has it.
                self._changes.appendleft((job.spec.user, job.id))
                self._count += 1
                self._latest[job.spec.user] = self._count

    def _find(self, caller: Caller, known: KnownCalls) -> Job | None:
        """The payload is compared since a new state folder gives out the same numbers again."""
        reader = self._driver.reader
        if not reader.has_job(known.job) or reader.command(known.job).payload != known.payload:
            return None
        job = self._driver.job(known.job)
        is_owner = (caller.name, caller.account) == (job.spec.user, job.spec.account)
        return job if is_owner else None

    def _update(self, job: Job, index: int) -> CallUpdate:
        stage = job.tasks.stage(index)
        state = State.RUNNING if stage in SENT else job.state_of(stage)
        update = CallUpdate(job.id, index, state)
        if stage not in _WITH_OUTCOME:
            return update
        with closing(self._driver.reader.attempts(job.id, index, index)) as attempts:
            for attempt in attempts:
                failure = attempt.outcome.failure if attempt.outcome else None
                update = replace(update, attempt=attempt.number, failure=failure)
        path = self._home.reply(job.id, index, update.attempt)
        with suppress(FileNotFoundError), open(path, "rb") as file:
            is_short = os.fstat(file.fileno()).st_size <= _SHORT_REPLY_BYTES
            update = replace(update, has_reply=True, reply=file.read() if is_short else None)
        return update


def _advanced(job: Job, known: bytes) -> Iterator[int]:
    """The tasks that are in a later phase than is known."""
    phases = job.tasks.stages.translate(_PHASES)
    if len(known) != len(phases):
        raise BadInputError(f"Job {job.id} has {len(phases)} calls, and not {len(known)}.")
    # As whole numbers, a million phases are compared in milliseconds.
    differences = (int.from_bytes(phases) ^ int.from_bytes(known)).to_bytes(len(phases))
    for match in re.finditer(rb"[^\0]", differences):
        if phases[match.start()] > known[match.start()]:
            yield job.tasks.indexes[match.start()]
