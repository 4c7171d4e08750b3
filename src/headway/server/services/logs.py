"""Reading a job's output a piece at a time, in index order, from wherever it is kept.

A reader holds a cursor and the server holds nothing, so memory stays flat however much was written,
and following a log survives a restart of the server.
"""

import os
import re
from contextlib import closing, suppress
from itertools import groupby, islice
from typing import NamedTuple

from msgspec import Struct

from headway.core.queries import SENT, UNSENT, Job
from headway.files import stored_logs
from headway.files.access import FileAccess
from headway.files.attachment import Position
from headway.files.operations import LocatePart, Measure, Read
from headway.files.redirects import Part, RedirectSpec, archive_name
from headway.files.stored_logs import Excerpt
from headway.model.commands import Expander
from headway.model.errors import BadInputError, NotFoundError
from headway.model.home import Home
from headway.model.jobs import Attempt, Stream
from headway.model.limits import MAX_NUMBER
from headway.store.reader import Reader

PIECE_BYTES = 2 << 20
PIECE_TASKS = 2000
_TAIL_BYTES = 2000
_TAIL_LINES = 10
_TAIL_NODES = 8


class Cursor(NamedTuple):
    """The next byte to read. An attempt of 0 means that the task has not been begun."""

    task: int = 0
    attempt: int = 0
    offset: int = 0
    rank: int = 0

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if not re.fullmatch(r"[0-9]{1,16}(\.[0-9]{1,16}){2,3}", text):
            raise BadInputError(f"{text!r} is not a cursor from an earlier answer.")
        return cls(*map(int, text.split(".")))

    @property
    def position(self) -> Position:
        return Position(task=self.task, attempt=self.attempt, rank=self.rank, offset=self.offset)

    def __str__(self) -> str:
        return ".".join(map(str, self))


class Selection(Struct, frozen=True):
    """Which output is wanted. By default: each task's latest attempt, as far as it has come."""

    index: int | None = None
    attempt: int | None = None
    every_attempt: bool = False
    follow: bool = False
    node: int | None = None
    tail: int | None = None
    attached: bool = False


class Piece(NamedTuple):
    data: bytes
    next: Cursor | None
    """None once there will be no more."""
    has_gap: bool


