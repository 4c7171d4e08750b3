"""Laying the changes of a rerun over a submission. A field that is not named here is replaced."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from headway.model.errors import BadInputError
from headway.model.requests import Rerun, Submission, VaryingNeed
from headway.model.row_pages import TextRows
from headway.model.templates import fold

T = TypeVar("T")

_BLANK = Submission(argv=["true"], cwd="/")
_DISPLACES = {
    "cwd": ("cwd_stated", "rooted"),
    "array": ("columns", "rows"),
    "rows": ("array",),
    "stdin": ("stdin_data", "console", "terminal"),
    "stdin_data": ("stdin", "console", "terminal"),
    "console": ("stdin", "stdin_data", "terminal"),
}
"""The fields whose old values are dropped when another is changed."""
_NOT_OPTIONAL = ("argv", "cwd", "env")


def with_changes(old: Submission, rerun: Rerun) -> Submission:
    changes = parse_changes(rerun.changes)
    displaced = [name for changed in changes for name in _DISPLACES.get(changed, ())]
    if old.scripts and "argv" in changes:  # Its rows were its commands.
        displaced += ("scripts", "shell", "columns", "rows")
    # A need is either one amount or a text with placeholders.
    needs = [x for x in get_args(VaryingNeed) if x in changes or x in changes.get("per_task", ())]
    old = without(old, [*rerun.without, *displaced, *needs])
    if rerun.clean_env:
        old = replace(old, env={name: old.env[name] for name in old.env_stated})
    for name, new in changes.items():
        if isinstance(new, dict):
            changes[name] = getattr(old, name) | new
    if "grid" in changes:
        changes["grid"] = _last_of_each_axis(changes["grid"])
    if "env_stated" in changes:
        changes["env_stated"] = [*dict.fromkeys(old.env_stated + changes["env_stated"])]
    return replace(old, **changes)


def without(submission: Submission, names: Iterable[str]) -> Submission:
    """The submission with these fields as if they had been left out."""
    names = set(names)
    if wrong := names - set(Submission.__struct_fields__).difference(_NOT_OPTIONAL):
        raise BadInputError(f"{min(wrong)!r} is not a field that a submission can be without.")
    per_task = {need: text for need, text in submission.per_task.items() if need not in names}
    return replace(submission, **{"per_task": per_task} | {x: getattr(_BLANK, x) for x in names})


def parse_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Each value as a submission has it, after the same checks. Packed rows have had them."""
    packed = {name: value for name, value in changes.items() if isinstance(value, TextRows)}
    plain = {name: value for name, value in changes.items() if name not in packed}
    try:
        given = msgspec.convert({"argv": _BLANK.argv, "cwd": _BLANK.cwd, **plain}, Submission)
    except msgspec.ValidationError as error:
        raise BadInputError(f"The changes are not valid: {error}.") from None
    return {name: getattr(given, name) for name in plain} | packed


def _last_of_each_axis(grid: dict[str, T]) -> dict[str, T]:
    """Letter case does not count in a name. An axis that is given again keeps its place."""
    return dict({fold(name): (name, values) for name, values in grid.items()}.values())
