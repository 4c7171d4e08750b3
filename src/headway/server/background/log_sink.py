"""Writing the output that workers send to where a local worker would have written it.

A piece is written only directly after the one before it, and a result says where its streams end.
So an attempt whose output has a gap fails, even if the server that met the cause is gone.
"""

import logging
import os

from msgspec.structs import replace

from headway.core.events import Reported
from headway.core.queries import SENT, Job
from headway.files import folders
from headway.files.access import FileAccess
from headway.files.operations import Write
from headway.files.redirects import RedirectSpec, archive_name
from headway.model.commands import Expander
from headway.model.errors import HeadwayError, NotFoundError
from headway.model.home import Home
from headway.model.jobs import Failure
from headway.model.messages import Ended, Hello, Output
from headway.model.users import Account
from headway.server.driver import Driver
from headway.server.submission.intake import readable

_MAX_PROBLEMS = 10_000

logger = logging.getLogger(__name__)


class LogSink:
    """Writes a frame's output before the frame is acknowledged, or any result in it stored."""

    def __init__(self, home: Home, driver: Driver, files: FileAccess, cluster: str) -> None:
        self._home = home
        self._driver = driver
        self._files = files
        self._cluster = cluster
        self._problems: dict[tuple[int, int, int], str] = {}
        """What first went wrong with each attempt's output."""

    def on_reports(self, event: Reported) -> None:
        for piece in event.side_messages:
            if isinstance(piece, Output) and (problem := self._take(piece)):
                self._remember(piece, problem)
        for place, report in enumerate(event.reports):
            if isinstance(report, Ended):
                event.reports[place] = self._check(report)
            elif isinstance(report, Hello) and report.ended:
                event.reports[place] = replace(report, ended=tuple(map(self._check, report.ended)))

    def _check(self, report: Ended) -> Ended:
        problem = self._problems.pop((report.job, report.index, report.attempt), None)
        for end in report.ends:
            problem = problem or self._take(end)
        if problem is None:
            return report
        outcome = report.outcome.spoiled(problem)
        if outcome.checkpointed and outcome.interrupted:  # The next attempt would hide the gap.
            outcome = replace(outcome, failure=Failure.FILES, interrupted=False)
        return replace(report, outcome=outcome)

    def _take(self, piece: Output) -> str | None:
        """Returns what went wrong, if anything did."""
        path = None
        try:
            command = self._driver.reader.command(piece.job)
            if getattr(command, piece.stream) is None:
                log = self._home.log(
                    piece.job, piece.index, piece.attempt, piece.stream, piece.rank
                )
                self._files.run(Account(), Write(os.fsencode(log), piece.offset, piece.data, 0o077))
            elif job := self._job_if_latest(piece):
                (row,) = self._driver.reader.rows(piece.job, command, [piece.index]) or [[]]
                path = Expander(command).redirect(piece.stream, piece.index, row, piece.rank) or b""
                redirect = RedirectSpec(
                    archive_name(self._cluster, piece.job), piece.attempt, piece.appends
                )
                operation = Write(
                    path=path,
                    offset=piece.offset,
                    data=piece.data,
                    umask=command.umask,
                    redirect=redirect,
                )
                self._files.run(job.spec.account, operation)
        except NotFoundError:
            pass  # Its job has been pruned.
        except (OSError, HeadwayError) as error:
            cause = f"{folders.explain(error)}." if isinstance(error, OSError) else str(error)
            if path:
                return f"Cannot write {readable(path)!r} on the server: {cause}"
            return f"Its log is incomplete: {cause}"
        return None

    def _remember(self, piece: Output, problem: str) -> None:
        key = (piece.job, piece.index, piece.attempt)
        if key not in self._problems and len(self._problems) < _MAX_PROBLEMS:
            self._problems[key] = problem
            logger.warning("Task %d.%d: %s", piece.job, piece.index, problem)

    def _job_if_latest(self, piece: Output) -> Job | None:
        """All of a task's attempts have the one file, so only the latest may write it."""
        job, index = self._driver.queries.jobs.get(piece.job), piece.index
        latest = (
            job and job.tasks.attempt(index) == piece.attempt and job.tasks.stage(index) in SENT
        )
        return job if latest else None
