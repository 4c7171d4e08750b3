"""Where one stream of a job is kept: with its attempt, in the state folder, or in a user's file."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from headway.core.queries import Job
from headway.files import stored_logs
from headway.files.access import FileAccess
from headway.files.operations import LocatePart, Measure, Read
from headway.files.redirects import Part, RedirectSpec, archive_name
from headway.files.stored_logs import Excerpt
from headway.model.commands import Command, Expander
from headway.model.home import Home
from headway.model.jobs import Attempt, Stream
from headway.store.reader import Reader

LONGEST_PROGRESS_BAR_BYTES = 1 << 20
_FIRST_BLOCK_BYTES = 8 << 10
_LARGEST_BLOCK_BYTES = 1 << 20


class LogSource:
    def __init__(
        self,
        home: Home,
        reader: Reader,
        files: FileAccess,
        cluster: str,
        job: Job,
        command: Command,
        stream: Stream,
    ) -> None:
        self.stream = stream
        self._home = home
        self._reader = reader
        self._files = files
        self._archive = archive_name(cluster, job.id)
        self._account = job.spec.account
        self._command = command
        self._expander = Expander(command)
        self.is_redirected = stream in self._expander.redirects
        self.is_shared = (
            self.is_redirected
            and bool(command.append)
            and len(job.tasks) > 1
            and not self._expander.redirect_varies(stream)
        )
        """Whether the tasks of a sweep all append to the same file."""

    async def part(self, job: Job, attempt: Attempt, rank: int) -> Part:
        """It is empty for a retry that has not opened the user's file, which is still the last's.

        A retry may never start, and a worker that ships output opens the file a moment late.
        """
        index, number = attempt.index, attempt.number
        if not self.is_redirected:
            return Part(os.fsencode(self._home.log(job.id, index, number, self.stream, rank)))
        path = self.redirect(attempt, rank)
        if job.tasks.attempt(index) == 1:
            return Part(path)
        if part := await self._locate(path, number):
            return part
        return Part(path) if number == 1 or _has_exited(attempt) else Part(path, start=0, end=0)

    def redirect(self, attempt: Attempt, rank: int) -> bytes:
        (row,) = self._reader.rows(attempt.job, self._command, [attempt.index]) or [[]]
        workers = attempt.worker.split(",")
        worker = workers[rank] if rank < len(workers) else ""
        return self._expander.redirect(self.stream, attempt.index, row, worker, rank) or b""

    async def read(self, attempt: Attempt, part: Part, offset: int, size: int) -> Excerpt:
        """Read from an offset, which counts from the end if it is negative."""
        data = b""
        if inline := self._inline(attempt):
            data = inline[offset:][:size]
        elif not self.is_redirected:
            if offset < 0:
                offset = max(await self.end_of(attempt, part) + offset, 0)
            return stored_logs.read(os.fsdecode(part.path), offset, size)
        else:
            if part.end is not None:
                size = max(min(size, part.end - offset), 0)
            with suppress(OSError):  # A task that has written nothing has no file.
                read = Read(part.path, offset, size)
                data = (await self._files.run_async(self._account, read)).data[:size]
        return Excerpt(data, offset + len(data))

    async def end_of(self, attempt: Attempt, part: Part) -> int:
        if inline := self._inline(attempt):
            return len(inline)
        if part.end is not None:
            return part.end
        if not self.is_redirected:
            return stored_logs.end_of(os.fsdecode(part.path))
        measure = Measure(b"/", [part.path], False, 1)
        return (await self._files.run_async(self._account, measure)).sizes[0]

    async def kept(self, attempt: Attempt, part: Part, first: int) -> list[range]:
        """The ranges of offsets that can be read, in order. In a user's file, from `first` on."""
        if self.is_redirected or self._inline(attempt):
            return [range(first, max(await self.end_of(attempt, part), first))]
        return stored_logs.kept(os.fsdecode(part.path))

    async def start_of_last_lines(
        self, attempt: Attempt, part: Part, first: int, lines: int
    ) -> int:
        """The offset of the last so many lines, of those from the offset `first` on."""
        kept = await self.kept(attempt, part, first)

        async def read(block: range) -> bytes:
            return (await self.read(attempt, part, block.start, len(block))).data

        return await start_of_last_lines(read, kept, lines)

    async def is_overwritten(self, job: Job, index: int, number: int) -> bool:
        """Whether a later attempt has run, and what was moved aside for it is gone."""
        if not self.is_redirected or self._command.append:
            return False
        attempts = [*self._reader.attempts(job.id, index, index)]
        paths = {x.number: self.redirect(x, 0) for x in attempts}
        path = paths.get(number)
        later = (x for x in attempts if x.number > number and paths[x.number] == path)
        if not (path and any(map(_has_exited, later))):
            return False
        return await self._locate(path, number) is None

    def _inline(self, attempt: Attempt) -> bytes:
        """Short output, which is stored with its attempt."""
        return getattr(attempt.outcome, self.stream) if attempt.outcome else b""

    async def _locate(self, path: bytes, number: int) -> Part | None:
        with suppress(OSError):
            locate = LocatePart(path, RedirectSpec(self._archive, number))
            return (await self._files.run_async(self._account, locate)).part
        return None


def _has_exited(attempt: Attempt) -> bool:
    outcome = attempt.outcome
    return outcome is not None and (outcome.exit_code is not None or bool(outcome.signal))


async def start_of_last_lines(
    read: Callable[[range], Awaitable[bytes]], kept: list[range], lines: int
) -> int:
    """Search backwards through the ranges of a stream that are `kept`, which are in order.

    A line ends with a line feed, so a progress bar is one line however often it is redrawn. The
    search ends at a bar that is very long, since that may be all of the log.
    """
    end = kept[-1].stop
    if not lines:
        return end
    line_end = end
    size = _FIRST_BLOCK_BYTES
    for rest in reversed(kept):
        while rest:
            block, rest = rest[-size:], rest[:-size]
            size = min(2 * size, _LARGEST_BLOCK_BYTES)
            data = await read(block)
            if block.stop == end:  # The last line counts once, whether or not it has its end.
                data = data[:-1]
            found = data.count(b"\n")
            if found >= lines:
                return block.start + len(data.rsplit(b"\n", lines)[0]) + 1
            lines -= found
            if found:
                line_end = block.start + data.index(b"\n")
            elif line_end - block.start > LONGEST_PROGRESS_BAR_BYTES and b"\r" in data:
                return block.start + data.rindex(b"\r") + 1
    return kept[0].start
