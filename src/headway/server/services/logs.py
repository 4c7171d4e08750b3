"""Reading a job's output a piece at a time, in index order.

A reader holds a cursor and the server holds nothing, so memory stays flat however much was written,
and following a log survives a restart of the server.
"""

import re
from collections.abc import Sequence
from contextlib import closing
from itertools import groupby, islice
from typing import NamedTuple

from msgspec import Struct

from headway.core.queries import SENT, UNSENT, Job
from headway.files.access import FileAccess
from headway.files.attachment import Position
from headway.files.redirects import Part
from headway.model.errors import BadInputError, NotFoundError, RefusedError
from headway.model.home import Home
from headway.model.jobs import Attempt, Stream
from headway.model.limits import MAX_NUMBER
from headway.model.logs import LogChunk
from headway.server.services.log_sources import LogSource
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
    second_offset: int = 0
    """The offset in the second stream, if both are read."""
    caught_up: int = 0
    """1 once a follower has seen the task's last lines, after which nothing is to be skipped."""

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if not re.fullmatch(r"[0-9]{1,16}(\.[0-9]{1,16}){2,5}", text):
            raise BadInputError(f"{text!r} is not a cursor from an earlier answer.")
        return cls(*map(int, text.split(".")))

    @property
    def offsets(self) -> tuple[int, int]:
        return self.offset, self.second_offset

    def at(self, offsets: Sequence[int]) -> "Cursor":
        """The same cursor with an offset for each stream that is read."""
        return self._replace(offset=offsets[0], second_offset=offsets[1] if offsets[1:] else 0)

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
    """Only so many bytes at the end of one task's stream."""
    last_lines: int | None = None
    """Only so many lines at the end of each stream of each task."""
    attached: bool = False


class Piece:
    """As much output as goes into one answer."""

    def __init__(self, warnings: list[str]) -> None:
        self.warnings = warnings
        self.chunks: list[LogChunk] = []
        self.room = PIECE_BYTES
        self.has_gap = False
        self.next: Cursor | None = None
        """None once there will be no more."""

    @property
    def data(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks)


