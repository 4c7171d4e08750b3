"""Writing the output that workers send to where a local worker would have written it.

A piece is written only directly after the one before it, and a result says where its streams end.
So an attempt whose output has a gap fails, even if the server that met the cause is gone.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

from msgspec.structs import replace

from headway.core.events import Reported
from headway.core.queries import Job
from headway.files import folders
from headway.files.access import FileAccess
from headway.files.attachment import log_writer
from headway.files.operations import Append, Write
from headway.files.redirects import RedirectSpec, archive_name
from headway.files.stored_logs import LogWriter
from headway.model.commands import Command, Expander, LogLimits
from headway.model.errors import HeadwayError, NotFoundError
from headway.model.home import Home
from headway.model.jobs import Failure, Stream
from headway.model.messages import AttemptKey, Ended, Hello, HoldOutput, Output
from headway.model.text import readable
from headway.server.driver import Driver

_MAX_PROBLEMS = 10_000
_COUNT_BYTES = 8
_RELEASE_POLL_SECONDS = 0.05

logger = logging.getLogger(__name__)


class LogSink:
    def __init__(
        self, home: Home, driver: Driver, files: FileAccess, cluster: str, limits: LogLimits
    ) -> None:
        self._home = home
        self._driver = driver
        self._files = files
        self._cluster = cluster
        self._limits = limits
        self._problems: dict[tuple[int, int, int], str] = {}
        """What first went wrong with each attempt's output."""
        self._held: dict[str, dict[tuple[AttemptKey, Stream], LogWriter]] = {}
        """For each worker, the streams that it holds back since their attached reader is behind."""
        driver.report_hooks.append(self._on_reports)

    def take(self, worker: str, name: str, piece: Output) -> Callable[[], Awaitable[None]] | None:
        """Write a piece of a stored log. For one of a user's file, return what writes it.

        `worker` is the sender's identity, and `name` its name.
        """
        try:
            command = self._driver.reader.command(piece.job)
            if getattr(command, piece.stream) is not None:
                return partial(self._write_redirect, command, piece, name)
            self._write_log(worker, command, piece)
        except (OSError, HeadwayError) as error:
            self._remember(piece, "Its log is incomplete", error)
        return None

    def check(self, report: Ended) -> Ended:
        """Spoil a result if any of its output was lost. Its `ends` must have been taken."""
        problem = self._problems.pop((report.job, report.index, report.attempt), None)
        if problem is None and self._lacks_reply(report):
            problem = "Its process exited before its function returned."
        if problem is None:
            return report
        outcome = report.outcome.spoiled(problem)
        if outcome.checkpointed and outcome.interrupted:  # The next attempt would hide the gap.
            outcome = replace(outcome, failure=Failure.FILES, interrupted=False)
        return replace(report, outcome=outcome)

    def _lacks_reply(self, report: Ended) -> bool:
        """Whether a task that calls a function has exited with 0 and sent nothing.

        Of several nodes, only the first replies, and the others may end before it does.
        """
        job = self._driver.queries.jobs.get(report.job)
        if not (job and job.spec.api_access and job.spec.nodes == 1 and report.outcome.succeeded):
            return False
        if os.path.exists(self._home.reply(report.job, report.index, report.attempt)):
            return False
        return self._driver.reader.command(report.job).payload is not None

    def _write_log(self, worker: str, command: Command, piece: Output) -> None:
        key = AttemptKey(piece.job, piece.index, piece.attempt)
        command = replace(command, log_limits=self._limits)
        with closing(log_writer(self._home, command, key, piece.stream, piece.rank)) as log:
            log.resume()
            log.write(piece.offset, piece.data)
        if log.is_ahead:
            self._hold(worker, key, piece.stream, log)

    async def _write_redirect(self, command: Command, piece: Output, worker: str) -> None:
        path = b""
        try:
            if job := self._job_if_latest(piece):
                (row,) = self._driver.reader.rows(piece.job, command, [piece.index]) or [[]]
                expander = Expander(command)
                path = expander.redirect(piece.stream, piece.index, row, worker, piece.rank) or b""
                redirect = RedirectSpec(
                    archive_name(self._cluster, piece.job), piece.attempt, piece.appends
                )
                if command.append:
                    await self._append(
                        job, piece, Append(path, piece.data, command.umask, redirect)
                    )
                    return
                operation = Write(
                    path=path,
                    offset=piece.offset,
                    data=piece.data,
                    umask=command.umask,
                    redirect=redirect,
                )
                await self._files.run_async(job.spec.account, operation)
        except (OSError, HeadwayError) as error:
            self._remember(piece, f"Cannot write {readable(path)!r} on the server", error)

    async def _append(self, job: Job, piece: Output, operation: Append) -> None:
        """The file cannot show how much of this stream it has, so a count is kept with the logs."""
        log = self._home.log(piece.job, piece.index, piece.attempt, piece.stream, piece.rank)
        count = f"{log}.appended"
        appended = 0
        with suppress(FileNotFoundError), open(count, "rb") as file:
            appended = int.from_bytes(file.read())
        if piece.offset > appended:
            raise OSError(folders.INCOMPLETE, "", operation.path)
        data = piece.data[appended - piece.offset :]
        if data or not appended:
            await self._files.run_async(job.spec.account, replace(operation, data=data))
        if data:
            os.makedirs(os.path.dirname(count), 0o700, exist_ok=True)
            with open(os.open(count, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write((appended + len(data)).to_bytes(_COUNT_BYTES))

    def _remember(self, piece: Output, what: str, error: OSError | HeadwayError) -> None:
        key = (piece.job, piece.index, piece.attempt)
        if isinstance(error, NotFoundError):
            return  # Its job has been pruned.
        if key not in self._problems and len(self._problems) < _MAX_PROBLEMS:
            cause = f"{folders.explain(error)}." if isinstance(error, OSError) else str(error)
            self._problems[key] = f"{what}: {cause}"
            logger.warning("Task %d.%d: %s", piece.job, piece.index, self._problems[key])

    def _job_if_latest(self, piece: Output) -> Job | None:
        """All of a task's attempts have the one file, so only the latest may write it."""
        job = self._driver.job(piece.job)
        return job if job.accepts(piece.index, piece.attempt) else None

    def _hold(self, worker: str, key: AttemptKey, stream: Stream, log: LogWriter) -> None:
        if worker not in self._held:
            self._release_later(worker)
        held = self._held.setdefault(worker, {})
        is_new = (key, stream) not in held
        held[key, stream] = log
        if is_new:
            self._send_held(worker)

    def _release_later(self, worker: str) -> None:
        asyncio.get_running_loop().call_later(_RELEASE_POLL_SECONDS, self._release, worker)

    def _release(self, worker: str) -> None:
        before = self._held.pop(worker)
        if held := {stream: log for stream, log in before.items() if log.is_ahead}:
            self._held[worker] = held
            self._release_later(worker)
        if len(held) < len(before):
            self._send_held(worker)

    def _send_held(self, worker: str) -> None:
        self._driver.query_worker(worker, HoldOutput([*self._held.get(worker, ())]))

    def _on_reports(self, event: Reported) -> None:
        if event.reports and isinstance(event.reports[0], Hello):
            self._send_held(event.worker)  # It may hold some for an earlier server.
