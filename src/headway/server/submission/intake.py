"""From a request to a job or a booking: checking it, and parting the terms from the command."""

import os
import re
import shlex
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain

from msgspec.structs import replace

from headway import text
from headway.core.events import Rebook
from headway.core.reasons.refusals import NoSuchBooking
from headway.model import limits
from headway.model.bookings import BookingSpec, Extra
from headway.model.commands import BASH, OWN_STREAMS, Command, Definition, Expander, interpreter_of
from headway.model.errors import BadInputError
from headway.model.files import OWN_PREFIX, Input, inside
from headway.model.grids import GridRows
from headway.model.indexes import Indexes
from headway.model.jobs import (
    Condition,
    JobSpec,
    Preempt,
    Stream,
    TaskDependency,
    scheduling_options,
)
from headway.model.names import (
    JobReference,
    check_target,
    parse_booking,
    parse_reference,
)
from headway.model.requests import BookingRequest, Rebooking, Submission, Text, to_bytes
from headway.model.resources import Shape
from headway.model.row_pages import RowPages, pack_texts
from headway.model.templates import fold
from headway.model.text import readable
from headway.model.times import in_range
from headway.model.units import format_size, plural
from headway.model.users import Allowance, Caller
from headway.server.forks import THREAD_FROM_ITEMS
from headway.server.submission.grids import check_axes_used, columns_of, parse_grid
from headway.server.submission.groups import group_tasks, needs_of
from headway.server.submission.originals import for_storing
from headway.server.submission.placeholders import check_placeholders
from headway.server.submission.stdin import with_stdin

_MAX_SUMMARY_LENGTH = 300
_CONDITIONS = tuple(Condition)
_INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "node")
_CONTRADICTIONS = (
    ("--no-rerun", "--retries"),
    ("--no-rerun", "--preempt restart"),
    ("--no-rerun", "--preempt checkpoint"),
    ("--now", "--not-before"),
    ("--now", "--deadline"),
    ("--now", "--in"),
)


class EnvironmentEncoder:
    """It remembers the last environment, since the jobs of a batch mostly have the same."""

    def __init__(self) -> None:
        self._given: dict[str, Text] = {}
        self._encoded: dict[bytes, bytes] = {}
        self._size = 0

    def encode(self, given: dict[str, Text]) -> tuple[dict[bytes, bytes], int]:
        """The environment, checked, and its size."""
        if given != self._given:
            self._encoded = _environment(given)
            self._size = sum(map(len, chain(self._encoded, self._encoded.values())))
            self._given = given
        return self._encoded, self._size


