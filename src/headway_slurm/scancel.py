"""scancel: cancels jobs, or sends them a signal."""

import signal
import sys
from collections.abc import Mapping
from itertools import groupby

from headway import Client, HeadwayError, Job, UnavailableError
from headway_slurm import query_options, selection, states
from headway_slurm.entries import Entry, consecutive
from headway_slurm.errors import SlurmError, say
from headway_slurm.getopt import Option, flag
from headway_slurm.ids import JobId, format_indexes, parse_ids
from headway_slurm.options import refused
from headway_slurm.states import JobState
from headway_slurm.units import parse_signal

_FILTERS = (
    Option("account", "A"),
    flag("me"),
    Option("name", "n", aliases=("jobname",)),
    Option("nodelist", "w"),
    Option("partition", "p"),
    Option("qos", "q"),
    Option("reservation", "R"),
    Option("state", "t"),
    Option("user", "u"),
    Option("wckey"),
)
OPTIONS = (
    *query_options.COMMON,
    *_FILTERS,
    flag("batch", "b"),
    flag("ctld"),
    flag("full", "f"),
    flag("help"),
    flag("hurry", "H"),
    flag("interactive", "i"),
    flag("quiet", "Q"),
    Option("signal", "s"),
    refused("sibling", "it has no federations"),
)

_VARIABLES = {
    "SCANCEL_ACCOUNT": "account",
    "SCANCEL_NAME": "name",
    "SCANCEL_PARTITION": "partition",
    "SCANCEL_QOS": "qos",
    "SCANCEL_STATE": "state",
    "SCANCEL_USER": "user",
    "SCANCEL_WCKEY": "wckey",
}


def main(arguments: list[str]) -> int:
    parsed = query_options.read(arguments, OPTIONS)
    options = query_options.from_environment(_VARIABLES) | parsed.last()
    if query_options.print_help("scancel [OPTIONS] [JOB[_INDEX]]...", OPTIONS, options):
        return 0
    ids = _ids(parsed.operands)
    if any(each.step for each in ids):
        options["batch"] = ""
    number = _signal(options)
    is_filtered = any(option.name in options for option in _FILTERS)
    if not (ids or is_filtered):
        raise SlurmError("No job identification provided")
    client = Client()
    tests = _filters(client, options, by_id=bool(ids))

    if ids:
        found = selection.named(client, ids, "unfinished")
    else:
        found = selection.listed(client, options.get("name"))
    problems = [] if is_filtered else _report_unknown(ids, found, options, number)
    entries = selection.matching(found, tests)
    if "interactive" in options:
        entries = [entry for entry in entries if _confirm(entry, number)]
    whole = {entry.job.id for entry in entries} - _partly_meant(ids, found, entries)
    # The newest go first, so that no job starts because one that it waits for is cancelled.
    entries.sort(key=lambda entry: -entry.job.id)
    for job_id, same in groupby(entries, lambda entry: entry.job.id):
        problems += _act(client, list(same), options, number, whole=job_id in whole)
    return 1 if problems else 0


def _ids(words: list[str]) -> list[JobId]:
    try:
        ids = [each for word in words for part in word.split() for each in parse_ids(part)]
    except ValueError as error:
        raise SlurmError(f"Invalid job id {error}") from None
    if any(each.step for each in ids) and any(each.step != "batch" for each in ids):
        raise query_options.refuse(
            "A step's id", "it does not number steps. Signal their job, or the srun that runs one"
        )
    return ids


def _signal(options: Mapping[str, str]) -> int | None:
    """None to cancel, which is what KILL does unless it is for the batch shell alone."""
    try:
        number = parse_signal(options.get("signal", "KILL"))
    except ValueError:
        raise SlurmError(f"Unknown job signal: {options['signal']}", bare=True) from None
    return None if number == signal.SIGKILL and "batch" not in options else number


def _filters(client: Client, options: Mapping[str, str], *, by_id: bool) -> list[selection.Filter]:
    """Without an id or another's name, even the administrator means only their own jobs."""
    tests = selection.filters(client, options)
    if not by_id and selection.names_only_caller(options.get("user", "")):
        tests.append(lambda entry: entry.job.own)
    if "state" in options:
        try:
            state = states.parse_state(options["state"])
        except ValueError:
            state = ""
        if state not in (JobState.PENDING, JobState.RUNNING, JobState.SUSPENDED):
            raise SlurmError(
                f"Invalid job state specified: {options['state']}\n"
                "Valid job states are PENDING, RUNNING, and SUSPENDED",
                bare=True,
            )
        tests.append(lambda entry: entry.state == state)
    return tests


def _report_unknown(
    ids: list[JobId], found: list[Entry], options: Mapping[str, str], number: int | None
) -> list[str]:
    """It is no failure to cancel what has ended, or never was. It is one to signal it."""
    known = {entry.job.id for entry in found} | {entry.number for entry in found}
    unknown = [str(each.job) for each in ids if each.job not in known]
    if number is not None or "verbose" in options:
        for job in unknown:
            _complain(job, "Invalid job id specified", options)
    return [] if number is None else unknown


def _partly_meant(ids: list[JobId], found: list[Entry], chosen: list[Entry]) -> set[int]:
    """The jobs of which only some tasks are named, or only some pass the filters."""
    kept = {entry.id for entry in chosen}
    partly = {entry.job.id for entry in found if entry.id not in kept}
    if ids:
        in_full = {each.job for each in ids if each.indexes is None}
        partly |= {entry.job.id for entry in found} - in_full
    return partly


def _confirm(entry: Entry, number: int | None) -> bool:
    action = "Cancel" if number is None else f"Send signal {number} to"
    job = f"job_id={entry.id} name={entry.job.name} partition={entry.record.partition}"
    print(f"{action} {job} [y/n]? ", end="", flush=True)
    return sys.stdin.readline().strip().lower().startswith("y")


def _act(
    client: Client,
    entries: list[Entry],
    options: Mapping[str, str],
    number: int | None,
    *,
    whole: bool,
) -> list[str]:
    """On the entries of one job. Returns its name if that fails, having said why."""
    name = str(entries[0].job.id) if whole else entries[0].id
    if "verbose" in options:
        action = "Terminating" if number is None else f"Signal {number} to"
        say(f"scancel: {action} job {name}")
    if number is not None and all(entry.state is JobState.PENDING for entry in entries):
        return _complain(name, "Job is pending execution", options)
    try:
        job = client.job(entries[0].job.id)
        if number is None:
            _cancel(job, entries, options, whole=whole)
        else:
            to = "all" if "full" in options else "command" if "batch" in options else "steps"
            running = [entry.index for entry in entries if entry.state is not JobState.PENDING]
            for index in [None] if whole else running:
                job.signal(number, index, to=to)
    except UnavailableError:
        raise
    except HeadwayError as error:
        return _complain(name, str(error), options)
    return []


def _cancel(job: Job, entries: list[Entry], options: Mapping[str, str], *, whole: bool) -> None:
    if whole and "state" not in options:
        job.cancel()
        return
    runs = [run for x in entries for run in x.indexes or [range(x.order[1], x.order[1] + 1)]]
    only_waiting = "state" in options and entries[0].state is JobState.PENDING
    runs.sort(key=lambda run: run.start)
    job.cancel(format_indexes(consecutive(runs)), waiting=only_waiting)


def _complain(job: str, cause: str, options: Mapping[str, str]) -> list[str]:
    if "quiet" not in options:
        say(f"scancel: error: Kill job error on job id {job}: {cause}")
    return [job]
