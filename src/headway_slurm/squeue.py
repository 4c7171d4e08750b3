"""squeue: lists the jobs that are in the queue, and those that have just left it."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta

from headway import Client, UnavailableError
from headway_slurm import query_options, selection, states
from headway_slurm.columns import Fields, Layout, print_table
from headway_slurm.entries import Entry
from headway_slurm.errors import SlurmError
from headway_slurm.getopt import Option, Takes, flag
from headway_slurm.ids import JobId, parse_ids
from headway_slurm.job_fields import Lookups, job_fields
from headway_slurm.options import refused
from headway_slurm.units import format_megabytes

OPTIONS = (
    *query_options.COMMON,
    Option("account", "A", aliases=("accounts",)),
    flag("all", "a"),
    flag("array", "r"),
    flag("array-unique"),
    Option("format", "o"),
    Option("Format", "O"),
    flag("help"),
    flag("helpformat", "", "helpFormat"),
    flag("hide"),
    Option("iterate", "i"),
    Option("jobs", "j", Takes.OPTIONAL),
    flag("long", "l"),
    flag("me"),
    Option("name", "n"),
    flag("noconvert"),
    Option("nodelist", "w", aliases=("nodes",)),
    flag("noheader", "h"),
    flag("only-job-state"),
    Option("partition", "p", aliases=("partitions",)),
    Option("qos", "q"),
    Option("reservation", "R"),
    flag("sibling"),
    Option("sort", "S"),
    flag("start"),
    Option("states", "t"),
    Option("user", "u", aliases=("users",)),
    refused("licenses", "it keeps no licenses", "L"),
    refused("priority", "a job is in one queue only", "P", Takes.NOTHING),
    refused("steps", "it lists jobs, and not their steps", "s", Takes.OPTIONAL),
)

_VARIABLES = {
    "SQUEUE_ACCOUNT": "account",
    "SQUEUE_ARRAY": "array",
    "SQUEUE_NAMES": "name",
    "SQUEUE_PARTITION": "partition",
    "SQUEUE_QOS": "qos",
    "SQUEUE_SORT": "sort",
    "SQUEUE_STATES": "states",
    "SQUEUE_USERS": "user",
}
_FORMAT_VARIABLES = {"SQUEUE_FORMAT": "format", "SQUEUE_FORMAT2": "Format"}

_DEFAULT_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG_FORMAT = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"

UNKNOWN_JOB = "slurm_load_jobs error: Invalid job id specified"


def main(arguments: list[str]) -> int:
    parsed = query_options.read(arguments, OPTIONS)
    options = query_options.from_environment(_VARIABLES) | parsed.last()
    if query_options.print_help("squeue [OPTIONS]", OPTIONS, options):
        return 0
    if "start" in options:
        options = {"states": "PD", "sort": "S"} | options
    ids = _ids(options, parsed.operands)
    client = Client()
    if "helpformat" in options:
        print(job_fields(Lookups(client), format_megabytes).describe())
        return 0
    try:
        query_options.repeat(lambda: _show(client, ids, options), options)
    except UnavailableError as error:
        raise unreachable(error) from None
    return 0


def unreachable(error: UnavailableError) -> SlurmError:
    """Clients take an outage for a passing one only if it is told in these words."""
    message = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
    return SlurmError(f"{message}\n{error}", bare=True)


def _ids(options: Mapping[str, str], operands: list[str]) -> list[JobId]:
    """The list that follows `-j` may be a word of its own."""
    text, extra = options.get("jobs", ""), operands
    if "jobs" in options and operands:
        text, *extra = operands
    if extra:
        raise SlurmError(f"Unrecognized option: {extra[0]}")
    try:
        return parse_ids(text)
    except ValueError as error:
        raise SlurmError(f"Invalid job id: {error}") from None


def _show(client: Client, ids: list[JobId], options: Mapping[str, str]) -> None:
    size = "{}M".format if "noconvert" in options else format_megabytes
    fields = job_fields(Lookups(client), size)
    layout = _layout(fields, options)
    wanted = _states(options.get("states"))
    tests = [*selection.filters(client, options), lambda entry: entry.state in wanted]
    with_finished = not states.UNFINISHED.issuperset(wanted)
    entries = selection.matching(_load(client, ids, options, with_finished), tests)
    if "array" in options or "array-unique" in options:
        entries = [element for entry in entries for element in entry.elements()]
    entries.sort(key=lambda entry: entry.order)
    fields.sort(entries, options.get("sort", "P,t,-p"))
    print_table(layout, entries, header="noheader" not in options)


def _load(
    client: Client, ids: list[JobId], options: Mapping[str, str], with_finished: bool
) -> list[Entry]:
    if ids:
        entries = selection.named(client, ids, "all" if with_finished else "unfinished")
    else:
        since = datetime.now(UTC) - timedelta(seconds=selection.MIN_JOB_AGE)
        entries = selection.listed(client, options.get("name"), since if with_finished else None)
    entries = [entry for entry in entries if selection.is_recent(entry.ended)]
    if len(ids) == 1 and not entries and not selection.is_queued(client, ids[0].job):
        raise SlurmError(UNKNOWN_JOB, bare=True)
    return entries


def _layout(fields: Fields[Entry], options: Mapping[str, str]) -> Layout[Entry]:
    if "format" in options and "Format" in options:
        raise SlurmError("-O (--Format) is incompatible with -o (--format)")
    if not options.keys() & {"format", "Format", "long", "start"}:
        options = query_options.from_environment(_FORMAT_VARIABLES)
    if "format" in options:
        return fields.short_format(options["format"])
    if "Format" in options:
        return fields.long_format(options["Format"])
    if "start" in options:
        return fields.short_format(_START_FORMAT)
    return fields.short_format(_LONG_FORMAT if "long" in options else _DEFAULT_FORMAT)


def _states(text: str | None) -> Collection[str]:
    if text is None:
        return states.UNFINISHED
    if text.lower() == "all":
        return states.STATE_NAMES
    try:
        return {states.parse_state(name) for name in selection.split(text)}
    except ValueError as error:
        raise SlurmError(
            f"Invalid job state specified: {error}\n"
            f"Valid job states include: {','.join(states.STATE_NAMES)}"
        ) from None
