"""Writing the output that workers send to where a local worker would have written it."""

import logging
import os

from msgspec.structs import replace

from headway.core.events import Reported
from headway.core.jobs import Job
from headway.core.tasks import SENT
from headway.model.commands import Expander
from headway.model.errors import HeadwayError, NotFoundError
from headway.model.home import Home
from headway.model.jobs import Failure
from headway.model.messages import Ended, Output
from headway.model.users import Account
from headway.server.driver import Driver
from headway.server.intake import readable
from headway.worker.errands import Write
from headway.worker.files import Files

_MAX_PROBLEMS = 10_000

logger = logging.getLogger(__name__)


class LogSink:
    """It writes before the frame is acknowledged, and before any result in it is stored."""

    def __init__(self, home: Home, driver: Driver, files: Files) -> None:
        self._home = home
        self._driver = driver
        self._files = files
        self._problems: dict[tuple[int, int, int], tuple[str, bool]] = {}
        """What went wrong with each attempt's output, and whether that fails it."""

    def screen(self, event: Reported) -> None:
        for piece in event.asides:
            if isinstance(piece, Output):
                self._take(piece)
        for place, report in enumerate(event.reports if self._problems else ()):
            if isinstance(report, Ended) and (
                found := self._problems.pop((report.job, report.index, report.attempt), None)
            ):
                event.reports[place] = _with_problem(report, *found)

    def _take(self, piece: Output) -> None:
        """A log that cannot be written costs only output. A file of the user's is a result."""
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
                self._files.run(
                    job.spec.account, Write(path, piece.offset, piece.data, command.umask)
                )
        except NotFoundError:
            pass  # Its job has been pruned.
        except (OSError, HeadwayError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            what = (
                f"Cannot write {readable(path)!r} on the server"
                if path
                else "Its log is incomplete"
            )
            key = (piece.job, piece.index, piece.attempt)
            if key not in self._problems and len(self._problems) < _MAX_PROBLEMS:
                self._problems[key] = (f"{what}: {cause}", bool(path))
                logger.warning("Task %d.%d: %s: %s", piece.job, piece.index, what, cause)

    def _job_if_latest(self, piece: Output) -> Job | None:
        """All of a task's attempts have the one file, so only the latest may write it."""
        job, index = self._driver.world.jobs.get(piece.job), piece.index
        latest = (
            job and job.tasks.attempt(index) == piece.attempt and job.tasks.stage(index) in SENT
        )
        return job if latest else None


def _with_problem(report: Ended, problem: str, fails: bool) -> Ended:
    outcome = replace(report.outcome, message=report.outcome.message or problem)
    if fails and outcome.succeeded:
        outcome = replace(outcome, failure=Failure.FILES)
    return replace(report, outcome=outcome)
