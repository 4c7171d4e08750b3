"""The results of a replay: its figures, and its schedule as CSV."""

import csv
from collections.abc import Iterable, Sequence
from math import floor, inf
from statistics import fmean
from typing import TextIO

from msgspec import Struct

from headway import text
from headway.model.limits import LAST_SECOND
from headway.sim.machines import Program
from headway.sim.traces import Kind, Record
from headway.sim.workload import Workload

SHORT_RUN_SECONDS = 10.0
"""In a slowdown, a shorter run counts as this long."""


class Recorded(Struct, frozen=True):
    """The figures of the site that the trace was taken on, for the jobs whose waits it gives."""

    jobs: int
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float


class Summary(Struct, frozen=True):
    """The figures of one replay. Waits and slowdowns are those of the best-effort jobs."""

    policy: str
    jobs: int
    dropped: int
    dropped_by_reason: dict[str, int]
    refused: int
    first_refusal: str | None
    broken_promises: int
    makespan: float
    utilization: float
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float
    bytes_moved: int
    recorded: Recorded | None
    unused_columns: list[str]


def wait(program: Program) -> float:
    """The time between a program's arrival and its end in which it made no lasting progress."""
    return program.end - program.record.submit - program.record.run


def bounded_slowdown(program: Program) -> float:
    return _slowdown(program.end - program.record.submit, program.record.run)


def _slowdown(response: float, run: float) -> float:
    return max(1.0, response / max(run, SHORT_RUN_SECONDS))


def best_effort(programs: Iterable[Program]) -> list[Program]:
    return [x for x in programs if x.end < inf and x.record.kind is Kind.BEST_EFFORT]


def is_broken(program: Program) -> bool:
    """Whether a promise was broken, judged by when the program ran and not by the scheduler."""
    record = program.record
    if program.end == inf:
        return False
    if record.kind is Kind.RESERVED:
        return program.runs != [(record.start, (record.start or 0) + record.run)]
    return record.deadline is not None and program.end > record.deadline


def summarise(policy: str, workload: Workload, programs: Sequence[Program]) -> Summary:
    done = [program for program in programs if program.end < inf]
    queued = best_effort(programs)
    start = programs[0].record.submit
    makespan = max((program.end for program in done), default=start) - start
    work = sum(program.record.cpus * program.record.run for program in done)
    waits = [wait(program) for program in queued] or [0.0]
    return Summary(
        policy=policy,
        jobs=len(programs),
        dropped=workload.dropped.total(),
        dropped_by_reason=dict(workload.dropped.most_common()),
        refused=len(programs) - len(done),
        first_refusal=next(filter(None, map(_why, programs)), None),
        broken_promises=sum(map(is_broken, programs)),
        makespan=makespan,
        utilization=work / (workload.cpus * makespan) if makespan else 0.0,
        mean_wait=fmean(waits),
        max_wait=max(waits),
        mean_bounded_slowdown=fmean([bounded_slowdown(program) for program in queued] or [1.0]),
        bytes_moved=sum(program.moved for program in programs),
        recorded=recorded(program.record for program in queued),
        unused_columns=workload.unused_columns,
    )


def recorded(records: Iterable[Record]) -> Recorded | None:
    known = [(record.waited, record.run) for record in records if record.waited is not None]
    if not known:
        return None
    return Recorded(
        jobs=len(known),
        mean_wait=fmean(waited for waited, _ in known),
        max_wait=max(waited for waited, _ in known),
        mean_bounded_slowdown=fmean(_slowdown(waited + run, run) for waited, run in known),
    )


def write_schedule(file: TextIO, programs: Iterable[Program]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "submit", "start", "end", "state"])
    for program in programs:
        times = map(_seconds, (program.record.submit, program.start, program.end))
        state = "succeeded" if program.end < inf else "refused"
        writer.writerow([_as_text(program.record.id), *times, state])


def _why(program: Program) -> str | None:
    """The cause of a program's refusal, if any. The remedy is left out: a trace has no options."""
    if program.refusal is None:
        return None
    cause, _, _remedy = text.describe_refusal(program.refusal, _in_seconds).partition("\n")
    return f"Job {program.record.id}: {cause}"


def _in_seconds(seconds: float, /, *, typed: bool = False) -> str:
    """Write a time in a sentence as whole seconds of the simulated clock."""
    return f"{floor(min(seconds, LAST_SECOND))} s"


def _seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".") if time < inf else ""


def _as_text(cell: str) -> str:
    """Quote a cell that a spreadsheet would take for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
