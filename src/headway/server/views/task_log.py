"""One task's output for the web page: what there is of it, and its bytes by their offsets.

Unlike `services.logs`, this never waits for output, since a browser has few connections for all of
its tabs. And it reports a gap as a number, since a cursor move could overwrite a line of text.
"""

import re
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from headway.core.queries import Job
from headway.model.errors import NotFoundError, RefusedError
from headway.model.jobs import Attempt, Failure, Stream
from headway.model.views import moment
from headway.server.services.log_sources import LogSource
from headway.server.services.service import Service

PIECE_BYTES = 1 << 20
_ERROR_SEARCH_BYTES = 4096
_ERROR_WORDS = re.compile(rb"Traceback|[Ee]rror\b|ERROR|Exception|FAILED|[Ff]atal|FATAL|panic")


class AttemptOutline(Struct, frozen=True):
    number: int
    worker: str
    """That of the node which is shown."""
    started: datetime | None
    ended: datetime | None = None
    exit_code: int | None = None
    signal: int | None = None
    failure: Failure | None = None
    interrupted: bool = False


class LogOutline(Struct, frozen=True):
    """All but the list of `attempts` is about the latest of them."""

    attempts: list[AttemptOutline]
    workers: list[str]
    """The worker of each node that runs the command."""
    node: int
    sizes: dict[Stream, int | None]
    """None for a file that cannot be read now. If one file has both streams, it is `stdout`."""
    shared: list[Stream]
    """The streams whose file the job's other tasks write to as well."""
    failure_stream: Stream | None
    """If the attempt failed, the stream that is most likely to say why."""


class Position(Struct, frozen=True):
    """Where a piece lies in an attempt's stream."""

    skipped: int
    """How many stored bytes before it were passed over, to stay near the end."""
    missing: int
    """How many bytes before it are not stored."""
    restarted: bool
    """The file has become shorter than the offset, so it is read from its start again."""
    next_offset: int
    size: int
    is_last: bool
    is_redirected: bool
    """It is in a file of the user's, which may have been deleted since."""


class TaskLog:
    def __init__(self, service: Service, job: Job, index: int) -> None:
        reader = service.reader
        command = reader.command(job.id)
        self._job = job
        self._index = index
        self._attempts = [*reader.attempts(job.id, index, index)]
        self._nodes = 1 if command.first_node_only else job.spec.nodes
        has_one_file = command.stdout and command.stdout == command.stderr
        self._streams = [Stream.STDOUT] if has_one_file else [*Stream]
        cluster = service.job_folders.cluster
        self._sources = {
            stream: LogSource(service.home, reader, service.files, cluster, job, command, stream)
            for stream in Stream
        }

    async def outline(self, node: int | None) -> LogOutline:
        """Without a `node`, it is of the one that failed first, or else of node 0."""
        if not self._attempts:
            return LogOutline([], workers=[], node=0, sizes={}, shared=[], failure_stream=None)
        latest = self._attempts[-1]
        workers = latest.worker.split(",")[: self._nodes]
        if node is None:
            failed = latest.failed_first_on
            node = workers.index(failed) if failed in workers else 0
        self._check_node(node)
        sizes: dict[Stream, int | None] = dict.fromkeys(self._streams)
        endings = {}
        for stream in self._streams:
            with suppress(RefusedError):  # A user's file is on a hung mount, or behind a lost key.
                source = self._sources[stream]
                sizes[stream], endings[stream] = await self._size_and_ending(source, latest, node)
        has_failed = latest.outcome and latest.outcome.failure
        return LogOutline(
            attempts=[_outline_of(attempt, node) for attempt in self._attempts],
            workers=workers,
            node=node,
            sizes=sizes,
            shared=[stream for stream in self._streams if self._sources[stream].is_shared],
            failure_stream=stream_with_failure(endings) if has_failed else None,
        )

    async def piece(
        self, number: int, stream: Stream, node: int, offset: int, last: int | None
    ) -> tuple[bytes, Position]:
        """The next bytes from an offset on, of no more than the `last` so many that are stored."""
        self._check_node(node)
        attempt = next((x for x in self._attempts if x.number == number), None)
        if attempt is None:
            raise NotFoundError(f"Task {self._job.id}.{self._index} has no attempt {number}.")
        source = self._sources[stream]
        if await source.is_overwritten(self._job, self._index, number):
            raise NotFoundError("A later attempt has overwritten the file that had this output.")
        part = await source.part(self._job, attempt, node)
        kept = await source.kept(attempt, part, part.start)
        end = kept[-1].stop
        restarted = part.start + offset > end
        first = part.start if restarted else part.start + offset
        wanted, skipped = next_range(kept, first, last)
        read = await source.read(attempt, part, wanted.start, min(len(wanted), PIECE_BYTES))
        # If the writer has just dropped those bytes, the next request finds the gap.
        data = b"" if read.has_gap else read.data
        stop = wanted.start + len(data)
        return data, Position(
            skipped=skipped,
            missing=wanted.start - first - skipped,
            restarted=restarted,
            next_offset=stop - part.start,
            size=end - part.start,
            is_last=attempt.outcome is not None and stop == end,
            is_redirected=source.is_redirected,
        )

    def _check_node(self, node: int) -> None:
        if node >= self._nodes:
            raise NotFoundError(f"Job {self._job.id} runs its command on no node {node}.")

    async def _size_and_ending(
        self, source: LogSource, attempt: Attempt, node: int
    ) -> tuple[int, bytes]:
        """The ending is read only if the attempt has failed."""
        part = await source.part(self._job, attempt, node)
        size = max(await source.end_of(attempt, part) - part.start, 0)
        if not (attempt.outcome and attempt.outcome.failure):
            return size, b""
        count = min(size, _ERROR_SEARCH_BYTES)
        ending = await source.read(attempt, part, part.start + size - count, count)
        return size, ending.data


def next_range(kept: list[range], first: int, last: int | None) -> tuple[range, int]:
    """The next unbroken offsets to read from `first` on, and how many bytes that skips.

    `kept` has the ranges that are stored, in order. All but their `last` so many bytes are skipped.
    """
    unread = [range(max(x.start, first), x.stop) for x in kept if x.stop > first]
    skipped = 0 if last is None else max(sum(map(len, unread)) - last, 0)
    to_skip = skipped
    for offsets in unread:
        if to_skip < len(offsets):
            return offsets[to_skip:], skipped
        to_skip -= len(offsets)
    return range(kept[-1].stop, kept[-1].stop), skipped


def stream_with_failure(endings: dict[Stream, bytes]) -> Stream:
    """The stream whose last bytes speak of an error, or else one that has any. Stderr leads."""
    written = [stream for stream in (Stream.STDERR, Stream.STDOUT) if endings.get(stream)]
    with_error = [stream for stream in written if _ERROR_WORDS.search(endings[stream])]
    return [*with_error, *written, Stream.STDOUT][0]


def _outline_of(attempt: Attempt, node: int) -> AttemptOutline:
    workers = attempt.worker.split(",")
    worker = workers[node] if node < len(workers) else ""
    outcome = attempt.outcome
    if outcome is None:
        return AttemptOutline(attempt.number, worker, moment(attempt.started))
    return AttemptOutline(
        attempt.number,
        worker,
        started=moment(outcome.started),
        ended=moment(outcome.ended),
        exit_code=outcome.exit_code,
        signal=outcome.signal,
        failure=outcome.failure,
        interrupted=outcome.interrupted,
    )
