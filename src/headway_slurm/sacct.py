"""sacct: lists jobs, finished or not, for as long as Headway keeps them."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from headway import Client
from headway_slurm import query_options, selection, states, units
from headway_slurm.entries import Entry
from headway_slurm.errors import SlurmError
from headway_slurm.getopt import Option, Parsed, Takes, flag
from headway_slurm.ids import JobId, parse_ids
from headway_slurm.job_fields import owner_ids
from headway_slurm.options import refused
from headway_slurm.sacct_fields import (
    Field,
    Line,
    Size,
    all_fields,
    job_state,
    lines_of,
    parse_format,
)
from headway_slurm.states import JobState
from headway_slurm.times import parse_time

OPTIONS = (
    *query_options.COMMON,
    Option("account", "A", aliases=("accounts",)),
    flag("allclusters", "L"),
    flag("allocations", "X"),
    flag("allusers", "a"),
    flag("array"),
    flag("brief", "b"),
    Option("delimiter"),
    flag("duplicates", "D"),
    Option("endtime", "E"),
    Option("format", "o", aliases=("fields",)),
    Option("group", "g", aliases=("gid",)),
    flag("help", "h"),
    flag("helpformat", "e"),
    Option("jobs", "j"),
    flag("long", "l"),
    Option("name"),
    Option("ncpus", "I"),
    Option("nnodes", "i"),
    flag("noconvert"),
    Option("nodelist", "N"),
    flag("noheader", "n"),
    flag("parsable", "p"),
    flag("parsable2", "P"),
    Option("partition", "r"),
    Option("qos", "q"),
    Option("starttime", "S"),
    Option("state", "s"),
    Option("timelimit-max", "K"),
    Option("timelimit-min", "k"),
    Option("units"),
    Option("user", "u", aliases=("uid",)),
    Option("wckey", "W", aliases=("wckeys",)),
    Option("whole-hetjob", takes=Takes.OPTIONAL),
    refused("associations", "it has no associations", "x"),
    refused("batch-script", "it does not give a job's script back", "B", Takes.NOTHING),
    refused("completion", "it keeps no completion log", "c", Takes.NOTHING),
    refused("env-vars", "it does not give a job's environment back", takes=Takes.NOTHING),
    refused("file", "it keeps no completion log", "f"),
    refused("truncate", "times are shown whole. For a period: `headway usage`", "T", Takes.NOTHING),
)

_DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,"
    "ExitCode,ReqMem,ReqTRES,AllocTRES",
}
_UNITS = ("K", "M", "G", "T", "P")
_EVER = datetime.fromtimestamp(0, UTC)
_NEVER = datetime.max.replace(tzinfo=UTC)


class Period(NamedTuple):
    start: datetime
    end: datetime

    def meets(self, start: datetime | None, end: datetime | None) -> bool:
        """An end of None is still to come, and a start of None never came."""
        if start is None or start.replace(microsecond=0) > self.end:
            return False
        return end is None or end >= self.start


def main(arguments: list[str]) -> int:
    parsed = query_options.read(arguments, OPTIONS)
    options = parsed.last()
    if query_options.print_help("sacct [OPTIONS]", OPTIONS, options):
        return 0
    if parsed.operands:
        raise SlurmError("\n ".join(["Unknown arguments:", *parsed.operands]))
    size = _size(options)
    if "helpformat" in options:
        print("\n".join(field.name for field in all_fields(size)))
        return 0
    fields = parse_format(_format(parsed), size)
    ids = _ids(",".join(parsed.all("jobs")))
    entries = sorted(_load(ids, options), key=lambda entry: entry.order)
    names = {field.name for field in fields}
    if "name" in options and "JobIDRaw" in names and "JobID" not in names:
        fields = [_as_job_id(field, size) for field in fields]
        options["array"] = ""
    if "array" in options:
        entries = [element for entry in entries for element in entry.elements()]
    _print(fields, list(_lines(entries, ids, options)), options)
    return 0


def _as_job_id(field: Field, size: Size) -> Field:
    """Snakemake asks for the raw ids of its run's name, and looks its elements up as `N_i`.

    If it finds none, it takes the state of `N` for each, which is only the last element's.
    """
    if field.name != "JobIDRaw":
        return field
    return field._replace(text=parse_format("JobID", size)[0].text)


def _format(parsed: Parsed) -> str:
    """Each option that names fields adds them."""
    parts = [_FORMATS.get(x, value) for x, value in parsed.options if x in ("format", *_FORMATS)]
    variables = query_options.from_environment({"SACCT_FORMAT": "format"})
    return ",".join(parts) or variables.get("format", _DEFAULT_FORMAT)


def _size(options: Mapping[str, str]) -> Size:
    unit = options.get("units", "").upper()
    if unit and unit not in _UNITS:
        raise SlurmError(f"Invalid unit type '{options['units']}'. Possible options are 'KMGTP'")
    largest = 1 if "noconvert" in options else len(_UNITS) - 1

    def size(kilobytes: int) -> str:
        if not kilobytes:
            return "0"
        whole = max(power for power in range(largest + 1) if kilobytes % 1024**power == 0)
        power = _UNITS.index(unit) if unit else whole
        return f"{kilobytes / 1024**power:.{0 if power <= whole else 2}f}{_UNITS[power]}"

    return size


def _ids(text: str) -> list[JobId]:
    try:
        return parse_ids(text)
    except ValueError as error:
        raise SlurmError(f"sacct: fatal: Bad job/step specified: {error}", bare=True) from None


def _load(ids: list[JobId], options: Mapping[str, str]) -> list[Entry]:
    client, period = Client(), _period(options, by_id=bool(ids))
    tests = [*selection.filters(client, options), *_filters(options)]
    if "state" in options:
        tests.append(_by_state(options["state"], period))
    elif ids:
        tests.append(lambda entry: period.meets(entry.job.submitted, entry.ended))
    else:
        tests.append(lambda entry: period.meets(entry.eligible, entry.ended))
    if ids:
        return selection.matching(selection.named(client, ids), tests)
    if not options.keys() & {"allusers", "user"}:
        tests.append(lambda entry: entry.job.own)
    return selection.matching(selection.listed(client, options.get("name"), period.start), tests)


def _period(options: Mapping[str, str], *, by_id: bool) -> Period:
    """With the defaults of sacct's manual. Now is open-ended, as the server's clock may lead."""
    if "starttime" in options:
        start = _time(options["starttime"])
    elif by_id:
        start = _EVER
    else:
        start = _time("now" if "state" in options else "today")
    if options.get("endtime", "now").lower() != "now":
        return Period(start, _time(options["endtime"]))
    is_one_moment = {"state", "starttime"} <= options.keys() and "endtime" not in options
    return Period(start, start if is_one_moment else _NEVER)


def _time(text: str) -> datetime:
    try:
        return max(parse_time(text, past=True), _EVER)
    except ValueError:
        raise SlurmError(f"Invalid time specification (pos=0): {text}", bare=True) from None


def _by_state(text: str, period: Period) -> selection.Filter:
    """Whether it was in one of these states at some time in the period."""
    try:
        wanted = {states.parse_state(name) for name in selection.split(text)}
    except ValueError as error:
        message = f"sacct: fatal: unrecognized job state value '{error}'"
        raise SlurmError(message, bare=True) from None

    def was_in(entry: Entry) -> bool:
        spans = {
            JobState.PENDING: (entry.eligible, entry.started),
            JobState.RUNNING: (entry.started if entry.attempt else None, entry.ended),
        }
        if entry.finished:
            spans[job_state(entry)] = (entry.ended, entry.ended)
        return any(state in wanted and period.meets(*span) for state, span in spans.items())

    return was_in


def _filters(options: Mapping[str, str]) -> Iterator[selection.Filter]:
    """Those that only sacct has."""
    if "group" in options:
        groups = set(selection.split(options["group"]))
        yield lambda entry: not groups.isdisjoint(map(str, owner_ids(entry)[1:]))
    if "nnodes" in options:
        bounds = options["nnodes"].split("-", 1)
        yield _between("nnodes", bounds, units.parse_count, lambda entry: entry.job.nodes)
    if "ncpus" in options:
        bounds = options["ncpus"].split("-", 1)
        yield _between("ncpus", bounds, units.parse_count, lambda entry: entry.cpus)
    if "timelimit-min" in options:
        bounds = [options[name] for name in ("timelimit-min", "timelimit-max") if name in options]
        yield _between("timelimit-min", bounds, units.parse_duration, lambda entry: entry.limit)


def _between(
    option: str,
    bounds: list[str],
    parse: Callable[[str], int],
    amount: Callable[[Entry], int | None],
) -> selection.Filter:
    try:
        allowed = range(parse(bounds[0]), parse(bounds[-1]) + 1)
    except ValueError as error:
        raise SlurmError(f"Invalid --{option} specification: {error}") from None
    return lambda entry: (value := amount(entry)) is not None and value in allowed


def _lines(entries: list[Entry], ids: list[JobId], options: Mapping[str, str]) -> Iterator[Line]:
    """An id with a step names that line alone."""
    steps: dict[int, set[str | None]] = {}
    for each in ids:
        steps.setdefault(each.job, set()).add(each.step)
    for entry in entries:
        named = steps.get(entry.job.id) or steps.get(entry.number) or {None}
        for line in lines_of(entry, earlier_runs="duplicates" in options):
            if "allocations" in options:
                if not line.step:
                    yield line
            elif None in named or line.step in named:
                yield line


def _print(fields: list[Field], lines: list[Line], options: Mapping[str, str]) -> None:
    header = [] if "noheader" in options else [[field.name for field in fields]]
    rows = [[str(field.text(line)) for field in fields] for line in lines]
    if options.keys() & {"parsable", "parsable2"}:
        delimiter = options.get("delimiter", "|")
        end = "" if "parsable2" in options else delimiter
        texts = [delimiter.join(row) + end for row in header + rows]
    else:
        if header:
            header = [
                [x.name[: abs(x.width)] for x in fields],
                ["-" * abs(x.width) for x in fields],
            ]
        texts = ["".join(map(_cell, fields, row)) for row in header + rows]
    if texts:
        print("\n".join(texts))


def _cell(field: Field, text: str) -> str:
    width = abs(field.width)
    if len(text) > width:
        text = text[: width - 1] + "+"
    return f"{text:{'<' if field.width < 0 else '>'}{width}} "