class Log:
    """One stream of a job, or both. Of each node, the first stream comes before the second.

    In a user's file, attempts that go on from a checkpoint follow each other. So a cursor's offset
    is one in the whole file, and the latest attempt is read with those that it continues.
    """

    def __init__(
        self,
        home: Home,
        reader: Reader,
        files: FileAccess,
        cluster: str,
        job: Job,
        streams: Sequence[Stream],
    ) -> None:
        self._reader = reader
        self._command = command = reader.command(job.id)
        self._ranks = range(1 if command.first_node_only else job.spec.nodes)
        if command.stdout and command.stdout == command.stderr:  # One file has both streams.
            streams = streams[:1]
        self._sources = [LogSource(home, reader, files, cluster, job, command, x) for x in streams]
        self._warnings: list[str] = []

    async def check(self, job: Job, selection: Selection) -> None:
        """Refuse what cannot be read. If that is only a second stream, leave it out and warn."""
        if selection.node is not None and selection.node not in self._ranks:
            if self._command.first_node_only:
                raise NotFoundError(f"Job {job.id} runs its command on node 0 alone.")
            raise NotFoundError(
                f"Job {job.id} has no node {selection.node}: its last is {self._ranks[-1]}."
            )
        if selection.index is None and len({source.is_shared for source in self._sources}) > 1:
            self._drop_second_stream(
                f"The tasks of job {job.id} share a file for one stream only. Use --stderr."
            )
        if selection.attempt is None or (selection.follow and not job.finished):
            return
        tasks, index = job.tasks, selection.index
        latest = max(tasks.attempts) if index is None else tasks.attempt(index)
        name = f"Job {job.id}" if index is None else f"Task {job.id}.{index}"
        if index is not None or len(tasks) == 1:
            only = tasks.indexes[0] if index is None else index
            for source in self._sources:
                if await source.is_overwritten(job, only, selection.attempt):
                    problem = f"{name} has overwritten its --{source.stream} since then."
                    if source is self._sources[0]:
                        raise NotFoundError(problem)
                    self._drop_second_stream(problem)
        if selection.attempt > latest:
            raise NotFoundError(f"{name} has no attempt {selection.attempt}: it has had {latest}.")

    async def piece(self, job: Job, selection: Selection, cursor: Cursor) -> Piece:
        try:
            return await self._piece(job, selection, cursor)
        except RefusedError as error:  # A user's file is on a hung mount, or behind a lost key.
            if not any(source.is_redirected for source in self._sources[1:]):
                raise
            self._drop_second_stream(str(error))
        return await self._piece(job, selection, cursor)

    async def _piece(self, job: Job, selection: Selection, cursor: Cursor) -> Piece:
        piece = Piece(self._warnings)
        if self._sources[0].is_shared and selection.index is None:
            piece.next = await self._read_shared_files(piece, job, selection, cursor)
        else:
            piece.next = await self._read_tasks(piece, job, selection, cursor)
        return piece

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
        attempt, (source,) = attempts[0], self._sources
        size = await source.end_of(attempt, await source.part(job, attempt, rank))
        offset = cursor.offset if cursor.attempt == attempt.number else 0
        return Cursor(index, attempt.number, max(offset, size - selection.tail), rank)

    async def tail(self, job: Job, attempt: Attempt) -> str:
        """The last few lines, as text: of each of the first nodes, if there are several."""
        (source,) = self._sources
        ranks, lines = self._ranks[:_TAIL_NODES], []
        for rank in ranks:
            part = await source.part(job, attempt, rank)
            offset = -_TAIL_BYTES if part.end is None else max(part.end - _TAIL_BYTES, part.start)
            read = await source.read(attempt, part, offset, _TAIL_BYTES)
            tail = read.data.splitlines()[-_TAIL_LINES:]
            prefix = b"[%d] " % rank if len(ranks) > 1 else b""
            lines += [prefix + line for line in tail]
        return b"\n".join(lines).decode(errors="replace")

    def _drop_second_stream(self, why: str) -> None:
        self._sources = self._sources[:1]
        self._warnings.append(f"Standard error is left out. {why}")

    async def _read_tasks(
        self, piece: Piece, job: Job, selection: Selection, cursor: Cursor
    ) -> Cursor | None:
        first = max(cursor.task, selection.index or 0)
        last = MAX_NUMBER if selection.index is None else selection.index
        # Following stops at the first unfinished task, which may yet write more or run again.
        pending = next(job.tasks.find((*UNSENT, *SENT), first), None) if selection.follow else None
        if pending is not None and pending > last:
            pending = None
        tasks = self._tasks(job, first, last if pending is None else pending)
        for count, (index, attempts) in enumerate(tasks):
            if count == PIECE_TASKS:
                return Cursor(index)
            if index != cursor.task:
                cursor = Cursor(index)
            for attempt in _wanted(attempts, selection, cursor.attempt):
                cursor = await self._read_attempt(piece, job, attempt, selection, cursor)
                if piece.room <= 0:
                    return cursor
                if index == last and attempt.number == selection.attempt and attempt.outcome:
                    pending = None
        if pending is None:
            return None
        if cursor.task != pending:
            cursor = Cursor(pending)
        return cursor if selection.last_lines is None else cursor._replace(caught_up=1)

    async def _read_attempt(
        self, piece: Piece, job: Job, attempt: Attempt, selection: Selection, cursor: Cursor
    ) -> Cursor:
        """Read its nodes in order of rank. Only the first is followed as it grows."""
        ranks = self._ranks if selection.node is None else [selection.node]
        if selection.follow and not attempt.outcome:
            ranks = ranks[:1]
        is_begun = attempt.number == cursor.attempt
        follows_another = cursor.attempt not in (0, attempt.number)
        only_its_own = selection.attempt or follows_another
        for rank in [x for x in ranks if x >= cursor.rank] if is_begun else ranks:
            parts = [await source.part(job, attempt, rank) for source in self._sources]
            if follows_another and not attempt.outcome and any(x.end == 0 for x in parts):
                break  # It has yet to open a user's file, so where it begins there is not known.
            offsets = [part.start if only_its_own else 0 for part in parts]
            if is_begun and rank == cursor.rank:
                offsets = [*map(max, offsets, cursor.offsets)]
            elif selection.last_lines is not None and not (cursor.caught_up and rank == ranks[0]):
                offsets = await self._last_lines(attempt, parts, offsets, selection.last_lines)
            offsets = await self._read(piece, attempt, attempt.index, rank, parts, offsets)
            cursor = cursor._replace(attempt=attempt.number, rank=rank).at(offsets)
            if piece.room <= 0:
                break
        return cursor

    async def _read_shared_files(
        self, piece: Piece, job: Job, selection: Selection, cursor: Cursor
    ) -> Cursor | None:
        """A file to which all tasks append is read once, and not for each of them."""
        goes_on = selection.follow and not job.finished
        with closing(self._reader.attempts(job.id, 0, MAX_NUMBER)) as attempts:
            attempt = next(attempts, None)
        offsets, rank = [*cursor.offsets[: len(self._sources)]], selection.node or 0
        if attempt:
            parts = [Part(source.redirect(attempt, rank)) for source in self._sources]
            if selection.last_lines is not None and not cursor.caught_up:
                offsets = await self._last_lines(attempt, parts, offsets, selection.last_lines)
            offsets = await self._read(piece, attempt, None, rank, parts, offsets)
        return Cursor(caught_up=1).at(offsets) if goes_on or piece.room <= 0 else None

    async def _last_lines(
        self, attempt: Attempt, parts: list[Part], offsets: list[int], lines: int
    ) -> list[int]:
        return [
            await source.start_of_last_lines(attempt, part, offset, lines)
            for source, part, offset in zip(self._sources, parts, offsets, strict=True)
        ]

    async def _read(
        self,
        piece: Piece,
        attempt: Attempt,
        index: int | None,
        rank: int,
        parts: list[Part],
        offsets: list[int],
    ) -> list[int]:
        """Add what fits of one node's streams to a piece, and return the offsets after it."""
        next_offsets = []
        for source, part, offset in zip(self._sources, parts, offsets, strict=True):
            read = await source.read(attempt, part, offset, max(piece.room, 0))
            next_offsets.append(read.next_offset)
            if read.data:
                chunk = LogChunk(
                    stream=source.stream,
                    data=read.data,
                    index=index,
                    attempt=None if index is None else attempt.number,
                    node=rank if len(self._ranks) > 1 else None,
                )
                piece.chunks.append(chunk)
                piece.room -= len(read.data)
                piece.has_gap |= read.has_gap
        return next_offsets

    def _tasks(self, job: Job, first: int, last: int) -> list[tuple[int, list[Attempt]]]:
        """The attempts of a piece's tasks and of one more, read before anything is awaited."""
        with closing(self._reader.attempts(job.id, first, last)) as attempts:
            tasks = islice(groupby(attempts, lambda a: a.index), PIECE_TASKS + 1)
            return [(index, list(group)) for index, group in tasks]


def _wanted(attempts: list[Attempt], selection: Selection, begun: int) -> list[Attempt]:
    if selection.attempt is not None:
        return [attempt for attempt in attempts if attempt.number == selection.attempt]
    if selection.every_attempt or (begun and selection.follow):
        return [attempt for attempt in attempts if attempt.number >= begun]
    return [a for a in attempts if a.number == begun] if begun else attempts[-1:]
