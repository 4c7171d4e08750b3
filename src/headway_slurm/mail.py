"""`--mail-type`, as the occasions on which a job's owner is told at their stored address."""

from typing import Any
from warnings import warn

from headway import HeadwayWarning
from headway_slurm.errors import invalid
from headway_slurm.values import Values

_ALL = ("BEGIN", "END", "FAIL", "INVALID_DEPEND", "REQUEUE", "STAGE_OUT")
_OCCASIONS = {
    "BEGIN": "start",
    "FAIL": "failure",
    "INVALID_DEPEND": "skip",
    "REQUEUE": "requeue",
    "TIME_LIMIT": "time_limit",
}
_NOT_HONOURED = {
    "ARRAY_TASKS": "an array is told of as a whole",
    **{f"TIME_LIMIT_{x}": "only the limit itself is told of, by TIME_LIMIT" for x in (50, 80, 90)},
}
_KNOWN = {"ALL", "NONE", *_ALL, *_OCCASIONS, *_NOT_HONOURED}


def keywords(values: Values) -> dict[str, Any]:
    """As in Slurm, an unknown type is ignored beside a known one. NONE undoes all before it."""
    types: set[str] = set()
    for value in values.get("mail-type", "").split():
        given = set(value.upper().split(","))
        if not given & _KNOWN:
            raise invalid("mail-type", repr(value))
        types = set() if "NONE" in given else types | given
    if not types:
        return {}
    if "ALL" in types:
        types.update(_ALL)
    for name in sorted(types & _NOT_HONOURED.keys()):
        text = f"--mail-type={name} has no effect: {_NOT_HONOURED[name]}."
        warn(HeadwayWarning(text), stacklevel=1)
    return {
        "notify": "END" in types,
        "notify_on": [occasion for name, occasion in _OCCASIONS.items() if name in types],
    }
