"""The output of Slurm's `sacct --parsable2`, with its header, and with its columns in any order."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import TypeVar

from headway.model.limits import MAX_TRACE_NUMBER
from headway.model.units import plural
from headway.sim.traces import Malformed, Record, Trace

T = TypeVar("T")

_FORMAT = "--format=JobID,User,Submit,Start,End,Elapsed,Timelimit,NCPUS,State"
_NEEDED = (
    ("jobid", "jobidraw"),
    ("submit",),
    ("elapsedraw", "elapsed", "end"),
    ("elapsedraw", "elapsed", "start"),
    ("alloccpus", "ncpus", "reqcpus"),
)
_FREE_TEXT = ("jobname", "submitline", "comment", "workdir", "constraints")
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING")
_NO_VALUE = ("", "unknown", "none", "unlimited", "partition_limit", "invalid")


def separator_of(header: str) -> str | None:
    """Its own, or the one that a spreadsheet has saved it with. None if this is not its header."""
    if "|" in header:
        return "|"
    return max(",;\t", key=header.count) if "jobid" in header.lower() else None


def read_sacct(lines: Iterable[str], separator: str) -> Trace:
    rows = _rows(lines, separator)
    number, header = next(rows, (1, []))
    names = [name.strip().lower() for name in header]
    for choices in _NEEDED:
        if not any(name in names for name in choices):
            raise Malformed(number, f"the header has no {choices[0]} column. Give sacct {_FORMAT}.")
    trace = Trace(dated=True)
    for number, cells in rows:
        if cells == header:
            continue  # The outputs of several calls, joined.
        row = _Row(number, names, cells)
        id = row.text("jobid", "jobidraw")
        if "." in id:
            trace.dropped["a job step"] += 1
        elif row.text("state").startswith(_UNFINISHED):
            trace.dropped["not finished"] += 1
        else:
            submit, user = row.read(_moment, "submit"), row.text("user", "uid", "account")
            terms = (-1 if submit is None else submit, row.run_time(), row.limit(), row.cpus())
            trace.add_batch_job(Record(id, user, *terms, began=row.read(_moment, "start")))
    return trace


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """sacct itself quotes nothing."""
    quoting = csv.QUOTE_NONE if separator == "|" else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting)  # type: ignore[arg-type]
    try:
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise Malformed(reader.line_num, f"{error}.") from None


class _Row:
    def __init__(self, line: int, names: list[str], cells: list[str]) -> None:
        # sacct does not escape a `|` in a name, which can be mended if there is one place for it.
        places = [place for place, name in enumerate(names) if name in _FREE_TEXT]
        if (extra := len(cells) - len(names)) > 0 and len(places) == 1:
            del cells[places[0] : places[0] + extra]
        if len(cells) != len(names):
            found = plural(len(cells), "field")
            remedy = f"If a name or a comment has a `|` or a new line, use {_FORMAT}."
            raise Malformed(line, f"it has {found}, and the header has {len(names)}. {remedy}")
        self._line, self._cells = line, dict(zip(names, cells, strict=True))

    def text(self, *names: str) -> str:
        return next((text for name in names if (text := self._cells.get(name, "").strip())), "")

    def read(self, parse: Callable[[str], T], name: str) -> T | None:
        if (text := self.text(name)).lower() in _NO_VALUE:
            return None
        try:
            return parse(text)
        except (ValueError, OverflowError):
            raise Malformed(self._line, f"its {name} cannot be {text!r}.") from None

    def run_time(self) -> float:
        for parse, name in ((_count, "elapsedraw"), (_duration, "elapsed")):
            if (seconds := self.read(parse, name)) is not None:
                return seconds
        start, end = self.read(_moment, "start"), self.read(_moment, "end")
        return 0 if start is None or end is None else end - start

    def limit(self) -> float | None:
        minutes = self.read(_count, "timelimitraw")
        return self.read(_duration, "timelimit") if minutes is None else minutes * 60

    def cpus(self) -> int:
        counts = (self.read(_count, name) for name in ("alloccpus", "ncpus", "reqcpus"))
        return next(filter(None, counts), 0)


def _count(text: str) -> int:
    """Slurm writes some large counts with a binary suffix."""
    value = float(text.removesuffix("K")) * (1024 if text.endswith("K") else 1)
    if not 0 <= value <= MAX_TRACE_NUMBER:
        raise ValueError
    return round(value)


def _duration(text: str) -> int:
    match = re.fullmatch(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,6}):)?([0-9]{1,2}):([0-9]{2})", text)
    if not match:
        raise ValueError
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _moment(text: str) -> float:
    """Local time in an unknown zone, or, under SLURM_TIME_FORMAT=%s, seconds."""
    if text.isdecimal():
        return _count(text)
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
