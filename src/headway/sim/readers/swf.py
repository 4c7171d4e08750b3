"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers on each line."""

import re
from collections.abc import Iterable

from msgspec import Struct

from headway.model.limits import MAX_TRACE_NUMBER
from headway.model.units import plural
from headway.sim.traces import Line, Malformed, Record, Trace

_FIELDS = 18
_MAX_COMMENTS = 100_000
_PARTIAL_EXECUTIONS = (2, 3, 4)
"""A job that was checkpointed has a record for each part, and one more for all of it."""


class _Row(Struct, frozen=True, gc=False):
    """The fields of one line that are used. SWF writes -1 for a value that is not known."""

    id: str
    user: str
    submit: float
    wait: float
    run: float
    cpus: float
    requested_cpus: float
    limit: float
    status: float


def read_swf(lines: Iterable[Line]) -> Trace:
    sizes: dict[str, int] = {}
    rows: list[_Row] = []
    for count, (number, line) in enumerate(lines):
        if count - len(rows) > _MAX_COMMENTS:
            raise Malformed(number, f"there are more than {_MAX_COMMENTS:,} lines of comments.")
        content, _, comment = _as_written(line).partition(";")
        if size := re.match(r"[\s,;]*(MaxProcs|MaxNodes)\s*:[\s,;]*([0-9]{1,9})\b", comment):
            sizes[size[1]] = int(size[2])
        if fields := content.split():
            if len(fields) != _FIELDS:
                found = plural(len(fields), "field")
                raise Malformed(number, f"it has {found}, and a job of SWF has {_FIELDS}.")
            rows.append(_read_row(number, fields))
    trace = Trace(cpus=sizes.get("MaxProcs") or sizes.get("MaxNodes", 0))
    has_limits = any(row.limit > 0 for row in rows)
    for row in rows:
        if row.status in _PARTIAL_EXECUTIONS:
            trace.dropped["a partial execution"] += 1
            continue
        job = Record(
            id=row.id,
            user=row.user,
            submit=row.submit,
            run=row.run,
            limit=row.limit if has_limits else row.run,
            cpus=int(row.requested_cpus if row.requested_cpus > 0 else row.cpus),
            waited=row.wait if row.wait >= 0 else None,
        )
        trace.add_batch_job(job)
    return trace


def _as_written(line: str) -> str:
    """Undo a spreadsheet's changes: quoted comments, and commas or semicolons between numbers."""
    if line.startswith('"'):
        return line.replace('"', "")
    if saved := re.match(r"(?:[0-9]+|(?=,))([,;])", line):
        return line.replace(saved[1], " ").replace(",", ".")
    return line


def _read_row(line: int, fields: list[str]) -> _Row:
    def number(place: int, name: str, whole: bool = False) -> float:
        """The field at a place, counted from 1 as the format does."""
        text = fields[place - 1]
        try:
            value = float(text)
        except ValueError:
            value = float("nan")
        if not abs(value) <= MAX_TRACE_NUMBER or (whole and value % 1):
            raise Malformed(line, f"field {place}, its {name}, cannot be {text!r}.")
        return value

    return _Row(
        id=fields[0],
        submit=number(2, "submit time"),
        wait=number(3, "wait time"),
        run=number(4, "run time"),
        cpus=number(5, "CPUs", whole=True),
        requested_cpus=number(8, "requested CPUs", whole=True),
        limit=number(9, "requested time"),
        status=number(11, "status"),
        user=fields[11],
    )