def parse_submission(
    submission: Submission,
    caller: Caller,
    resolve: Callable[[JobReference], int],
    checkpoints: str | None,
    encoder: EnvironmentEncoder | None = None,
) -> tuple[JobSpec, Definition]:
    """Without the server's folder for `checkpoints`, a job keeps them in its own."""
    indexes, table = _sweep(submission)
    command = _command(submission, encoder or EnvironmentEncoder())
    command = replace(command, own_checkpoints=checkpoints is None)
    command = with_stdin(command, submission)
    if command.console:  # What it has read of its input cannot be had again.
        submission = replace(submission, no_rerun=True, no_quick_start=True)
    rows: Sequence[list[bytes]] = table
    if command.grid:
        rows = GridRows(command.grid, table)
        indexes = Indexes([range(1, len(rows) + 1)])
    array = Indexes.normalise(submission.array) if submission.array and not rows else str(indexes)
    if submission.numbered:
        command = replace(command, numbered_indexes=array)
    check_placeholders(command)
    check_axes_used(command, table)
    groups, grouping, longest = group_tasks(submission, command, indexes, rows)
    submission = replace(submission, time=longest)
    for stream, template in Expander(command.numbered(0)).redirects.items():
        _check_redirect(stream, template.text)
    _check_terms(submission)
    words = [readable(word) for word in command.argv]
    summary = " ".join(words) if command.shell else shlex.join(words)
    portable = (submission.sandbox or bool(command.outputs)) and not command.rooted
    nodes = submission.nodes or 1
    folders = [] if portable else [bytes(command.rooted or command.cwd)]
    checkpoint_folder = b""
    if submission.preempt is Preempt.CHECKPOINT:
        checkpoint_folder = os.fsencode(checkpoints or command.cwd)
        if nodes > 1:  # The nodes of a task save into one folder, so they must share it.
            folders.append(checkpoint_folder)
    jobs, tasks = _dependencies(submission, resolve)
    spec = JobSpec(
        **scheduling_options(submission),
        user=caller.name,
        name=submission.name or _default_name(summary.split() if command.shell else words),
        indexes=array,
        groups=groups,
        grouping=grouping,
        row_bytes=RowPages.of(table).widest_bytes if table else 0,
        nodes=nodes,
        after=jobs[Condition.SUCCESS],
        after_any=jobs[Condition.END],
        after_failure=jobs[Condition.FAILURE],
        after_start=jobs[Condition.START],
        after_tasks=tasks,
        after_each=tuple(sorted(set(map(resolve, submission.after_each)))),
        on=_workers(submission.on),
        prefer=_workers(submission.prefer),
        folders=tuple(dict.fromkeys(folders)),
        account=caller.account,
        portable=command.cwd if portable else b"",
        checkpoints=checkpoint_folder,
        declares_files=bool(command.inputs or command.outputs or command.rooted),
        not_before=_seconds(submission.not_before),
        deadline=_seconds(submission.deadline),
        immediate=submission.now,
        booking=0 if submission.booking is None else _booking(submission.booking),
        singleton=submission.singleton,
        held=submission.held,
        exclusive=submission.exclusive,
        not_on=_workers(submission.not_on),
        numbered=submission.numbered,
        first_node_only=submission.first_node_only,
        warning=submission.warning,
        api_access=submission.api_access,
        annotations=_annotations(submission.annotations),
    )
    if len(summary) > _MAX_SUMMARY_LENGTH:
        summary = summary[: _MAX_SUMMARY_LENGTH - 3] + "..."
    return spec, Definition(command, summary, rows, submission.key, for_storing(submission))


def items_to_parse(submission: Submission) -> int:
    """Roughly how many values `parse_submission` may go through."""
    if submission.per_task and (submission.array or submission.grid):
        return limits.MAX_SWEEP_ROWS
    cells = len(submission.rows or ()) * len(submission.columns or ())
    lists = (submission.argv, submission.env, submission.inputs, submission.outputs)
    workers = (submission.on, submission.not_on, submission.prefer)
    items = cells + sum(map(len, (*lists, *workers, *submission.grid.values())))
    # Even a short `array` may be slow to read. A thread leaves it in the cache, as no fork does.
    return max(items, THREAD_FROM_ITEMS) if submission.is_sweep else items


def jobs_awaited(submission: Submission) -> Iterator[JobReference]:
    """Every reference that `parse_submission` will resolve."""
    for condition in _CONDITIONS:
        for reference in getattr(submission, condition):
            yield reference if isinstance(reference, int) else parse_reference(reference)[0]
    yield from submission.after_each


def parse_booking_request(request: BookingRequest, caller: Caller) -> BookingSpec:
    if (request.end is None) == (request.duration is None):
        raise BadInputError("A booking needs its length. Give either --for or --until.")
    if gpu_ids := _gpu_ids(request.gpu_ids):
        request = _with_named_gpus(request, len(gpu_ids))
    needs = needs_of(request)
    stated: dict[Extra, int | None] = {"cpus": request.cpus, "memory": request.memory}
    shape = Shape(
        nodes=((needs, request.nodes),),
        on=_workers(request.on),
        prefer=_workers(request.prefer),
        user=caller.name,
    )
    folder = to_bytes(request.cwd or "").partition(b"\0")[0]
    return BookingSpec(
        user=caller.name,
        shape=shape,
        start=_seconds(request.start),
        end=_seconds(request.end),
        duration=request.duration,
        name=request.name,
        force=request.force,
        key=request.key,
        account=caller.account.name,
        guest=caller.account.guest,
        folder=folder if os.path.isabs(folder) else b"",
        gpu_ids=gpu_ids,
        movable=not gpu_ids,
        unstated=tuple(kind for kind, amount in stated.items() if needs.gpus and amount is None),
    )


