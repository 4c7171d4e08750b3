"""Finding out which workers share which folders, and telling the scheduler. See `files.probes`.

Only the folders of unfinished jobs are asked about: when a worker arrives, when a job does, and now
and then while tasks wait, since a mount may have come late. So is the folder of a booking that may
yet move, since it goes only to a worker that is known to share that.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.events import Changes, FolderProbed, Reported
from headway.core.queries import UNSENT, Job
from headway.files import probes
from headway.files.access import FileAccess
from headway.files.operations import CreateProbe, RemoveProbe
from headway.model.errors import HeadwayError, RefusedError
from headway.model.files import Input
from headway.model.jobs import BookingState
from headway.model.messages import Hello, ProbeReply, Query, StatReply, StatRequest
from headway.model.resources import Shape
from headway.model.users import Account
from headway.server.driver import Driver

SUBMIT_WAITS_SECONDS = 2.0
ANSWER_SECONDS = 10.0
YES_LASTS_SECONDS = 30.0
"""A submission asks again once a yes is this old. After a no, it always does."""
REVIEW_SECONDS = 60.0


class _Folder(NamedTuple):
    """A path, and the account that looks at it."""

    account: Account
    path: bytes


class _Round:
    def __init__(self, folder: _Folder, workers: Iterable[str]) -> None:
        self.folder = folder
        self.waiting = set(workers)
        self.answered = asyncio.Event()
        self.over = asyncio.Event()


class FolderProber:
    def __init__(self, driver: Driver, files: FileAccess) -> None:
        self._driver = driver
        self._files = files
        self._jobs: dict[tuple[_Folder, tuple[str, ...]], set[int]] = {}
        """The unfinished jobs of each folder and `--on`."""
        self._keys_of: dict[int, list[tuple[_Folder, tuple[str, ...]]]] = {}
        """Where each of them is in `_jobs`."""
        self._answers: dict[_Folder, dict[str, tuple[float, bool | None]]] = {}
        """When each worker last answered, and how. None stands for silence."""
        self._rounds: dict[int, _Round] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._wakeup = asyncio.Event()
        self._new: list[tuple[_Folder, tuple[str, ...]]] = []
        """The keys of `_jobs` that have come since the loop last woke."""
        self._review_at = 0.0
        driver.report_hooks.append(self._on_reports)
        driver.after_commit.append(self._on_commit)
        for job in driver.queries.jobs.values():
            self._track(job)

    async def probe_folders(self, shape: Shape) -> None:
        """Wait briefly for the answers that a request's admission rests on."""
        folders = _folders(shape)
        for folder in folders:
            self._ask(folder, shape.on, yes_lasts=YES_LASTS_SECONDS, no_lasts=0.0)
        if rounds := [x for x in self._rounds.values() if x.folder in folders]:
            with suppress(TimeoutError):
                async with asyncio.timeout(SUBMIT_WAITS_SECONDS):
                    for round in rounds:
                        await round.over.wait()
        await self._driver.turned()

    def forget(self, account: str) -> None:
        """Ask again about a guest's folders, since the way to their account has changed."""
        theirs = Account(account, guest=True)
        self._answers = {x: each for x, each in self._answers.items() if x.account != theirs}
        for round in self._rounds.values():
            if round.folder.account == theirs:
                round.waiting.clear()
                round.answered.set()
        self._review_soon()

    async def run(self) -> None:
        """A job in a new folder has only that one asked about, since there may be thousands."""
        while True:
            await self._driver.turned()  # A `Hello` is heard before the scheduler has seen it.
            self._wakeup.clear()
            new, self._new = self._new, []
            if time.monotonic() < self._review_at:
                self._ask_for_jobs(new)
            else:
                self._review_at = time.monotonic() + REVIEW_SECONDS
                self._ask_for_jobs(self._jobs)
                for folder, on in self._folders_of_bookings():
                    self._ask(folder, on, yes_lasts=inf, no_lasts=inf)
                self._forget_unused()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._review_at - time.monotonic()):
                    await self._wakeup.wait()

    def _review_soon(self) -> None:
        self._review_at = 0.0
        self._wakeup.set()

    def _ask_for_jobs(self, keys: Iterable[tuple[_Folder, tuple[str, ...]]]) -> None:
        jobs = self._driver.queries.jobs
        for folder, on in keys:
            if ids := self._jobs.get((folder, on)):
                waits = any(jobs[id].tasks.count(UNSENT) for id in ids if id in jobs)
                self._ask(folder, on, yes_lasts=inf, no_lasts=REVIEW_SECONDS if waits else inf)

    def _ask(self, folder: _Folder, on: tuple[str, ...], yes_lasts: float, no_lasts: float) -> None:
        now, answers = time.monotonic(), self._answers.get(folder, {})
        asked = {
            x for round in self._rounds.values() if round.folder == folder for x in round.waiting
        }
        workers = {}
        lasts = {True: yes_lasts, False: no_lasts, None: REVIEW_SECONDS}
        for worker in self._driver.queries.workers_among(on):
            identity = worker.profile.identity
            if worker.traits.needs_probe(*folder) and worker.ready and identity not in asked:
                at, shared = answers.get(identity, (None, False))
                if at is None or now - at >= lasts[shared]:
                    workers[identity] = worker.profile.boot
        if workers:
            self._rounds[id := self._driver.new_query_id()] = _Round(folder, workers)
            elsewhere = any(boot != probes.boot_id() for boot in workers.values())
            self._tasks.add(task := asyncio.create_task(self._run_round(id, elsewhere)))
            task.add_done_callback(self._tasks.discard)

    async def _run_round(self, id: int, with_token: bool) -> None:
        """The folder may be on a file server that hangs, so only threads touch it."""
        round, probe, asked = self._rounds[id], None, False
        account, path = round.folder
        try:
            query: Query | None = StatRequest(id, account, [rooted := Input.parse(path)])
            if not rooted.root:
                probe = (
                    await self._files.run_async(account, CreateProbe(id, path, with_token))
                ).probe
                query = probe and replace(probe, id=id, account=account)
            if query:
                asked = True
                for worker in round.waiting:
                    self._driver.query_worker(worker, query)
            async with asyncio.timeout(ANSWER_SECONDS):
                await round.answered.wait()
        except RefusedError as refusal:
            # If the server cannot use the account, no worker may.
            sentence = str(refusal).removesuffix(".")
            problem = sentence[0].lower() + sentence[1:]
            for worker in [*round.waiting] if account.guest else ():
                self._on_answer(round, worker, ProbeReply(id, shared=False, problem=problem))
        except (OSError, HeadwayError):  # A timeout is one too.
            pass
        finally:
            del self._rounds[id]  # An answer after this would not find the token.
            if probe and probe.proof.token:
                with suppress(HeadwayError):
                    await self._files.run_async(account, RemoveProbe(probe))
            round.over.set()
        for worker in round.waiting if asked else ():
            self._answers.setdefault(round.folder, {})[worker] = (time.monotonic(), None)

    def _on_reports(self, event: Reported) -> None:
        worker = event.worker
        if event.reports and isinstance(event.reports[0], Hello):
            for answers in self._answers.values():
                answers.pop(worker, None)
            for round in self._rounds.values():
                self._stop_waiting_for(round, worker)  # Its query went with its old session.
            self._review_soon()
        for answer in event.side_messages:
            if isinstance(answer, StatReply) and answer.id in self._rounds:
                answer = ProbeReply(answer.id, answer.sizes[0] >= 0)
            if isinstance(answer, ProbeReply) and (asking := self._rounds.get(answer.id)):
                self._on_answer(asking, worker, answer)

    def _on_answer(self, round: _Round, worker: str, answer: ProbeReply) -> None:
        if worker not in round.waiting:
            return
        self._answers.setdefault(round.folder, {})[worker] = (time.monotonic(), answer.shared)
        self._driver.tell(
            FolderProbed(
                worker=worker,
                account=round.folder.account,
                folder=round.folder.path,
                shared=answer.shared,
                problem=answer.problem,
            )
        )
        self._stop_waiting_for(round, worker)

    def _stop_waiting_for(self, round: _Round, worker: str) -> None:
        round.waiting.discard(worker)
        if not round.waiting:
            round.answered.set()

    def _on_commit(self, changes: Changes) -> None:
        for job in changes.jobs.values():
            self._track(job)

    def _track(self, job: Job) -> None:
        if job.finished:
            for key in self._keys_of.pop(job.id, ()):
                if ids := self._jobs.get(key):
                    ids.discard(job.id)
                    if not ids:
                        del self._jobs[key]
        elif job.id not in self._keys_of:
            keys = self._keys_of[job.id] = [(x, job.spec.on) for x in _folders(job.where)]
            for key in keys:
                if key not in self._jobs:
                    self._new.append(key)
                    self._wakeup.set()
                self._jobs.setdefault(key, set()).add(job.id)

    def _folders_of_bookings(self) -> set[tuple[_Folder, tuple[str, ...]]]:
        return {
            (folder, booking.spec.shape.on)
            for booking in self._driver.queries.bookings.values()
            if booking.spec.movable and booking.state is BookingState.PLANNED
            for folder in _folders(booking.spec.owners_shape)
        }

    def _forget_unused(self) -> None:
        now, present = time.monotonic(), self._driver.queries.workers
        used = {folder for folder, _ in (*self._jobs, *self._folders_of_bookings())}
        for folder, answers in list(self._answers.items()):
            for worker, (at, _) in list(answers.items()):
                if worker not in present or (folder not in used and now - at > REVIEW_SECONDS):
                    del answers[worker]
                    self._driver.tell(
                        FolderProbed(worker, folder.account, folder.path, shared=None)
                    )
            if not answers:
                del self._answers[folder]


def _folders(shape: Shape) -> list[_Folder]:
    return [
        _Folder(shape.account, path)
        for path in (*shape.folders, shape.portable, shape.checkpoints)
        if path
    ]
