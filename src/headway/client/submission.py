"""From the keywords of `submit`, which mirror its options, to the request that is sent."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from math import isfinite
from typing import Any, TypedDict, TypeVar, cast, get_args

from msgspec.structs import replace

from headway.client import environment, git, lint
from headway.client.batch_scripts import check_batch_scripts
from headway.client.keywords import (
    AnyBooking,
    Awaited,
    CommandLine,
    Duration,
    Path,
    Size,
    Time,
    Word,
    booking_label,
    given_of,
    is_path,
    mapping,
    point,
    raw,
    reference,
    seconds,
    terminal_of,
    words,
)
from headway.client.sweep_options import sweep_fields
from headway.client.transport import Transport, warn
from headway.files import probes
from headway.model.errors import BadInputError
from headway.model.files import FolderProof, Input
from headway.model.gpus import parse_gpus
from headway.model.jobs import Condition, EndWarning, Recipient, SchedulingOptions
from headway.model.limits import MAX_NAME_LENGTH
from headway.model.names import parse_reference
from headway.model.requests import Submission, Text, VaryingNeed, to_bytes, to_text
from headway.model.revisions import Revision
from headway.model.units import parse_size

T = TypeVar("T")


class Limits(TypedDict, total=False):
    """The terms that can be changed after a job is submitted."""

    time: Duration | None
    memory: Size | None
    max_memory: Size | None
    gpu_memory: Size | None
    priority: int | None
    max_parallel: int | None


class Options(Limits, total=False):
    array: str | Iterable[int] | None
    each_line: Path | Iterable[Word] | None
    each_row: Path | Iterable[Mapping[str, Word]] | None
    each_command: Path | Iterable[str] | None
    grid: Mapping[str, Iterable[Word]] | None
    encoding: str | None
    sheet: str | None
    section: str | None
    max_failures: int | None
    cpus: int | str | None
    gpus: float | str | None
    gpu_model: str | Iterable[str] | None
    resource: Mapping[str, int] | None
    nodes: int | None
    on: str | Iterable[str] | None
    prefer: str | Iterable[str] | None
    input: Path | Iterable[Path] | None
    output: Path | Iterable[Path] | None
    sandbox: bool
    snapshot: bool
    not_before: Time | None
    deadline: Time | None
    now: bool
    in_: AnyBooking | None
    force: bool
    preempt: str | None
    after: Awaited | Iterable[Awaited] | None
    after_any: Awaited | Iterable[Awaited] | None
    after_each: Awaited | Iterable[Awaited] | None
    grace: Duration | None
    retries: int | None
    no_rerun: bool
    no_quick_start: bool
    notify: bool
    notify_on: list[str] | None
    stdin: Path | bytes | None
    console: bool
    terminal: tuple[int, int] | None
    stdout: Path | None
    stderr: Path | None
    name: str | None
    cwd: Path | None
    env: Mapping[str, str] | None
    literal: str | Iterable[str] | None
    clean_env: bool
    shell: bool
    script: bytes | str | None
    prologue: str | None
    placeholders: bool
    append: bool | None
    end_leftovers: bool
    explain_end: bool
    first_node_only: bool
    warning: tuple[int, Duration, str] | None
    annotations: Mapping[str, str] | None
    held: bool
    exclusive: bool
    not_on: str | Iterable[str] | None
    after_failure: Awaited | Iterable[Awaited] | None
    after_start: Awaited | Iterable[Awaited] | None
    singleton: bool
    numbered: bool
    api_access: bool


_AS_GIVEN = (
    *SchedulingOptions.__struct_fields__,
    *("cpus", "nodes", "now", "name", "shell", "sandbox", "placeholders", "append"),
    *("end_leftovers", "first_node_only", "held", "exclusive", "singleton", "numbered"),
    *("explain_end", "api_access"),
)
"""The keywords that go into the request under their own names. Durations are then converted."""


def build_submission(command: CommandLine, options: Options, warns: bool = True) -> Submission:
    """Unless it `warns`, it does not look for mistakes that only the whole job would show."""
    given = given_of(options, Options)
    if isinstance(command, str | bytes) and not given.get("shell"):
        raise BadInputError("A command is a list of arguments. For one string, add shell=True.")
    argv = [raw(command)] if isinstance(command, str | bytes) else [raw(word) for word in command]
    if "each_command" in given:
        if argv:
            raise BadInputError("--each-command runs the file's commands, so give none after it.")
        argv = [b"{line}"]
        given["shell"] = True
        if is_path(given["each_command"]):
            given.setdefault("name", _default_name(given["each_command"]))
    if not argv:
        raise BadInputError("There is no command. Put it after the options, and after `--`.")
    rooted = _rooted_folder(given["cwd"]) if "cwd" in given else b""
    cwd = _folder(None if rooted else given.get("cwd"))
    inputs = _declared(given.get("input", ()))
    outputs = _declared(given.get("output", ()))
    files: dict[str, bytes] = {
        name: raw(given[name]) for name in ("stdout", "stderr") if name in given
    }
    if not isinstance(given.get("stdin", b""), bytes):
        files["stdin"] = raw(given.pop("stdin"))
    env = {name: os.fsdecode(raw(value)) for name, value in mapping(given, "env").items()}
    texts = [*argv, *files.values(), *inputs, *outputs, *map(os.fsencode, env.values())]
    per_task = _take_per_task(given)
    texts += map(os.fsencode, per_task.values())
    grid = _grid(given, argv)
    sweep = sweep_fields(given, lint.columns_wanted(texts, [*words(given.get("literal")), *grid]))
    if "rows" in sweep and "each_command" not in given:
        shell = bool(given.get("shell"))
        lint.refuse_quoted_commands(argv, shell, sweep["columns"], sweep["rows"], cwd)

    fields = {name: given[name] for name in _AS_GIVEN if name in given}
    fields |= {name: to_text(path) for name, path in files.items()}
    fields |= {name: to_text(raw(given[name])) for name in ("script", "prologue") if name in given}
    fields |= {each.value: _dependencies(given.get(each, ())) for each in Condition}
    fields["after_each"] = [reference(job) for job in _dependencies(given.get("after_each", ()))]
    fields |= limits({name: given.get(name) for name in Limits.__annotations__})
    fields |= take_gpu_options(given)
    if "grace" in given:
        fields["grace"] = seconds(given["grace"])
    fields |= {name: point(given[name]) for name in ("not_before", "deadline") if name in given}
    if "warning" in given:
        fields["warning"] = _warning(given["warning"])
    if given.get("snapshot"):
        from headway.client.snapshots import snapshot_request

        fields["snapshot"] = snapshot_request(cwd, argv)
    if "in_" in given:
        fields["booking"] = booking_label(given["in_"])
    submission = Submission(
        argv=[to_text(word) for word in argv],
        cwd=to_text(cwd),
        scripts="each_command" in given,
        cwd_stated="cwd" in given and "snapshot" not in fields,  # Its files were listed here.
        rooted=to_text(rooted) if rooted else None,
        stdin_data=given.get("stdin"),
        console=given.get("console", False) or "terminal" in given,
        terminal=terminal_of(given.get("terminal")),
        inputs=[to_text(path) for path in inputs],
        outputs=[to_text(path) for path in outputs],
        env=environment.inherited(given.get("clean_env", False), env),
        env_stated=[name for name in env if name],
        literal=words(given.get("literal")),
        umask=environment.umask(),
        resources=mapping(given, "resource"),
        on=words(given.get("on")),
        prefer=words(given.get("prefer")),
        not_on=words(given.get("not_on")),
        annotations=mapping(given, "annotations"),
        key=new_key(),
        grid=grid,
        per_task=per_task,
        **sweep,
        **fields,
    )
    if not warns:
        return submission
    if not submission.placeholders:
        problems = []
    elif grid:
        problems = [*lint.check_grid(texts, rooted or cwd, submission)]
    elif sweep:
        columns = sweep.get("columns", ())
        problems = [
            *lint.check_placeholders(texts, columns),
            *lint.check_folder(rooted or cwd, columns),
        ]
    else:
        problems = [*lint.check_placeholders(texts, None), *lint.check_job_number(argv)]
    if submission.script is None:
        problems += check_batch_scripts(submission)
    for text in problems:
        warn(text)
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if name in env:
            warn(f"Headway sets {name} to the task's own GPUs. Ask for them with --gpus.")
    return submission


def send_submission(
    transport: Transport,
    path: str,
    answer: type[T],
    submission: Submission,
    as_body: Callable[[Submission], object] = lambda submission: submission,
) -> T:
    return send_submissions(transport, path, answer, [submission], lambda sent: as_body(sent[0]))


def send_submissions(
    transport: Transport,
    path: str,
    answer: type[T],
    submissions: list[Submission],
    as_body: Callable[[list[Submission]], object],
) -> T:
    """Send each with its git commit. A server on another host also gets proof of its folder."""
    revision_in = cache(partial(_revision, transport=transport))
    proofs: dict[bytes, FolderProof] = {}

    def completed(submission: Submission) -> Submission:
        if submission.api_access:  # Its tasks look there for their owner's login.
            home = {"HEADWAY_HOME": to_text(os.fsencode(transport.home.path))}
            submission = replace(submission, env=home | submission.env)
        is_elsewhere = submission.rooted or (transport.login and submission.cwd_stated)
        if submission.git is None and not is_elsewhere:
            submission = replace(submission, git=revision_in(to_bytes(submission.cwd)))
        return submission

    def proved(submission: Submission) -> Submission:
        if submission.cwd_stated or not transport.login:
            return submission
        if (cwd := to_bytes(submission.cwd)) not in proofs:
            proofs[cwd] = probes.create(cwd, with_token=True)
        return replace(submission, cwd_proof=proofs[cwd])

    ready = [*map(completed, submissions)]
    try:
        # Only a try at the local socket shows that the server is elsewhere.
        return transport.call("POST", path, answer, lambda: as_body([*map(proved, ready)]))
    finally:
        for cwd, proof in proofs.items():
            probes.remove(cwd, proof)


def limits(options: Mapping[str, object]) -> dict[str, Any]:
    """The changeable terms that were given, in seconds and bytes."""
    given = given_of(options, Limits)
    if "time" in given:
        given["time"] = seconds(given["time"])
    for name in ("memory", "max_memory", "gpu_memory"):
        if isinstance(given.get(name), str):
            given[name] = parse_size(given[name])
    for name in ("time", "memory", "max_memory", "gpu_memory"):
        if given.get(name) == 0:
            option = name.replace("_", "-")
            raise BadInputError(f"--{option} must be more than 0. For no limit, leave it out.")
    return given


def take_gpu_options(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options for GPUs from those that were given, and return them for a request."""
    gpus = given.pop("gpus", None)
    if isinstance(gpus, str):
        gpus = parse_gpus(gpus)
    if isinstance(gpus, float) and not isfinite(gpus):  # JSON would turn it into null.
        raise BadInputError(f"{gpus} is not a number of GPUs.")
    memory = limits({"gpu_memory": given.pop("gpu_memory", None)})
    return {"gpus": gpus, "gpu_model": words(given.pop("gpu_model", None)), **memory}


