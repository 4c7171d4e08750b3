"""From a submission to a job: checking it, and parting the scheduler's terms from the command."""

import os
import shlex
from collections.abc import Callable

from headway.model import limits
from headway.model.commands import Command, Expander
from headway.model.errors import BadInputError
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec
from headway.model.names import JobReference, check_resource_name
from headway.model.requests import Submission, Text, to_bytes
from headway.model.resources import Needs
from headway.model.templates import fold
from headway.model.units import format_size, plural
from headway.store.writer import Definition

_MAX_SUMMARY_LENGTH = 300
_INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "node")


def take_in(
    submission: Submission, user: str, resolve: Callable[[JobReference], int]
) -> tuple[JobSpec, Definition]:
    indexes, rows = _sweep(submission)
    command = _command(submission)
    for stream, template in Expander(command).redirects.items():
        shared = len(indexes) > 1 and not template.placeholders
        if shared and template.text != os.devnull.encode():
            raise BadInputError(
                f"Every task would overwrite the same --{stream} file. Put {{index}} in its name."
            )
    if submission.no_rerun and submission.retries:
        raise BadInputError("--no-rerun and --retries contradict each other. Give one of them.")
    named = sorted((check_resource_name(name), n) for name, n in submission.resources.items())
    words = [readable(word) for word in command.argv]
    summary = " ".join(words) if command.shell else shlex.join(words)
    spec = JobSpec(
        user=user,
        name=submission.name or _default_name(summary.split() if command.shell else words),
        indexes=str(indexes),
        needs=Needs(submission.cpus or 1, submission.memory or 0, submission.gpus, tuple(named)),
        time=submission.time,
        grace=submission.grace,
        priority=submission.priority,
        retries=submission.retries,
        no_rerun=submission.no_rerun,
        max_parallel=submission.max_parallel,
        max_failures=submission.max_failures,
        after=tuple(sorted(set(map(resolve, submission.after)))),
        after_any=tuple(sorted(set(map(resolve, submission.after_any)))),
        after_each=tuple(sorted(set(map(resolve, submission.after_each)))),
    )
    if len(summary) > _MAX_SUMMARY_LENGTH:
        summary = summary[: _MAX_SUMMARY_LENGTH - 3] + "..."
    return spec, Definition(command, summary, rows, submission.key)


def readable(raw: bytes) -> str:
    """Bytes as text to show, with escapes for those that are not UTF-8."""
    return raw.decode(errors="backslashreplace")


def _sweep(submission: Submission) -> tuple[Indexes, list[list[bytes]]]:
    columns, rows = submission.columns, submission.rows
    if columns is None and rows is None:
        return Indexes.parse("1" if submission.array is None else submission.array), []
    if submission.array is not None or not columns or not rows:
        raise BadInputError("A sweep has either an array, or at least one column and one row.")
    names = [fold(name) for name in columns if name]
    if len(set(names)) < len(names):
        raise BadInputError("Two columns have the same name. Rename one of them.")
    values = [[to_bytes(value) for value in row] for row in rows]
    for number, row in enumerate(values, 1):
        if len(row) != len(columns):
            raise BadInputError(
                f"Row {number} has {plural(len(row), 'value')}, and needs {len(columns)}."
            )
        _raw(b"".join(row), f"Row {number}")
    return Indexes([range(1, len(values) + 1)]), values


def _command(submission: Submission) -> Command:
    env = {}
    for name, value in submission.env.items():
        if not name or "=" in name:
            raise BadInputError(f"{name!r} cannot name an environment variable.")
        env[_raw(name, "A variable's name")] = _raw(value, f"The variable {name}")
    sweep = submission.array is not None or submission.columns is not None
    stdout, stderr = submission.stdout, submission.stderr
    command = Command(
        argv=tuple(_raw(word, "An argument") for word in submission.argv),
        cwd=_raw(submission.cwd, "The working folder"),
        env=env,
        shell=submission.shell,
        columns=tuple(submission.columns or ()) if sweep else None,
        stdout=None if stdout is None else _raw(stdout, "--stdout"),
        stderr=None if stderr is None else _raw(stderr, "--stderr"),
        umask=submission.umask,
        cpus_stated=submission.cpus is not None,
    )
    if not command.argv[0].strip():
        raise BadInputError("The command is empty.")
    if b"" in (command.stdout, command.stderr):
        raise BadInputError("--stdout and --stderr need the name of a file.")
    if not os.path.isabs(command.cwd):
        raise BadInputError(f"The working folder {readable(command.cwd)!r} is not a full path.")
    size = sum(map(len, (*command.argv, *env, *env.values())))
    if size > limits.MAX_COMMAND_BYTES:
        raise BadInputError(
            f"The command and its environment take {format_size(size)}, and the limit is "
            f"{format_size(limits.MAX_COMMAND_BYTES)}. Pass the data in a file."
        )
    return command


def _raw(text: Text | bytes, what: str) -> bytes:
    raw = text if isinstance(text, bytes) else to_bytes(text)
    if b"\0" in raw:
        raise BadInputError(f"{what} has a NUL byte, which no command can be given.")
    return raw


def _default_name(words: list[str]) -> str:
    """The program's name, or that of the script that it interprets."""
    name = os.path.basename(words[0])
    if name.rstrip("0123456789.") in _INTERPRETERS and words[1:] and not words[1].startswith("-"):
        name = os.path.basename(words[1])
    return name[: limits.MAX_NAME_LENGTH] or "job"
