"""Writing the output that workers send to where a local worker would have written it."""

import logging
import os

from msgspec.structs import replace

from headway.core.events import Reported
from headway.core.tasks import SENT
from headway.model.commands import Expander
from headway.model.errors import HeadwayError
from headway.model.home import Home
from headway.model.messages import Ended, Output
from headway.server.driver import Driver
from headway.worker.capture import incomplete
from headway.worker.launch import open_redirect

_MAX_PROBLEMS = 10_000

logger = logging.getLogger(__name__)


class LogSink:
    """It writes before the frame is acknowledged, and before any result in it is stored."""

    def __init__(self, home: Home, driver: Driver) -> None:
        self._home = home
        self._driver = driver
        self._problems: dict[tuple[int, int, int], str] = {}

    def screen(self, event: Reported) -> None:
        for piece in event.asides:
            if isinstance(piece, Output):
                self._take(piece)
        for place, report in enumerate(event.reports if self._problems else ()):
            if isinstance(report, Ended):
                problem = self._problems.pop((report.job, report.index, report.attempt), None)
                outcome = replace(report.outcome, message=report.outcome.message or problem)
                event.reports[place] = replace(report, outcome=outcome)

    def _take(self, piece: Output) -> None:
        """A full disk costs output, and never the task."""
        key = (piece.job, piece.index, piece.attempt)
        try:
            if (file := self._open(piece)) is not None:
                with open(file, "wb") as log:
                    log.seek(piece.offset)
                    log.write(piece.data)
        except HeadwayError:
            pass  # Its job has been pruned.
        except OSError as error:
            if key not in self._problems and len(self._problems) < _MAX_PROBLEMS:
                self._problems[key] = incomplete(error)
                logger.warning("Cannot write the log of task %d.%d: %s", *key[:2], error)

    def _open(self, piece: Output) -> int | None:
        reader, index = self._driver.reader, piece.index
        command = reader.command(piece.job)
        if getattr(command, piece.stream) is None:
            path = self._home.log(piece.job, index, piece.attempt, piece.stream, piece.rank)
            return open_redirect(os.fsencode(path), 0o077, 0)
        # All of a task's attempts have the one file, so only the latest may write it.
        job = self._driver.world.jobs.get(piece.job)
        if not (
            job and job.tasks.attempt(index) == piece.attempt and job.tasks.stage(index) in SENT
        ):
            return None
        (row,) = reader.rows(piece.job, command, [index]) or [[]]
        redirect = Expander(command).redirect(piece.stream, index, row, piece.rank)
        assert redirect is not None
        return open_redirect(redirect, command.umask, 0 if piece.offset else os.O_TRUNC)
