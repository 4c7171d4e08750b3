"""From a stored job and a request to run it again, to a new submission.

The server builds it, since a job's environment is never sent to a client.
"""

import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from headway.model.commands import NOWHERE
from headway.model.errors import BadInputError, ForbiddenError, RefusedError
from headway.model.jobs import JobSpec, State, Stream
from headway.model.requests import Rerun, Submission, to_bytes
from headway.model.templates import INDEX_COLUMN, Template, fold
from headway.model.text import readable
from headway.model.users import Caller
from headway.server.forks import off_loop
from headway.server.submission.changes import with_changes, without
from headway.server.submission.grids import columns_of
from headway.server.submission.intake import items_to_parse, parse_submission
from headway.server.submission.originals import original_of
from headway.store.reader import Reader

_DESCRIBED_TO_SLURM = ("array", "cpus", "gpus", "memory", "nodes")


async def build_rerun(
    reader: Reader, caller: Caller, id: int, rerun: Rerun
) -> tuple[Submission, list[str]]:
    """The new submission, and what its user should know of how it compares with the old."""
    spec = reader.spec(id)
    # Not even the administrator: the new job would be theirs, with the owner's environment.
    if caller.name != spec.user or not caller.may_access(spec.user, spec.account):
        raise ForbiddenError(f"Job {id} is {spec.user}'s. Only they may rerun it.")
    stored = reader.submission(id)
    old = original_of(reader, id, spec, stored)
    stated = {*rerun.changes, *rerun.without}
    lapsed = {name: why for name, why in _lapsed(reader, spec, old) if name not in stated}
    new = with_changes(without(old, [*lapsed, "git"]), rerun)
    if old.snapshot and new.snapshot == old.snapshot:  # The same code is of the same commit.
        new = replace(new, git=old.git)
    _check_command(id, old, new, stated)
    _check_still_filled(id, old, new)
    if (new.console or new.terminal) and stated.isdisjoint(("console", "terminal")):
        raise RefusedError(
            f"Job {id} read its input from whoever ran it, and that was not stored. "
            "Give --stdin FILE, or --no-stdin, or run its command again."
        )
    if stored is None:
        _check_no_number(id, new, stated)
    warnings = [
        *(f"This leaves out job {id}'s {why}." for why in lapsed.values() if why),
        *_kept_conditions(reader, id, spec, new, stated),
        *await _lost_raises(caller, id, spec, old, new),
        *_same_files(id, old, new),
    ]
    if "SLURM_JOB_NAME" in old.env_stated and not stated.isdisjoint(_DESCRIBED_TO_SLURM):
        warnings.append(
            f"Its SLURM_* variables, and so its srun, still have the sizes of job {id}. "
            "To change those too, use sbatch."
        )
    return replace(new, key=rerun.key), warnings


def _check_command(id: int, old: Submission, new: Submission, stated: Collection[str]) -> None:
    if old.script and "argv" in stated and "script" not in stated:
        raise BadInputError(
            f"Job {id} runs a stored script, such as sbatch's, and has no command to replace. "
            "Submit the new command as a job of its own."
        )
    if old.scripts and "argv" not in stated and (new.rows != old.rows or not new.shell):
        raise BadInputError(
            f"Job {id} has no command but the lines of its --each-command, which this would drop. "
            "Give --each-command, or a new command after `--`."
        )


def _check_still_filled(id: int, old: Submission, new: Submission) -> None:
    """Refuse a placeholder whose values are gone, where `submit` would take it for text."""
    before, after = columns_of(old), columns_of(new)
    if before is None or not new.placeholders:
        return
    if new.scripts:
        lost = [name for name in old.grid if fold(name) not in map(fold, new.grid)]
        texts = [row[0] for row in new.rows or ()] if lost else []
        literal = [*new.literal, "index"]
    elif after is None:
        lost, literal = [*before], new.literal
        texts = [*new.argv, *(new.env.get(name, "") for name in new.env_stated)]
        texts += [*new.inputs, *new.outputs, *filter(None, (new.stdin, new.stdout, new.stderr))]
    else:
        return
    words = [word.strip("{}") for word in literal]
    for text in texts:
        if columns := Template(to_bytes(text), lost, words).columns:
            name = "index" if max(columns) == INDEX_COLUMN else lost[max(columns)]
            raise BadInputError(
                f"Job {id} filled in {{{name}}}, and this would leave it as text. "
                "Give it values, or replace the command or the option that has it."
            )