def new_key() -> str:
    """An idempotency key, which makes it safe to repeat a request whose answer was lost."""
    return os.urandom(16).hex()


def _declared(paths: Path | Iterable[Path]) -> list[bytes]:
    """The values of an option that takes one `[ROOT:]PATH` or several."""
    single = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
    given: list[Any] = [paths] if single else [*cast(Iterable[Path], paths)]
    declared = []
    for path in given:
        name = raw(path)
        # Only text can name a root: a path object is a file, whatever colons it has.
        if isinstance(path, os.PathLike) and Input.parse(name).root:
            name = b"./" + name
        declared.append(name)
    return declared


def _rooted_folder(cwd: Path) -> bytes:
    """The working folder if it is written as `ROOT:PATH`, and else nothing."""
    folder = _declared(cwd)[0]
    return folder if Input.parse(folder).root else b""


def _folder(cwd: Path | None) -> bytes:
    if cwd is not None and os.path.isabs(cwd):
        return raw(cwd)
    try:
        here = environment.working_folder()
    except FileNotFoundError:
        raise BadInputError(
            "The current folder no longer exists. Change folder, or give --cwd."
        ) from None
    if cwd is None:
        return raw(here)
    path = os.path.join(here, cwd)
    return raw(
        os.path.realpath(path) if os.pardir in path.split(os.sep) else os.path.normpath(path)
    )


