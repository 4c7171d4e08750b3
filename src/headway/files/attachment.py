"""The record of how far an attached reader, such as `headway run`, has come in a job's logs.

The server writes it, and whoever writes a log reads it, so as to drop nothing that the reader has
yet to take. It lapses unless it is renewed, so a reader that has gone holds up no task for long.
"""

import time
from typing import NamedTuple

from msgspec import Struct

from headway.files.stored_logs import LogWriter, Unread
from headway.model.commands import Command
from headway.model.home import Home
from headway.model.jobs import Stream
from headway.model.messages import AttemptKey


class Position(NamedTuple):
    """A place in one stream of a job. Positions sort in the order in which they are read."""

    task: int = 0
    attempt: int = 0
    rank: int = 0
    offset: int = 0


class Reading(Struct, frozen=True):
    """All before `taken` has been taken. A reader that `waits` has found nothing more there."""

    taken: Position = Position()
    waits: bool = False


class Attachment(Struct):
    """A stream that is not listed is read only once the job has ended."""

    until: float
    streams: dict[Stream, Reading] = {}


def log_writer(
    home: Home, command: Command, key: AttemptKey, stream: Stream, rank: int
) -> LogWriter:
    """The writer of one stored log, which heeds its job's attached reader."""

    def unread() -> Unread | None:
        if not command.attached_until:
            return None
        attachment = home.read(home.attachment(key.job), Attachment)
        attachment = attachment or Attachment(command.attached_until, {stream: Reading()})
        if time.time() > attachment.until:
            return None
        if (reading := attachment.streams.get(stream)) is None:
            return Unread(0, is_busy=False)
        return _unread(reading, Position(key.task, key.attempt, rank))

    path = home.log(key.job, key.task, key.attempt, stream, rank)
    return LogWriter(path, command.log_limits, unread)


def _unread(reading: Reading, start: Position) -> Unread | None:
    """What is unread of the log that begins at `start`."""
    taken = reading.taken
    if start == taken._replace(offset=0):
        return Unread(taken.offset, is_busy=True)
    if start < taken:
        return None
    is_next = start.task == taken.task and start.rank == 0
    return Unread(0, is_busy=is_next or not reading.waits)
