"""From the options of sbatch, or of an srun that is in no job, to a job for Headway."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

from headway import BadInputError, Client, RefusedError
from headway_slurm import dependencies, limits, mail, prologue
from headway_slurm.arrays import Array, parse_array
from headway_slurm.demand import Demand, Layout
from headway_slurm.errors import UNAVAILABLE, RejectedError, invalid
from headway_slurm.exports import exports
from headway_slurm.getopt import unsupported
from headway_slurm.machines import Machines
from headway_slurm.placement import as_words, place
from headway_slurm.record import Record
from headway_slurm.units import MEGABYTE, format_counts, parse_limit, parse_signal
from headway_slurm.values import Values, parsed
from headway_slurm.variables import at_submission

_KILL_WAIT_SECONDS = 30
"""Slurm's default for the time from SIGTERM to SIGKILL, on which scripts' traps rely."""

_LONGEST_LIMIT_SECONDS = 3650 * 86400
_MAX_NAME_LENGTH = 200
_TOP_PRIORITY = 2**32 - 2
_SUMMARIES = {
    "too_large": UNAVAILABLE,
    "too_large_for_booking": UNAVAILABLE,
    "no_such_job": dependencies.PROBLEM,
    "no_such_task": dependencies.PROBLEM,
    "no_partner": dependencies.PROBLEM,
}


class Request(NamedTuple):
    options: dict[str, Any]
    """Keywords for `Client.submit`, but for its command, its streams and its `annotations`."""
    record: Record
    variables: dict[str, str]
    """The SLURM_* variables that are known at submission. They are in `options` too."""
    layout: Layout
    array: Array | None
    workers: list[str]
    """Empty unless `--test-only` was given: the workers and sites that are large enough."""


def build(client: Client, values: Values, *, name: str) -> Request:
    """`name` is for a job that is given none."""
    name = values.get("job-name") or name
    values = _without_tres(values)
    _check_distribution(values)
    options = _timing(values) | mail.keywords(values)
    demand = Demand.of(values)
    array = parse_array(values["array"]) if "array" in values else None
    machines = Machines(client)
    placement = place(values, demand, machines)
    layout = placement.layout
    if layout.nodes > 1 and values.get("no-kill", "off").lower() not in ("off", "no"):
        raise unsupported("--no-kill with several nodes", "a job ends when it loses one")
    record = _record(values, demand, layout, placement.partition, array)
    variables = at_submission(values, name, record, demand, layout)
    variables |= array.variables() if array else {}
    everything, stated = exports(values)
    ulimits = limits.prologue(limits.propagated(values))
    options |= {
        "name": readable(name)[:_MAX_NAME_LENGTH],
        "cwd": os.path.abspath(values["chdir"]) if values.get("chdir") else None,
        "clean_env": not everything,
        "env": stated | variables,
        "prologue": prologue.allocation(demand, layout, is_array=bool(array)) + ulimits,
        "nodes": layout.nodes if layout.nodes > 1 else None,
        "first_node_only": layout.nodes > 1,
        "cpus": layout.cpus,
        "memory": layout.megabytes * MEGABYTE or None,
        "gpus": layout.gpus or None,
        "gpu_model": demand.gpu_model or None,
        "resource": demand.resources | _licences(values, machines),
        "exclusive": demand.takes_whole_workers,
        "on": as_words(placement.targets),
        "prefer": as_words(placement.preferred),
        "not_on": placement.excluded,
        "in_": _booking(values["reservation"], client) if values.get("reservation") else None,
        "priority": _priority(values, record.nice),
        "held": "hold" in values,
        "no_rerun": "no-requeue" in values,
        "no_quick_start": values.get("qos") == "no-quick-start",
        "placeholders": False,
        "end_leftovers": True,
        "api_access": True,
    }
    options |= dependencies.keywords(values.get("dependency", ""), client)
    if array:
        limit = 1 if "singleton" in options else array.limit  # To Slurm, each element is a job.
        options |= {"array": array.indexes, "max_parallel": limit, "numbered": True}
    allowed = (
        machines.allowed(placement.targets, placement.excluded) if "test-only" in values else []
    )
    workers = [machine.name for machine in allowed if machine.holds(layout)]
    return Request(options, record, variables, layout, array, workers)


@contextmanager
def rejections() -> Iterator[None]:
    """Turn the server's refusal of a job into Slurm's, with its cause."""
    try:
        yield
    except (RefusedError, BadInputError) as error:
        raise RejectedError(_SUMMARIES.get(error.code or "", "Job refused"), str(error)) from None


def readable(text: str) -> str:
    """With escapes for the bytes that are not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")