def parse_rebooking(booking: int, request: Rebooking, allowance: Allowance) -> Rebook:
    if request.start and request.earliest:
        raise BadInputError("A booking has one start. Give either `start` or `earliest`.")
    if request.end and request.duration:
        raise BadInputError("--for and --until contradict each other. Give one of them.")
    if replace(request, force=False, key=None) == Rebooking():
        raise BadInputError("Nothing to change. Give --from, --for, --until, --on or --gpu-ids.")
    return Rebook(
        booking,
        start=_seconds(request.start),
        earliest=request.earliest,
        end=_seconds(request.end),
        duration=request.duration,
        on=_workers(request.on),
        gpu_ids=_gpu_ids(request.gpu_ids),
        force=request.force,
        key=request.key,
        allowance=allowance,
    )


def _dependencies(
    submission: Submission, resolve: Callable[[JobReference], int]
) -> tuple[dict[Condition, tuple[int, ...]], tuple[TaskDependency, ...]]:
    """The whole jobs that it waits for, by condition, and the single tasks."""
    jobs: dict[Condition, tuple[int, ...]] = {}
    tasks: set[TaskDependency] = set()
    for condition in _CONDITIONS:
        whole = set()
        for reference in getattr(submission, condition):
            is_number = isinstance(reference, int)
            job, index = (reference, None) if is_number else parse_reference(reference)
            if index is None:
                whole.add(resolve(job))
            else:
                tasks.add(TaskDependency(resolve(job), index, condition))
        jobs[condition] = tuple(sorted(whole))
    return jobs, tuple(sorted(tasks))


def _annotations(annotations: dict[str, str]) -> dict[str, str]:
    size = sum(len(name.encode()) + len(value.encode()) for name, value in annotations.items())
    if size > limits.MAX_ANNOTATION_BYTES:
        raise BadInputError(
            f"The annotations take {format_size(size)}, and the limit is "
            f"{format_size(limits.MAX_ANNOTATION_BYTES)}."
        )
    return annotations


def _check_redirect(stream: Stream, path: bytes) -> None:
    if re.match(OWN_STREAMS, os.path.normpath(path)):
        raise BadInputError(
            f"--{stream} {readable(path)} would be the worker's, and not yours. "
            "Leave it out, or, to merge the streams, use --shell and 2>&1."
        )


def _check_terms(terms: Submission) -> None:
    given = {
        "--no-rerun": terms.no_rerun,
        "--retries": terms.retries,
        "--now": terms.now,
        "--not-before": terms.not_before,
        "--deadline": terms.deadline,
        "--in": terms.booking,
        f"--preempt {terms.preempt}": True,
    }
    for one, other in _CONTRADICTIONS:
        if given.get(one) and given.get(other):
            raise BadInputError(f"{one} and {other} contradict each other. Give one of them.")
    for option in ("--deadline", "--preempt never"):
        if given.get(option) and terms.time is None:
            raise BadInputError(f"{option} needs --time, to know how much room to keep.")
    if terms.warning and terms.warning.signal in (signal.SIGKILL, signal.SIGSTOP):
        name = signal.Signals(terms.warning.signal).name
        raise BadInputError(f"{name} is no warning, since no program can catch it. Give another.")
    if terms.deadline and terms.not_before and terms.deadline <= terms.not_before:
        raise BadInputError("--deadline must be later than --not-before.")


