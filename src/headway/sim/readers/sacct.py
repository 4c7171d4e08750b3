"""The output of Slurm's `sacct --parsable2`, with its header, and with its columns in any order."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import TypeVar

from headway.model.limits import MAX_TRACE_NUMBER
from headway.model.units import plural
from headway.sim.traces import Line, Malformed, Record, Trace

T = TypeVar("T")

_FORMAT = "--format=JobID,User,Submit,Start,End,Elapsed,Timelimit,NCPUS,State,AllocTRES"
_NEEDED = (
    ("jobid", "jobidraw"),
    ("submit",),
    ("elapsedraw", "elapsed", "end"),
    ("elapsedraw", "elapsed", "start"),
    ("alloccpus", "ncpus", "reqcpus"),
)
_FREE_TEXT = ("jobname", "submitline", "comment", "workdir", "constraints")
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING")
_STATE = r"\b(COMPLETED|FAILED|CANCELLED|TIMEOUT|RUNNING|PENDING|NODE_FAIL|OUT_OF_ME)"
_MOMENT = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:"
_NO_VALUE = ("", "unknown", "none", "unlimited", "partition_limit", "invalid")


def wrong_form(first: str) -> str | None:
    """Why a file with this first line cannot be read, if sacct has written it in another form."""
    if first.startswith(";"):
        return None  # The line is an SWF comment.
    is_parsable = "|" in first
    begins_with_job = re.match(r"[0-9]+[\w.+\[\]-]*[|\s]", first)
    if not is_parsable and (
        (re.search(r"(?i)\bJobID(Raw)?\b", first) and not re.search(r"[,;\t]", first))
        or (begins_with_job and re.search(_STATE, first))
    ):
        return (
            "it is sacct's fixed-width output, which cuts values short. "
            f"Run sacct with --parsable2 {_FORMAT}."
        )
    if not re.search("(?i)jobid", first) and (
        re.search(_STATE, first) or re.search(_MOMENT, first) or (is_parsable and begins_with_job)
    ):
        return "sacct's header is missing, so the columns are unknown. Run it without --noheader."
    return None


def separator_of(header: str) -> str | None:
    """The separator of sacct's header, which a spreadsheet may have changed.

    None if the line is not such a header.
    """
    if "|" in header:
        return "|"
    return max(",;\t", key=header.count) if "jobid" in header.lower() else None


def read_sacct(lines: Iterable[Line], separator: str) -> Trace:
    rows = _rows(lines, separator)
    number, header = next(rows, (1, []))
    names = [name.strip().lower() for name in header]
    for choices in _NEEDED:
        if not any(name in names for name in choices):
            raise Malformed(number, f"the header has no {choices[0]} column. Give sacct {_FORMAT}.")
    trace = Trace(dated=True)
    used: set[str] = set()
    for number, cells in rows:
        if cells == header:
            continue  # The outputs of several calls, joined.
        row = _Row(number, names, cells, used)
        id = row.text("jobid", "jobidraw")
        if "." in id:
            trace.dropped["a job step"] += 1
        elif row.text("state").startswith(_UNFINISHED):
            trace.dropped["not finished"] += 1
        else:
            trace.add_batch_job(row.job(id))
    trace.unused_columns = [
        x.strip() for x in header if x.strip() and x.strip().lower() not in used
    ]
    return trace


def _rows(lines: Iterable[Line], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The number and cells of each line. sacct quotes nothing, but a spreadsheet may."""
    for number, text in lines:
        try:
            cells = (
                text.split("|")
                if separator == "|"
                else next(csv.reader([text], delimiter=separator))
            )
        except csv.Error as error:
            raise Malformed(number, f"{error}.") from None
        if "".join(cells).strip():
            yield number, cells


class _Row:
    def __init__(self, line: int, names: list[str], cells: list[str], used: set[str]) -> None:
        """The columns that are read are added to `used`."""
        self._used = used
        # sacct does not escape a `|` in a name, which can be repaired if there is one place for it.
        places = [place for place, name in enumerate(names) if name in _FREE_TEXT]
        if (extra := len(cells) - len(names)) > 0 and len(places) == 1:
            del cells[places[0] : places[0] + extra]
        if len(cells) != len(names):
            found = plural(len(cells), "field")
            remedy = f"If a name or a comment has a `|` or a new line, use {_FORMAT}."
            raise Malformed(line, f"it has {found}, and the header has {len(names)}. {remedy}")
        self._line = line
        self._cells = dict(zip(names, cells, strict=True))

    def text(self, *names: str) -> str:
        """The text of the first of these columns that has any."""
        for name in names:
            if text := self._cells.get(name, "").strip():
                self._used.add(name)
                return text
        return ""

    def job(self, id: str) -> Record:
        submit = self.read(_moment, "submit")
        start = self.read(_moment, "start")
        return Record(
            id=id,
            user=self.text("user", "uid", "account"),
            submit=-1 if submit is None else submit,
            run=self.run_time(),
            limit=self.limit(),
            cpus=self.cpus(),
            gpus=self.gpus(),
            # Local times can run backwards, when the clocks are set back.
            waited=None if submit is None or start is None else max(start - submit, 0),
        )

    def gpus(self) -> int:
        name = "alloctres" if "alloctres" in self._cells else "reqtres"
        self._used.add(name)
        return self.read(_gpus, name) or 0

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
        start = self.read(_moment, "start")
        end = self.read(_moment, "end")
        return 0 if start is None or end is None else end - start

    def limit(self) -> float | None:
        minutes = self.read(_count, "timelimitraw")
        return self.read(_duration, "timelimit") if minutes is None else minutes * 60

    def cpus(self) -> int:
        counts = (self.read(_count, name) for name in ("alloccpus", "ncpus", "reqcpus"))
        return next(filter(None, counts), 0)


def _count(text: str) -> int:
    """Read a count. Slurm writes some large ones with the binary suffix K."""
    value = float(text.removesuffix("K")) * (1024 if text.endswith("K") else 1)
    if not 0 <= value <= MAX_TRACE_NUMBER:
        raise ValueError
    return round(value)


def _gpus(tres: str) -> int:
    """Count a job's GPUs. `gres/gpu=4` is the total, and `gres/gpu:a100=4` is one model's part."""
    parts = (part.strip().partition("=") for part in tres.split(","))
    amounts = {name: count for name, _, count in parts}
    if "gres/gpu" in amounts:
        return _count(amounts["gres/gpu"])
    return sum(_count(count) for name, count in amounts.items() if name.startswith("gres/gpu:"))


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