def _without_tres(values: Values) -> Values:
    """`--tres-per-task=cpu=4,gres/gpu=1` is another way to write two options."""
    found = {}
    for entry in filter(None, values.get("tres-per-task", "").split(",")):
        match = re.fullmatch(r"(cpu|gres[/:]gpu)[:=](.+)", entry)
        if not match:
            raise unsupported(f"--tres-per-task={entry}", "it takes only cpu and gres/gpu")
        found["cpus-per-task" if match[1] == "cpu" else "gpus-per-task"] = match[2]
    return {**found, **values}


def _check_distribution(values: Values) -> None:
    if method := re.match("arbitrary|plane", values.get("distribution", "").lower()):
        raise unsupported(f"--distribution={method[0]}", "use block or cyclic")


def _timing(values: Values) -> dict[str, Any]:
    limit = parsed(values, "time", parse_limit)
    options = {
        "time": limit if limit and limit <= _LONGEST_LIMIT_SECONDS else None,
        "grace": _KILL_WAIT_SECONDS,
        "warning": parsed(values, "signal", _parse_warning),
        "deadline": parsed(values, "deadline", _parse_time),
    }
    begin = parsed(values, "begin", _parse_time)
    return options | {"not_before": begin if begin and begin > datetime.now(UTC) else None}


def _parse_time(text: str) -> datetime:
    from headway_slurm.times import parse_time

    return parse_time(text)


def _parse_warning(text: str) -> tuple[int, int, str]:
    match = re.fullmatch(r"(?:([RB]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text.upper())
    if not match or int(match[3] or 0) > 65535:
        raise ValueError(text)
    to = "command" if "B" in (match[1] or "") else "steps"
    return parse_signal(match[2]), int(match[3] or 60), to


def _priority(values: Values, nice: int) -> int:
    stated = parsed(values, "priority", lambda x: _TOP_PRIORITY if x.upper() == "TOP" else int(x))
    return (stated or 0) - nice


def _licences(values: Values, machines: Machines) -> dict[str, int]:
    """Those that a worker offers as named resources. Any other is only a label."""
    wanted = {}
    for entry in filter(None, values.get("licenses", "").split(",")):
        match = re.fullmatch(r"([^@:*|]+)(?:@[^:*|]*)?(?:[:*]([0-9]{1,9}))?", entry)
        if not match:
            raise invalid("licenses", repr(entry))
        if any(match[1] in worker.resources for worker in machines.workers):
            wanted[match[1]] = int(match[2] or 1)
    return wanted


def _booking(text: str, client: Client) -> str:
    """The first of these ids or names that an open booking has. A name may be several users'."""
    bookings = client.bookings(finished=0)
    for name in text.split(","):
        found = [booking for booking in bookings if name in (booking.id, booking.name)]
        if len(found) > 1:
            ids = ", ".join(booking.id for booking in found)
            cause = f"Several bookings are called {name}. Give one of {ids}."
            raise RejectedError("Requested reservation is invalid", cause)
        if found:
            return found[0].id
    cause = f"No booking is called {text}. `headway bookings` lists them."
    raise RejectedError("Requested reservation is invalid", cause)


def _record(
    values: Values, demand: Demand, layout: Layout, partition: str, array: Array | None
) -> Record:
    def text(option: str) -> str:
        return readable(values.get(option, ""))

    gpus = ":".join(filter(None, ("gpu", demand.gpu_model, str(layout.gpus))))
    named = [f"{name}:{amount}" for name, amount in demand.resources.items()]
    return Record(
        array=array.indexes if array else "",
        partition=readable(partition),
        account=text("account"),
        comment=text("comment"),
        qos=text("qos"),
        wckey=text("wckey"),
        reservation=text("reservation"),
        constraint=text("constraint"),
        dependency=text("dependency"),
        nodelist=text("nodelist"),
        exclude=text("exclude"),
        gres=",".join([gpus, *named] if layout.gpus else named),
        nice=parsed(values, "nice", lambda adjustment: int(adjustment or 100)) or 0,
        tasks=sum(layout.tasks) if demand.states_tasks else 0,
        tasks_per_node=demand.tasks_per_node,
        cpus_per_task=demand.cpus_per_task,
        gpus_per_task=demand.gpus_per_task,
        megabytes_per_cpu=demand.megabytes_per_cpu or 0,
        layout=format_counts(layout.tasks),
        distribution=text("distribution"),
        overcommit=demand.overcommit,
        submit_host=os.uname().nodename,
    )
