"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers on each line."""

import re
from collections.abc import Iterable

from headway.model.limits import MAX_TRACE_NUMBER
from headway.model.units import plural
from headway.sim.traces import Line, Malformed, Record, Trace

_FIELDS = 18
_NUMBERS = {
    2: "submit time",
    3: "wait time",
    4: "run time",
    5: "CPUs",
    8: "requested CPUs",
    9: "requested time",
    11: "status",
}
_USER = 12
_MAX_COMMENTS = 100_000
_PARTIAL_EXECUTIONS = (2, 3, 4)
"""A job that was checkpointed has a record for each part, and one more for all of it."""


def read_swf(lines: Iterable[Line]) -> Trace:
    sizes: dict[str, int] = {}
    rows: list[tuple[str, str, list[float]]] = []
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
            rows.append((fields[0], fields[_USER - 1], _numbers(number, fields)))
    trace = Trace(cpus=sizes.get("MaxProcs") or sizes.get("MaxNodes", 0))
    has_limits = any(limit > 0 for _, _, (*_, limit, _) in rows)
    for id, user, (submit, wait, run, given, asked, limit, status) in rows:
        if status in _PARTIAL_EXECUTIONS:
            trace.dropped["a partial execution"] += 1
            continue
        job = Record(
            id=id,
            user=user,
            submit=submit,
            run=run,
            limit=limit if has_limits else run,
            cpus=int(asked if asked > 0 else given),
            waited=wait if wait >= 0 else None,
        )
        trace.add_batch_job(job)
    return trace


def _as_written(line: str) -> str:
    """A spreadsheet quotes comments, and saves numbers between commas or semicolons."""
    if line.startswith('"'):
        return line.replace('"', "")
    if saved := re.match(r"(?:[0-9]+|(?=,))([,;])", line):
        return line.replace(saved[1], " ").replace(",", ".")
    return line


def _numbers(line: int, fields: list[str]) -> list[float]:
    values = []
    for place, name in _NUMBERS.items():
        try:
            values.append(value := float(fields[place - 1]))
        except ValueError:
            value = float("nan")
        if not abs(value) <= MAX_TRACE_NUMBER or ("CPUs" in name and value % 1):
            raise Malformed(line, f"field {place}, its {name}, cannot be {fields[place - 1]!r}.")
    return values