class Log:
    """One stream of a job.

    In a user's file, attempts that go on from a checkpoint follow each other. So a cursor's offset
    is one in the whole file, and the latest attempt is read with those that it continues.
    """

    def __init__(
        self, home: Home, reader: Reader, files: FileAccess, cluster: str, job: Job, stream: Stream
    ) -> None:
        self._home = home
        self._archive = archive_name(cluster, job.id)
        self._files = files
        self._reader = reader
        self._stream = stream
        self._command = reader.command(job.id)
        self._ranks = range(1 if self._command.first_node_only else job.spec.nodes)
        self._expander = Expander(self._command)
        self._redirected = stream in self._expander.redirects
        self._account = job.spec.account
        self._is_shared = (
            self._redirected and len(job.tasks) > 1 and not self._expander.redirect_varies(stream)
        )
        """Whether the tasks of a sweep all write to the same file."""

    async def piece(self, job: Job, selection: Selection, cursor: Cursor) -> Piece:
        if self._is_shared and self._command.append and selection.index is None:
            return await self._piece_of_shared_file(job, selection, cursor)
        first = max(cursor.task, selection.index or 0)
        last = MAX_NUMBER if selection.index is None else selection.index
        # Following stops at the first unfinished task, which may yet write more or run again.
        pending = next(job.tasks.find((*UNSENT, *SENT), first), None) if selection.follow else None
        if pending is not None and pending > last:
            pending = None
        data = bytearray()
        has_gap = False
        tasks = self._tasks(job, first, last if pending is None else pending)
        for count, (index, attempts) in enumerate(tasks):
            if count == PIECE_TASKS:
                return Piece(bytes(data), Cursor(index), has_gap)
            if index != cursor.task:
                cursor = Cursor(index)
            for attempt in _wanted(attempts, selection, cursor.attempt):
                only_its_own = selection.attempt or cursor.attempt not in (0, attempt.number)
                for rank, offset in self._ranks_to_read(attempt, selection, cursor):
                    part = await self._part(job, attempt, rank)
                    if only_its_own:
                        offset = max(offset, part.start)
                    read = await self._read(attempt, part, offset, PIECE_BYTES - len(data))
                    data += read.data
                    has_gap |= read.has_gap
                    cursor = Cursor(index, attempt.number, read.next_offset, rank)
                    if len(data) >= PIECE_BYTES:
                        return Piece(bytes(data), cursor, has_gap)
                if index == last and attempt.number == selection.attempt and attempt.outcome:
                    pending = None
        if pending is None:
            return Piece(bytes(data), None, has_gap)
        return Piece(bytes(data), cursor if cursor.task == pending else Cursor(pending), has_gap)

    async def _piece_of_shared_file(self, job: Job, selection: Selection, cursor: Cursor) -> Piece:
        """The file is read once, and not for each task."""
        goes_on = selection.follow and not job.finished
        with closing(self._reader.attempts(job.id, 0, MAX_NUMBER)) as attempts:
            attempt = next(attempts, None)
        data = b""
        if attempt:
            part = Part(self._redirect(job, attempt, selection.node or 0))
            data = (await self._read(attempt, part, cursor.offset, PIECE_BYTES)).data
        goes_on = goes_on or len(data) == PIECE_BYTES
        return Piece(data, Cursor(offset=cursor.offset + len(data)) if goes_on else None, False)

    async def skip(self, job: Job, selection: Selection, cursor: Cursor) -> Cursor:
        """Move a reader of one task to within `tail` bytes of the end of what it is reading."""
        index, rank = selection.index, selection.node or cursor.rank
        if selection.tail is None or index is None:
            return cursor
        attempts = _wanted(
            [*self._reader.attempts(job.id, index, index)], selection, cursor.attempt
        )
        if not attempts:
            return cursor
        attempt, size = attempts[0], 0
        if attempt.outcome:
            size = len(getattr(attempt.outcome, self._stream))
        size = size or await self._end_of(await self._part(job, attempt, rank))
        offset = cursor.offset if cursor.attempt == attempt.number else 0
        return Cursor(index, attempt.number, max(offset, size - selection.tail), rank)

    async def check(self, job: Job, selection: Selection) -> None:
        if selection.node is not None and selection.node not in self._ranks:
            if self._command.first_node_only:
                raise NotFoundError(f"Job {job.id} runs its command on node 0 alone.")
            raise NotFoundError(
                f"Job {job.id} has no node {selection.node}: its last is {self._ranks[-1]}."
            )
        if selection.attempt is None or (selection.follow and not job.finished):
            return
        tasks, index = job.tasks, selection.index
        latest = max(tasks.attempts) if index is None else tasks.attempt(index)
        name = f"Job {job.id}" if index is None else f"Task {job.id}.{index}"
        if self._redirected and (index is not None or len(tasks) == 1):
            only = tasks.indexes[0] if index is None else index
            if await self._is_overwritten(job, only, selection.attempt):
                raise NotFoundError(f"{name} has overwritten its --{self._stream} since then.")
        if selection.attempt > latest:
            raise NotFoundError(f"{name} has no attempt {selection.attempt}: it has had {latest}.")

    async def tail(self, job: Job, attempt: Attempt) -> str:
        """The last few lines, as text: of each of the first nodes, if there are several."""
        ranks, lines = self._ranks[:_TAIL_NODES], []
        for rank in ranks:
            part = await self._part(job, attempt, rank)
            offset = -_TAIL_BYTES if part.end is None else max(part.end - _TAIL_BYTES, part.start)
            read = await self._read(attempt, part, offset, _TAIL_BYTES)
            tail = read.data.splitlines()[-_TAIL_LINES:]
            prefix = b"[%d] " % rank if len(ranks) > 1 else b""
            lines += [prefix + line for line in tail]
        return b"\n".join(lines).decode(errors="replace")

    def _tasks(self, job: Job, first: int, last: int) -> list[tuple[int, list[Attempt]]]:
        """The attempts of a piece's tasks and of one more, read before anything is awaited."""
        with closing(self._reader.attempts(job.id, first, last)) as attempts:
            tasks = islice(groupby(attempts, lambda a: a.index), PIECE_TASKS + 1)
            return [(index, list(group)) for index, group in tasks]

    def _ranks_to_read(
        self, attempt: Attempt, selection: Selection, cursor: Cursor
    ) -> list[tuple[int, int]]:
        """The ranks to read, and where to begin each. Only the first is followed as it grows."""
        ranks = self._ranks if selection.node is None else [selection.node]
        if selection.follow and not attempt.outcome:
            ranks = ranks[:1]
        if attempt.number != cursor.attempt:
            return [(rank, 0) for rank in ranks]
        return [(x, cursor.offset if x == cursor.rank else 0) for x in ranks if x >= cursor.rank]

    async def _read(self, attempt: Attempt, part: Part, offset: int, size: int) -> Excerpt:
        """Read from an offset, which counts from the end if it is negative."""
        data = b""
        if attempt.outcome and (inline := getattr(attempt.outcome, self._stream)):
            data = bytes(inline[offset:][:size])
        elif not self._redirected:
            if offset < 0:
                offset = max(await self._end_of(part) + offset, 0)
            return stored_logs.read(os.fsdecode(part.path), offset, size)
        else:
            if part.end is not None:
                size = max(min(size, part.end - offset), 0)
            with suppress(OSError):  # A task that has written nothing has no file.
                read = Read(part.path, offset, size)
                data = (await self._files.run_async(self._account, read)).data[:size]
        return Excerpt(data, offset + len(data))

    async def _end_of(self, part: Part) -> int:
        if part.end is not None:
            return part.end
        if not self._redirected:
            return stored_logs.end_of(os.fsdecode(part.path))
        measure = Measure(b"/", [part.path], False, 1)
        return (await self._files.run_async(self._account, measure)).sizes[0]

    async def _part(self, job: Job, attempt: Attempt, rank: int) -> Part:
        index, number = attempt.index, attempt.number
        if not self._redirected:
            return Part(os.fsencode(self._home.log(job.id, index, number, self._stream, rank)))
        path = self._redirect(job, attempt, rank)
        if job.tasks.attempt(index) == 1:
            return Part(path)
        return await self._locate(path, number) or Part(path)

    async def _is_overwritten(self, job: Job, index: int, number: int) -> bool:
        """Whether a later attempt has run, and what was moved aside for it is gone."""
        attempts = [*self._reader.attempts(job.id, index, index)]
        paths = {x.number: self._redirect(job, x, 0) for x in attempts}
        path = paths.get(number)
        later = (x.outcome for x in attempts if x.number > number and paths[x.number] == path)
        ran = any(x and (x.exit_code is not None or x.signal) for x in later)
        if self._command.append or not (path and ran):
            return False
        return await self._locate(path, number) is None

    async def _locate(self, path: bytes, number: int) -> Part | None:
        with suppress(OSError):
            locate = LocatePart(path, RedirectSpec(self._archive, number))
            return (await self._files.run_async(self._account, locate)).part
        return None

    def _redirect(self, job: Job, attempt: Attempt, rank: int) -> bytes:
        (row,) = self._reader.rows(job.id, self._command, [attempt.index]) or [[]]
        workers = attempt.worker.split(",")
        worker = workers[rank] if rank < len(workers) else ""
        return self._expander.redirect(self._stream, attempt.index, row, worker, rank) or b""


def _wanted(attempts: list[Attempt], selection: Selection, begun: int) -> list[Attempt]:
    if selection.attempt is not None:
        return [attempt for attempt in attempts if attempt.number == selection.attempt]
    if selection.every_attempt or (begun and selection.follow):
        return [attempt for attempt in attempts if attempt.number >= begun]
    return [a for a in attempts if a.number == begun] if begun else attempts[-1:]
