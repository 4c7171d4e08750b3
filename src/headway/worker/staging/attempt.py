"""What staging knows of one attempt, and how it words what goes wrong."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from headway.files import folders
from headway.files.folders import FileInfo
from headway.files.protocol import FileError
from headway.model.commands import Command, Expander
from headway.model.errors import HeadwayError
from headway.model.files import Input, Stamp
from headway.model.jobs import Stream
from headway.model.users import Account
from headway.worker.state.events import Stage

logger = logging.getLogger(__name__)


class StagedAttempt:
    """An attempt. Its key may be used again once it has been given back, and its number never."""

    def __init__(self, number: int, stage: Stage, acting_for: Account) -> None:
        """`acting_for` is whose rights other holders of files are to use."""
        assert stage.grant.command is not None
        self.number, self.key, self.terms = number, stage.key, stage.grant.terms
        self.command: Command = stage.grant.command
        self.checkpoints = stage.grant.checkpoints
        self.past = stage.grant.history_of(stage.key.task)
        self.row = stage.grant.rows[stage.place] if stage.grant.rows else ()
        self.account, self.acting_for = self.terms.account, acting_for
        self.folder: bytes | None = None
        self.cwd = self.command.cwd
        self.found: dict[bytes, Stamp | None] = {}
        """Each output that it must write, and how that was before."""
        self.brought: set[FileInfo] = set()
        """The inputs among its outputs. Sent back untouched, they would undo newer changes."""
        self.task: asyncio.Task[None] | None = None

    @cached_property
    def inputs(self) -> list[Input]:
        return Expander(self.command).inputs(self.key.task, self.row)

    @cached_property
    def outputs(self) -> list[bytes]:
        """Of a task across nodes, the first node's count."""
        return [] if self.terms.rank else Expander(self.command).outputs(self.key.task, self.row)

    @cached_property
    def logs(self) -> list[bytes]:
        """Its `--stdout` and `--stderr`, relative to the job's folder."""
        expander = Expander(self.command)
        paths = (expander.redirect(stream, self.key.task, self.row) for stream in Stream)
        return [os.path.relpath(path, self.command.cwd) for path in paths if path]

    @property
    def in_sandbox(self) -> bool:
        return self.terms.sandbox and not self.command.rooted

    @property
    def own_outputs(self) -> list[bytes]:
        """An output that is also its `--stdout` or `--stderr` goes by the way of logs."""
        paths = dict.fromkeys(map(os.path.normpath, self.outputs))
        return [path for path in paths if path not in self.logs]

    def holds_a_log(self, output: bytes) -> bool:
        inside = (log for log in self.logs if not log.startswith(b"../"))
        return any(output == b"." or output in folders.with_ancestors(log) for log in inside)


@contextmanager
def doing(deed: str, worker: str, base: bytes = b"", path: bytes = b"") -> Iterator[None]:
    """Turn whatever goes wrong into a sentence for its user, which names any part of `path`."""
    try:
        yield
    except _WordedError:
        raise
    except Exception as error:
        cause = folders.explain(error) if isinstance(error, OSError) else str(error)
        if base and isinstance(error, OSError) and error.filename:
            part = os.path.relpath(os.path.join(base, os.fsencode(error.filename)), base)
            if part != path:
                cause += f" ({Input('', part)})"
        if not isinstance(error, OSError | FileError | HeadwayError):
            logger.exception("Cannot %s.", deed)
            cause = "Headway has met a fault of its own, which the worker has logged"
        raise _WordedError(f"Cannot {deed} on {worker}: {cause.rstrip('.')}.") from None


class _WordedError(FileError):
    pass