def _check_no_number(id: int, new: Submission, stated: Collection[str]) -> None:
    """Before format 3, the name of a file was stored only with its `{job}` filled in."""
    for field, path in _written(new):
        if field not in stated and re.search(rb"(?<![0-9])%d(?![0-9])" % id, path):
            raise RefusedError(
                f"Job {id} is from an earlier version, which did not store whether the {id} in "
                f"{readable(path)} was {{job}}. Give --{field.removesuffix('s')} again."
            )


def _lapsed(reader: Reader, spec: JobSpec, old: Submission) -> Iterator[tuple[str, str | None]]:
    """The fields that were meant for their moment, each with the words for its user, if any."""
    now = datetime.now(UTC)
    if old.not_before and old.not_before <= now:
        yield "not_before", None
    if old.deadline and old.deadline <= now:
        yield "deadline", "--deadline, which has passed"
    if old.booking and spec.booking not in {each.id for each in reader.bookings(over=0)}:
        yield "booking", f"--in {old.booking}, since that booking is over"
    if old.now:
        yield "now", "--now, which may preempt other work. Give it again if you need it"
    if old.force:
        yield "force", "--force, which may restart other work. Give it again if you need it"
    if old.held:
        yield "held", "hold, so it starts when there is room"


def _kept_conditions(
    reader: Reader, id: int, spec: JobSpec, new: Submission, stated: Collection[str]
) -> Iterator[str]:
    """What the old job waited for, or was promised, and that still has an effect."""
    for name in ("after", "after_any", "after_each"):
        awaited = () if name in stated else getattr(spec, name)
        if left := [x for x in awaited if reader.info(x).state is not State.SUCCEEDED]:
            option = name.replace("_", "-")
            yield (
                f"It has --{option} {','.join(map(str, left))}, as job {id} had. "
                f"To change that, give --{option} or --no-{option}."
            )
    for name, option in (("not_before", "not-before"), ("deadline", "deadline"), ("booking", "in")):
        if getattr(new, name) and name not in stated:
            yield f"It has the same --{option} as job {id}. To drop that, give --no-{option}."


async def _lost_raises(
    caller: Caller, id: int, spec: JobSpec, old: Submission, new: Submission
) -> list[str]:
    """A limit with placeholders is worked out afresh, and cannot keep a later floor."""
    kept = {
        name: text
        for name, text in old.per_task.items()
        if name in ("memory", "gpu_memory", "time") and new.per_task.get(name) == text
    }
    if not kept:
        return []
    first, _ = await off_loop(items_to_parse(old), parse_submission, old, caller, int, None)
    return [
        f"It has --{name.replace('_', '-')} {text}, and not what job {id} was given later."
        for name, text in kept.items()
        if _limits(first, name) != _limits(spec, name)
    ]


def _limits(spec: JobSpec, name: str) -> list[float | None]:
    if name == "time":
        return [group.time or spec.time for group in spec.groups]
    if name == "memory":
        return [group.needs.memory for group in spec.groups]
    return [group.needs.each_gpu.memory for group in spec.groups]


def _same_files(id: int, old: Submission, new: Submission) -> Iterator[str]:
    theirs = {path for _, path in _written(old)} if new.cwd == old.cwd else set()
    for _, path in _written(new):
        if path in theirs and not any(x in path.lower() for x in (b"{job", b"{number")):
            yield f"It may replace job {id}'s {readable(path)}. A name with {{job}} keeps both."
            return


def _written(submission: Submission) -> Iterator[tuple[str, bytes]]:
    """The files that its tasks start afresh, each with the field that names it."""
    for stream in () if submission.append else Stream:
        if (path := getattr(submission, stream)) and to_bytes(path) != NOWHERE:
            yield stream.value, to_bytes(path)
    for path in submission.outputs:
        yield "outputs", to_bytes(path)