def _dependencies(jobs: Awaited | Iterable[Awaited]) -> list[int | str]:
    """The jobs and tasks that an option names. One text may name several, as in `8,9.3`."""
    if isinstance(jobs, str):
        found = [parse_reference(part.strip()) for part in jobs.split(",")]
        return [job if index is None else f"{job}.{index}" for job, index in found]
    if not isinstance(jobs, Iterable):
        return [reference(jobs)]
    return [found for job in jobs for found in _dependencies(job)]


def _warning(warning: object) -> EndWarning:
    if not (isinstance(warning, tuple | list) and len(warning) == 3):
        raise BadInputError('warning is a signal, a time and who gets it, as in (10, 60, "steps").')
    number, before, to = warning
    if to not in list(Recipient):
        raise BadInputError(f"A signal goes to 'command', 'steps' or 'all', and not to {to!r}.")
    return EndWarning(number, seconds(before), Recipient(to))


def _default_name(path: Path) -> str:
    name = os.path.basename(os.fsencode(path)).decode(errors="replace")
    return "commands" if name in ("", "-") else name[:MAX_NAME_LENGTH]


def _revision(folder: bytes, transport: Transport) -> Revision | None:
    if git.work_tree(folder) is None:
        return None
    from headway.client import revisions

    return revisions.current(folder, transport.home)


def _take_per_task(given: dict[str, Any]) -> dict[VaryingNeed, str]:
    """Remove the needs that have placeholders from those that were given, and return them."""
    names = [x for x in get_args(VaryingNeed) if isinstance(given.get(x), str) and "{" in given[x]]
    return {name: given.pop(name) for name in names}


def _grid(given: dict[str, Any], argv: list[bytes]) -> dict[str, list[Text]]:
    if "grid" not in given:
        return {}
    from headway.client import grids

    grids.refuse_stray_axis(argv)
    return grids.axes(mapping(given, "grid"))