def _gpu_ids(ids: list[str]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[!-+\--~]{1,100}", id) for id in ids):
        raise BadInputError("--gpu-ids takes ids as `headway worker list` shows them, such as 2,3.")
    if len(set(ids)) < len(ids):
        raise BadInputError("--gpu-ids names a GPU twice. Name each once.")
    return tuple(ids)


def _with_named_gpus(request: BookingRequest, count: int) -> BookingRequest:
    """The ids say how many GPUs it wants. With one id, it may ask for a part of that GPU."""
    if not request.on:
        raise BadInputError("--gpu-ids needs --on, to say which worker's GPUs they are.")
    if request.nodes > 1:
        raise BadInputError("--gpu-ids is for one worker. Leave out --nodes, or book each alone.")
    if request.gpus is None and not (count == 1 and request.gpu_memory):
        return replace(request, gpus=count)
    if needs_of(request).gpus != count:
        raise BadInputError(
            f"--gpu-ids names {plural(count, 'GPU')}, and --gpus asks for {request.gpus:g}. "
            "Leave out --gpus."
        )
    return request


def _workers(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(check_target, names)))


def _booking(label: str) -> int:
    if id := parse_booking(label):
        return id
    raise text.error_for(NoSuchBooking(id))


def _seconds(moment: datetime | None) -> float | None:
    return None if moment is None else in_range(moment, datetime.now(UTC)).timestamp()


def _sweep(submission: Submission) -> tuple[Indexes, Sequence[list[bytes]]]:
    columns, rows = submission.columns, submission.rows
    if columns is None and rows is None:
        return Indexes.parse("1" if submission.array is None else submission.array), []
    if submission.array is not None or not columns or not rows:
        raise BadInputError("A sweep has either an array, or at least one column and one row.")
    names = [fold(name) for name in columns if name]
    if len(set(names)) < len(names):
        raise BadInputError("Two columns have the same name. Rename one of them.")
    values = pack_texts(rows)
    for number, row in enumerate(values, 1):
        if len(row) != len(columns):
            raise BadInputError(
                f"Row {number} has {plural(len(row), 'value')}, and needs {len(columns)}."
            )
        _raw(b"".join(row), f"Row {number}")
    return Indexes([range(1, len(values) + 1)]), values


def check_command_size(submission: Submission) -> None:
    """For a request so large that it should be refused before it is copied."""
    texts = chain(submission.argv, submission.env, submission.env.values())
    _check_size(_size_of(texts))


def _size_of(texts: Iterable[Text]) -> int:
    return sum(map(len, map(to_bytes, texts)))


def _check_size(size: int) -> None:
    if size > limits.MAX_COMMAND_BYTES:
        raise BadInputError(
            f"The command and its environment take {format_size(size)}, and the limit is "
            f"{format_size(limits.MAX_COMMAND_BYTES)}. Pass the data in a file."
        )


def _environment(given: dict[str, Text]) -> dict[bytes, bytes]:
    """It is checked as a whole, and variable by variable only to name the one that is wrong."""
    env = {name.encode(): to_bytes(value) for name, value in given.items()}
    names = b"".join(env)
    if b"" in env or b"=" in names or b"\0" in names or b"\0" in b"".join(env.values()):
        for name, value in given.items():
            if not name or "=" in name:
                raise BadInputError(f"{name!r} cannot name an environment variable.")
            _raw(name, "A variable's name")
            _raw(value, f"The variable {name}")
    return env


