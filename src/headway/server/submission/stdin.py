"""Checking where a job's standard input comes from: a file, stored bytes, or a caller."""

import os
import re

from msgspec.structs import replace

from headway.model.commands import NOWHERE, OWN_STREAMS, Command
from headway.model.errors import BadInputError
from headway.model.files import Input, inside
from headway.model.jobs import Preempt
from headway.model.limits import MAX_STDIN_BYTES
from headway.model.requests import Submission, to_bytes
from headway.model.units import format_size


def with_stdin(command: Command, submission: Submission) -> Command:
    has_console = submission.console or submission.terminal is not None
    if [submission.stdin is not None, submission.stdin_data is not None, has_console].count(
        True
    ) > 1:
        raise BadInputError("A task has one standard input. Give either --stdin or --pty.")
    if has_console:
        _check_console(submission)
        return replace(command, console=True, terminal=submission.terminal)
    if len(submission.stdin_data or b"") > MAX_STDIN_BYTES:
        raise BadInputError(
            f"Standard input is stored with the job, and the limit is "
            f"{format_size(MAX_STDIN_BYTES)}. Put it in a file, and give that as --stdin."
        )
    if submission.stdin is None or (path := to_bytes(submission.stdin)) == NOWHERE:
        return replace(command, stdin_data=submission.stdin_data)
    _check_file(path, command)
    if (submission.sandbox or command.outputs) and not command.rooted:
        path = inside(path, command.cwd, "--stdin")
        inputs = dict.fromkeys((*command.inputs, Input("", path)))
        command = replace(command, inputs=tuple(inputs))
    return replace(command, stdin=path)


def _check_file(path: bytes, command: Command) -> None:
    if not path or b"\0" in path:
        raise BadInputError("--stdin needs the name of a file.")
    whole = _whole(path, command)
    if re.match(OWN_STREAMS, whole):
        raise BadInputError(f"--stdin {os.fsdecode(path)} would be the worker's, and not yours.")
    for option, other in (("--stdout", command.stdout), ("--stderr", command.stderr)):
        if other and _whole(other, command) == whole:
            raise BadInputError(f"--stdin and {option} are the same file. Write to another.")


def _whole(path: bytes, command: Command) -> bytes:
    return os.path.normpath(os.path.join(command.cwd, path))


def _check_console(submission: Submission) -> None:
    option = "--pty" if submission.terminal else "--stdin -"
    if submission.is_sweep:
        raise BadInputError(f"{option} is for one task, and not for a sweep.")
    if submission.retries or submission.preempt in (Preempt.RESTART, Preempt.CHECKPOINT):
        other = "--retries" if submission.retries else f"--preempt {submission.preempt}"
        raise BadInputError(
            f"With {option} a task cannot run again, since its input is gone. Leave out {other}."
        )
    if submission.terminal and (submission.stdout or submission.stderr):
        raise BadInputError(
            "With --pty, output goes to the terminal. Leave out --stdout and --stderr."
        )
