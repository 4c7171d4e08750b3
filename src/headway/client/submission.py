"""From the keywords of `submit`, which mirror its options, to the request that is sent."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, Protocol, TypedDict

from headway.client import environment, lint
from headway.client.transport import warn
from headway.model.errors import BadInputError
from headway.model.indexes import Indexes
from headway.model.limits import MAX_NUMBER, MAX_TASKS
from headway.model.names import JobReference, parse_job
from headway.model.requests import Submission, Text, to_text
from headway.model.units import parse_duration, parse_size


class _HasId(Protocol):
    id: int


Path = str | os.PathLike[str]
Word = str | bytes | os.PathLike[str] | int | float
CommandLine = Sequence[Word] | str
Duration = str | float | timedelta
"""Text such as `1h30m`, or a number of seconds."""
Size = str | int
"""Text such as `4G`, or a number of bytes."""
AnyJob = _HasId | int | str


class Limits(TypedDict, total=False):
    """The terms that can be changed after a job is submitted."""

    time: Duration | None
    memory: Size | None
    priority: int | None
    max_parallel: int | None


class Options(Limits, total=False):
    array: str | Iterable[int] | None
    each_line: Path | Iterable[Word] | None
    each_row: Path | Iterable[Mapping[str, Word]] | None
    max_failures: int | None
    cpus: int | None
    gpus: int | None
    resource: Mapping[str, int] | None
    after: AnyJob | Iterable[AnyJob] | None
    after_any: AnyJob | Iterable[AnyJob] | None
    after_each: AnyJob | Iterable[AnyJob] | None
    grace: Duration | None
    retries: int | None
    no_rerun: bool
    stdout: Path | None
    stderr: Path | None
    name: str | None
    cwd: Path | None
    env: Mapping[str, str] | None
    clean_env: bool
    shell: bool


_AS_GIVEN = ("max_failures", "cpus", "gpus", "retries", "no_rerun", "name", "shell")


def build_submission(command: CommandLine, options: Options) -> Submission:
    given = _given(options, Options)
    if isinstance(command, str | bytes) and not given.get("shell"):
        raise BadInputError("A command is a list of arguments. For one string, add shell=True.")
    argv = [_raw(word) for word in ([command] if isinstance(command, str | bytes) else command)]
    if not argv:
        raise BadInputError("There is no command. Put it after the options, and after `--`.")
    cwd = _folder(given.get("cwd"))
    files = {name: _raw(given[name]) for name in ("stdout", "stderr") if name in given}
    texts = [*argv, *files.values()]
    sweep = _sweep(given, texts)
    env = {name: str(value) for name, value in given.get("env", {}).items()}

    fields = {name: given[name] for name in _AS_GIVEN if name in given}
    fields |= {name: to_text(path) for name, path in files.items()}
    fields |= {name: _jobs(given.get(name, ())) for name in ("after", "after_any", "after_each")}
    fields |= limits({name: given.get(name) for name in Limits.__annotations__})
    if "grace" in given:
        fields["grace"] = seconds(given["grace"])
    submission = Submission(
        argv=[to_text(word) for word in argv],
        cwd=to_text(cwd),
        env=environment.inherited(given.get("clean_env", False), env),
        umask=environment.umask(),
        resources=dict(given.get("resource", {})),
        key=os.urandom(16).hex(),
        **sweep,
        **fields,
    )
    for text in lint.check_placeholders(texts, sweep.get("columns", ()) if sweep else None):
        warn(text)
    for text in lint.check_script(argv[0].split() if submission.shell else argv, cwd):
        warn(text)
    if "CUDA_VISIBLE_DEVICES" in env:
        warn("Headway sets CUDA_VISIBLE_DEVICES to the task's own GPUs. Ask for them with --gpus.")
    return submission


def limits(options: Mapping[str, object]) -> dict[str, Any]:
    """The changeable terms that were given, in seconds and bytes."""
    given = _given(options, Limits)
    if "time" in given:
        given["time"] = seconds(given["time"])
    if isinstance(given.get("memory"), str):
        given["memory"] = parse_size(given["memory"])
    for name in ("time", "memory"):
        if given.get(name) == 0:
            raise BadInputError(f"--{name} must be more than 0. For no limit, leave it out.")
    return given


def seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    return parse_duration(duration) if isinstance(duration, str) else duration


def reference(job: AnyJob) -> JobReference:
    return parse_job(str(getattr(job, "id", job)))


def _given(options: Mapping[str, object], kind: type) -> dict[str, Any]:
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {name: value for name, value in options.items() if value is not None}


def _raw(word: Word) -> bytes:
    return os.fsencode(str(word) if isinstance(word, int | float) else word)


def _folder(cwd: Path | None) -> bytes:
    if cwd is not None and os.path.isabs(cwd):
        return _raw(cwd)
    try:
        here = environment.working_folder()
    except FileNotFoundError:
        raise BadInputError(
            "The current folder no longer exists. Change folder, or give --cwd."
        ) from None
    if cwd is None:
        return _raw(here)
    path = os.path.join(here, cwd)
    return _raw(
        os.path.realpath(path) if os.pardir in path.split(os.sep) else os.path.normpath(path)
    )


def _jobs(jobs: AnyJob | Iterable[AnyJob]) -> list[JobReference]:
    if isinstance(jobs, str) or not isinstance(jobs, Iterable):
        return [reference(jobs)]
    return [reference(job) for job in jobs]


def _sweep(given: dict[str, Any], texts: list[bytes]) -> dict[str, Any]:
    kinds = [kind for kind in ("array", "each_line", "each_row") if kind in given]
    if len(kinds) > 1:
        raise BadInputError("Give only one of --array, --each-line and --each-row.")
    if not kinds:
        return {}
    kind, source = kinds[0], given[kinds[0]]
    if kind == "array":
        return {"array": _array(source)}
    from headway.client import sweeps

    if isinstance(source, str | os.PathLike):
        if kind == "each_line":
            return sweeps.read_lines(source)._asdict()
        return sweeps.read_rows(source, lint.names_used(texts) - {"index"})._asdict()
    records = [{"line": line} for line in source] if kind == "each_line" else list(source)
    if not records:
        raise BadInputError(f"{kind} is empty, so there is nothing to run.")
    rows: list[list[Text]] = []
    for number, record in enumerate(records, 1):
        if record.keys() != records[0].keys():
            raise BadInputError(f"Row {number} has other keys than row 1.")
        rows.append([to_text(_raw(record[name])) for name in records[0]])
    return {"columns": list(records[0]), "rows": rows}


def _array(array: str | Iterable[int]) -> str:
    if isinstance(array, str):
        return array
    if not isinstance(array, Iterable):
        raise BadInputError(f"array is a range or a list of indexes. Write range({array}).")
    if isinstance(array, range) and array and min(array[0], array[-1]) >= 0:
        return f"{min(array[0], array[-1])}-{max(array[0], array[-1])}:{abs(array.step)}"
    indexes = list(islice(array, MAX_TASKS + 1))
    if not indexes or not all(hasattr(i, "__index__") and 0 <= i <= MAX_NUMBER for i in indexes):
        raise BadInputError("array must have at least one index, and each a whole number from 0.")
    return str(Indexes.of(map(int, indexes)))
