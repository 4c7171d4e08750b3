"""Finds the entries that a command line names, by their ids and by filters."""

import os
import pwd
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

from headway import Client, QueueJob
from headway_slurm import hostlist
from headway_slurm.entries import Entry, consecutive, entries_of
from headway_slurm.errors import SlurmError
from headway_slurm.ids import JobId
from headway_slurm.nodes import read_nodes

MIN_JOB_AGE = 300
"""For how many seconds squeue and scontrol still know a job that has ended."""

_IDS_PER_REQUEST = 1000

Filter = Callable[[Entry], bool]

_LABELS: dict[str, Callable[[Entry], Iterable[str]]] = {
    "account": lambda entry: [entry.record.account],
    "name": lambda entry: [entry.job.name],
    "partition": lambda entry: entry.record.partition.split(","),
    "qos": lambda entry: [entry.record.qos],
    "reservation": lambda entry: [entry.reservation, entry.job.booking or ""],
    "wckey": lambda entry: [entry.record.wckey],
}


def listed(client: Client, names: str | None = None, since: datetime | None = None) -> list[Entry]:
    """All that is unfinished, and the jobs that have ended `since` a time.

    `names` is the value of `--name`. It only saves work: the caller still filters by it.
    """
    name = names if names and split(names) == [names] else None
    jobs = client.queue(name=name, since=since, tasks="all" if since else "unfinished")
    now = datetime.now(UTC)
    return [entry for job in jobs for entry in entries_of(job, now)]


def named(
    client: Client, ids: Sequence[JobId], tasks: Literal["all", "unfinished"] = "all"
) -> list[Entry]:
    """The entries that these ids name, each once. An id that names nothing is left out."""
    by_number: dict[int, list[JobId]] = {}
    for each in ids:
        by_number.setdefault(each.job, []).append(each)
    references = [_reference(same) for same in by_number.values()]
    jobs: list[QueueJob] = []
    for start in range(0, len(references), _IDS_PER_REQUEST):
        jobs += client.queue(references[start : start + _IDS_PER_REQUEST], tasks=tasks)
    now = datetime.now(UTC)
    found = {
        entry.id: entry for job in jobs for entry in _narrowed(job, entries_of(job, now), by_number)
    }
    return list(found.values())


def _reference(ids: list[JobId]) -> int | str:
    """For the ids that begin with one number. Only one task is fetched if only one is meant."""
    wanted = ids[0]
    if len(ids) == 1 and wanted.indexes and sum(map(len, wanted.indexes)) == 1:
        return f"{wanted.job}.{wanted.indexes[0].start}"
    return wanted.job


def _narrowed(
    job: QueueJob, entries: Iterable[Entry], by_number: Mapping[int, list[JobId]]
) -> Iterator[Entry]:
    direct = by_number.get(job.id, [])
    if any(each.indexes is None for each in direct):
        yield from entries
        return
    own_numbers = range(job.id + 1, job.id + job.tasks) if job.numbered else range(0)
    numbers = {x for x in _within(own_numbers, by_number) if by_number[x][0].indexes is None}
    runs = [run for each in direct for run in each.indexes or ()]

    def is_wanted(task: Entry) -> bool:
        index = task.order[1]
        return task.number in numbers or (task.is_array and any(index in run for run in runs))

    for entry in entries:
        tasks = entry.elements() if numbers else _elements_near(entry, runs)
        wanted = list(filter(is_wanted, tasks))
        if len(wanted) > 1:
            indexes = consecutive(range(task.order[1], task.order[1] + 1) for task in wanted)
            yield replace(entry, indexes=indexes, throttle=None)
        else:
            yield from wanted


def _within(span: range, numbers: Collection[int]) -> Iterator[int]:
    fewer, more = sorted((span, numbers), key=len)
    return (number for number in fewer if number in more)


def _elements_near(entry: Entry, runs: list[range]) -> Iterator[Entry]:
    """Its tasks between the lowest and the highest of these indexes, without a look at the rest."""
    if not entry.indexes:
        yield entry
    elif runs:
        low, high = min(run[0] for run in runs), max(run[-1] for run in runs)
        clipped = (run[bisect_left(run, low) : bisect_right(run, high)] for run in entry.indexes)
        if indexes := tuple(filter(None, clipped)):
            yield from replace(entry, indexes=indexes).elements()


def is_recent(ended: datetime | None) -> bool:
    """Whether what ended then, if it has, would still be in Slurm's queue."""
    return ended is None or (datetime.now(UTC) - ended).total_seconds() < MIN_JOB_AGE


def is_queued(client: Client, number: int) -> bool:
    return any(is_recent(job.ended) for job in client.queue([number], tasks="none"))


def split(text: str) -> list[str]:
    """The items of an option's list."""
    return [item.strip() for item in text.split(",") if item.strip()]


def filters(client: Client, options: Mapping[str, str]) -> list[Filter]:
    """For the options that squeue, sacct and scancel share, under squeue's names for them."""
    found = [_by_label(name, options[name]) for name in _LABELS if name in options]
    if "me" in options:
        found.append(lambda entry: entry.job.own)
    elif "user" in options:
        found.append(_by_user(split(options["user"])))
    if "nodelist" in options:
        nodes = set(parse_nodes(options["nodelist"]))
        # A job knows its node by its host's name, which need not be the worker's.
        nodes |= {node.name for node in read_nodes(client) if node.host in nodes}
        found.append(lambda entry: not nodes.isdisjoint(entry.workers))
    return found


def matching(entries: Iterable[Entry], tests: Sequence[Filter]) -> list[Entry]:
    return [entry for entry in entries if all(test(entry) for test in tests)]


def parse_nodes(text: str) -> list[str]:
    try:
        return hostlist.expand(text)
    except ValueError:
        raise SlurmError(f"Invalid node name {text}") from None


def _by_label(name: str, text: str) -> Filter:
    wanted, labels = {text, *split(text)}, _LABELS[name]
    return lambda entry: not wanted.isdisjoint(labels(entry))


def _by_user(users: list[str]) -> Filter:
    """The caller's login name means the caller, whatever Headway calls that user."""
    names = {*users, *map(_login_name, users)}
    includes_caller = any(map(_is_caller, users))
    return lambda entry: entry.job.user in names or (includes_caller and entry.job.own)


def names_only_caller(users: str) -> bool:
    return all(map(_is_caller, split(users)))


def _is_caller(user: str) -> bool:
    logins = (os.environ.get("USER"), os.environ.get("LOGNAME"), _login_name(str(os.getuid())))
    return _login_name(user) in logins


def _login_name(user: str) -> str:
    """For a name or a number."""
    with suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(user)).pw_name
    return user
