"""What staging knows of one attempt, and how it words what goes wrong."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from headway.files import folders
from headway.files.folders import FileInfo
from headway.files.protocol import FileError
from headway.model.commands import Command, Expander
from headway.model.errors import HeadwayError
from headway.model.files import Input, Stamp
from headway.model.jobs import Stream
from headway.worker.staging.notes import Note
from headway.worker.state.router_events import Stage

logger = logging.getLogger(__name__)


class StagedAttempt:
    """An attempt whose files are staged.

    Its key can come again after it has been given back, so it also has a `number`, which cannot.
    """

    def __init__(self, number: int, stage: Stage, worker: str) -> None:
        grant = stage.grant
        assert grant.command is not None
        self.number = number
        self._stage = stage
        self._worker = worker
        self.key = stage.key
        self.terms = grant.terms
        self.command: Command = grant.command
        self.checkpoints = grant.checkpoints
        self.history = grant.history_of(stage.key.task)
        self.row = grant.rows[stage.position] if grant.rows else ()
        self.account = grant.terms.account
        self.folder: bytes | None = None
        """The attempt's own folder on this worker, once it has one."""
        self.cwd = self.command.cwd
        self.stamps_before: dict[bytes, Stamp | None] = {}
        """The stamp of each output that the task must write, from before it started."""
        self.fetched_files: set[FileInfo] = set()
        """The inputs among its outputs. Sent back untouched, they would undo newer changes."""
        self.ticket = ""
        """Set from when it enters its job's frozen tree until it has left."""
        self.task: asyncio.Task[None] | None = None
        """The work that is under way for it: staging, or collecting."""

    def note(self) -> Note:
        """All that collecting needs, with only this attempt's row of its grant."""
        stage = self._stage
        own = slice(stage.position, stage.position + 1)
        grant = replace(
            stage.grant,
            attempts=stage.grant.attempts[own],
            rows=stage.grant.rows[own],
            histories={self.key.task: self.history},
        )
        return Note(
            stage=Stage(self.key, grant, position=0),
            folder=self.folder,
            cwd=self.cwd,
            stamps_before=list(self.stamps_before.items()),
            fetched_files=list(self.fetched_files),
            ticket=self.ticket,
        )

    def restore(self, note: Note) -> None:
        self.folder = note.folder
        self.cwd = note.cwd
        self.stamps_before = dict(note.stamps_before)
        self.fetched_files = set(note.fetched_files)
        self.ticket = note.ticket

    @cached_property
    def inputs(self) -> list[Input]:
        return Expander(self.command).inputs(self.key.task, self.row)

    @cached_property
    def outputs(self) -> list[bytes]:
        """The declared outputs. Of a task across nodes, only the first node has any."""
        return [] if self.terms.rank else Expander(self.command).outputs(self.key.task, self.row)

    @cached_property
    def logs(self) -> list[bytes]:
        """The `--stdout` and `--stderr` files, relative to the job's folder."""
        expander = Expander(self.command)
        paths = (
            expander.redirect(stream, self.key.task, self.row, self._worker) for stream in Stream
        )
        return [os.path.relpath(path, self.command.cwd) for path in paths if path]

    @property
    def in_sandbox(self) -> bool:
        return self.terms.sandbox and not self.command.rooted

    @property
    def outputs_to_collect(self) -> list[bytes]:
        """The outputs apart from `--stdout` and `--stderr` files, which are sent as logs."""
        paths = dict.fromkeys(map(os.path.normpath, self.outputs))
        return [path for path in paths if path not in self.logs]

    def holds_a_log(self, output: bytes) -> bool:
        """Whether an output is a folder that has the `--stdout` or `--stderr` file in it."""
        inside = (log for log in self.logs if not log.startswith(b"../"))
        return any(output == b"." or output in folders.with_ancestors(log) for log in inside)


@contextmanager
def explain_errors(
    action: str, worker: str, base: bytes = b"", path: bytes = b""
) -> Iterator[None]:
    """Turn any error into a `FileError` for the user: "Cannot ACTION on WORKER: CAUSE."

    If the error is about a file below `base` other than `path` itself, the cause names that file.
    """
    try:
        yield
    except _ExplainedError:
        raise
    except Exception as error:
        cause = folders.explain(error) if isinstance(error, OSError) else str(error)
        if base and isinstance(error, OSError) and error.filename:
            part = os.path.relpath(os.path.join(base, os.fsencode(error.filename)), base)
            if part != path:
                cause += f" ({Input('', part)})"
        if not isinstance(error, OSError | FileError | HeadwayError):
            logger.exception("Cannot %s.", action)
            cause = "Internal error, which the worker has logged"
        raise _ExplainedError(f"Cannot {action} on {worker}: {cause.rstrip('.')}.") from None


class _ExplainedError(FileError):
    """An error whose text is a whole sentence already, and is not to be wrapped again."""