def _command(submission: Submission, encoder: EnvironmentEncoder) -> Command:
    env, env_size = encoder.encode(submission.env)
    _check_size(_size_of(submission.argv) + env_size)
    if unset := [name for name in submission.env_stated if name not in submission.env]:
        raise BadInputError(f"env_stated names {min(unset)!r}, which is not in env.")
    stdout, stderr = submission.stdout, submission.stderr
    command = Command(
        argv=tuple(_raw(word, "An argument") for word in submission.argv),
        cwd=_raw(submission.cwd, "The working folder"),
        env=env,
        env_stated=tuple(name.encode() for name in submission.env_stated),
        literal=tuple(word.strip("{}") for word in submission.literal),
        shell=submission.shell,
        scripts=submission.scripts,
        interpreter=BASH,
        columns=columns_of(submission),
        grid=parse_grid(submission),
        per_task=submission.per_task,
        git=submission.git,
        stdout=None if stdout is None else _raw(stdout, "--stdout"),
        stderr=None if stderr is None else _raw(stderr, "--stderr"),
        umask=submission.umask,
        cpus_stated=submission.cpus is not None or "cpus" in submission.per_task,
        nodes_stated=submission.nodes is not None,
        inputs=tuple(Input.parse(_raw(path, "--input")) for path in submission.inputs),
        outputs=tuple(_raw(path, "--output") for path in submission.outputs),
        rooted=None if submission.rooted is None else _rooted(_raw(submission.rooted, "--cwd")),
        script=None if submission.script is None else to_bytes(submission.script),
        prologue=_raw(submission.prologue or "", "The prologue"),
        payload=submission.payload,
        placeholders=submission.placeholders,
        append=submission.append,
        end_leftovers=submission.end_leftovers,
        explain_end=submission.explain_end,
        first_node_only=submission.first_node_only,
        warning=submission.warning,
        api_access=submission.api_access,
    )
    _check_files(command, submission.sandbox)
    _check_script(command)
    if not readable(command.argv[0]).strip():
        raise BadInputError("The command is empty.")
    if command.scripts and not (command.shell and submission.columns):
        raise BadInputError("`scripts` needs `shell`, and rows.")
    if command.columns and not command.placeholders:
        raise BadInputError(
            "Without placeholders, the tasks could not use their rows. Give an array."
        )
    if b"" in (command.stdout, command.stderr):
        raise BadInputError("--stdout and --stderr need the name of a file.")
    if not os.path.isabs(command.cwd):
        raise BadInputError(f"The working folder {readable(command.cwd)!r} is not a full path.")
    return command


def _check_script(command: Command) -> None:
    for what, code, limit in (
        ("script", command.script or b"", limits.MAX_SCRIPT_BYTES),
        ("prologue", command.prologue, limits.MAX_PROLOGUE_BYTES),
    ):
        if len(code) > limit:
            raise BadInputError(
                f"The {what} takes {format_size(len(code))}, and the limit is "
                f"{format_size(limit)}. Put its data in a file."
            )
    if command.script is None:
        return
    if command.shell:
        raise BadInputError("`script` and `shell` contradict each other. Give one of them.")
    if not (interpreter := interpreter_of(command.script)):
        raise BadInputError("The script has no interpreter. Begin it with a line like #!/bin/bash.")
    if interpreter[-1].endswith(b"\r"):
        raise BadInputError("The script's #! line ends in CR LF. Convert it with dos2unix.")


def _rooted(path: bytes) -> Input:
    if not (place := Input.parse(path)).root:
        raise BadInputError(f"{readable(path)!r} is not of the form ROOT:PATH.")
    return Input(place.root, inside(place.path, None, "--cwd"))


def _check_files(command: Command, sandbox: bool) -> None:
    for path in command.outputs:
        if Input.parse(path).root:
            raise BadInputError(
                f"An --output goes to the job's folder, and not to a root. "
                f"For a file of that name, write ./{readable(path)}."
            )
        if OWN_PREFIX in (part[: len(OWN_PREFIX)] for part in path.split(b"/")):
            raise BadInputError("An --output cannot have a name that begins with .headway-.")
    if command.rooted and (sandbox or not all(each.root for each in command.inputs)):
        raise BadInputError(
            f"With --cwd {command.rooted} it runs in that folder, so it has no sandbox, "
            "and each --input must be under a root too."
        )


def _raw(value: Text | bytes, what: str) -> bytes:
    raw = value if isinstance(value, bytes) else to_bytes(value)
    if b"\0" in raw:
        raise BadInputError(f"{what} has a NUL byte, which no command can be given.")
    return raw


def _default_name(words: list[str]) -> str:
    """The program's name, or that of the script that it interprets."""
    name = os.path.basename(words[0])
    if name.rstrip("0123456789.") in _INTERPRETERS and words[1:] and not words[1].startswith("-"):
        name = os.path.basename(words[1])
    return name[: limits.MAX_NAME_LENGTH] or "job"
