"""`worker`: adding a machine, and looking after the roster."""

import os
import re
import sys
from collections import Counter
from typing import Any

import click
import msgspec

from headway.cli import parameters as p
from headway.cli import use
from headway.cli.output import local_time, print_json, print_lines, print_table, say
from headway.cli.worker_options import NAME, read_worker_options, worker_options
from headway.client.client import Client
from headway.model.errors import BadInputError
from headway.model.limits import MAX_NODES
from headway.model.options import PilotIdentity
from headway.model.site_kinds import SITE_KINDS
from headway.model.task_words import short_gpu_id
from headway.model.units import format_size, plural
from headway.model.views import GpuHolderInfo, GpuInfo, MemberInfo, RosterInfo

_WORKER_COLUMNS = (
    "WORKER",
    "STATE",
    "HOST",
    "TASKS",
    "CPU",
    "MEMORY",
    "FREE CPUS",
    "FREE MEMORY",
    "FREE GPUS",
    "NOTES",
)
_GPU_COLUMNS = ("WORKER", "GPU", "MODEL", "USE", "MEMORY USED", "FREE", "HOLDERS")

_name = click.argument("name", type=NAME)


def _pilot_identity(text: str) -> PilotIdentity:
    """Read `KIND:ID` or `KIND:ID:USER`."""
    match = re.fullmatch(r"([^:]+):([1-9][0-9]{0,14})(?::(.+))?", text)
    if match and match[1] in SITE_KINDS:
        return PilotIdentity(kind=match[1], id=int(match[2]), user=match[3])
    raise BadInputError("Only the scripts that Headway writes for its pilots give this.")


@click.group()
def worker() -> None:
    """Add this machine to a cluster, or look after the workers.

    \b
    Examples:
      headway worker start --join ticket.json
      headway worker list
    """


@worker.command()
@click.option(
    "--join", type=click.Path(readable=False), required=True, help="A file from `cluster ticket`."
)
@click.option("--host", help="Its own address.  [default: the one that faces the server]")
@click.option("--pilot", type=p.Parsed("pilot", _pilot_identity), hidden=True)
@worker_options
def start(join: str, host: str | None, **given: Any) -> None:
    """Offer this machine to a cluster, until Ctrl-C or `worker stop`.

    It stays in the foreground, and rejoins by itself when the server or the network comes back.

    \b
    Examples:
      headway worker start --join ticket.json --label a100 --rack room-2
      headway worker start --join ticket.json --lifetime 12h --idle-timeout 10m
    """
    options = msgspec.json.encode(read_worker_options(given)).decode()
    command = [sys.executable, "-P", "-m", "headway.engines.dask.worker", join, options]
    if host:
        command.append(host)
    os.execv(sys.executable, command)


@worker.command("list")
@p.json_option
def list_(as_json: bool) -> None:
    """List the workers, and then their GPUs, with what is free and what is in use.

    CPU and MEMORY are what a worker's tasks use. USE and MEMORY USED are of the whole GPU.

    \b
    Example:
      headway worker list --json
    """
    roster = Client().workers.list()
    if as_json:
        print_json(roster)
        return
    if roster.workers:
        print_table(_WORKER_COLUMNS, map(_row, roster.workers))
    if gpus := [_gpu_row(each, gpu) for each in roster.workers for gpu in each.gpus]:
        print_lines([""])
        print_table(_GPU_COLUMNS, gpus)
    if problems := [line for each in roster.workers for line in _gpu_problems(each)]:
        print_lines(["", *problems])
    if roster.target or not roster.present:
        say(_readiness(roster))


@worker.command()
@click.option("--count", type=p.whole_number(0, MAX_NODES), help="[default: the quorum]")
@click.option("--timeout", type=p.DURATION, help="Give up after this long, with exit code 124.")
@p.json_option
def wait(count: int | None, timeout: float | None, as_json: bool) -> None:
    """Wait until so many workers are ready, or three quarters of the target.

    \b
    Example:
      headway worker wait --count 3 --timeout 5m
    """
    roster = Client().workers.wait(count, timeout)
    _report(roster, _readiness(roster), as_json)


@worker.command()
@click.argument("size", metavar="N", type=p.whole_number(0, MAX_NODES))
@p.json_option
def target(size: int, as_json: bool) -> None:
    """Say how many workers there should be, for `worker wait`.

    \b
    Example:
      headway worker target 8
    """
    roster = Client().workers.target(size)
    _report(roster, _readiness(roster), as_json)


@worker.command()
@_name
@p.json_option
def drain(name: str, as_json: bool) -> None:
    """Give a worker no new work. It finishes what it has, and stays.

    It stays drained through a restart of itself or of the server, until `worker resume`.

    \b
    Example:
      headway worker drain gpu2
    """
    roster = Client().workers.drain(name)
    running = sum(each.running for each in roster.workers if each.name == name)
    _report(roster, f"{name} takes no new work, and has {plural(running, 'task')} left.", as_json)


@worker.command()
@_name
@p.json_option
def resume(name: str, as_json: bool) -> None:
    """Give work again to a worker that is draining or set aside.

    It also starts the server's own worker again, after `worker stop`.

    \b
    Example:
      headway worker resume gpu2
    """
    roster = Client().workers.resume(name)
    is_here = any(each.name == name for each in roster.present)
    text = f"{name} takes work." if is_here else f"{name} takes work once it is back."
    _report(roster, text, as_json)


@worker.command()
@_name
@p.json_option
def stop(name: str, as_json: bool) -> None:
    """Make a worker exit now. Its tasks run again elsewhere: drain it first to spare them.

    \b
    Example:
      headway worker stop gpu2
    """
    _report(Client().workers.stop(name), f"Stopped {name}.", as_json)


@worker.command()
@_name
@p.json_option
def restart(name: str, as_json: bool) -> None:
    """Start a worker again from what is installed on its machine now. Its tasks run on.

    \b
    Example:
      headway worker restart gpu2
    """
    roster = Client().workers.restart(name)
    (back,) = (each for each in roster.workers if each.name == name)
    _report(roster, f"Restarted {name}: Headway {back.version}, process {back.pid}.", as_json)


@worker.command()
@_name
@p.json_option
def remove(name: str, as_json: bool) -> None:
    """Take a lost worker off the list, and forget its drain. It may still join again.

    \b
    Example:
      headway worker remove gpu2
    """
    _report(Client().workers.remove(name), f"Removed {name}.", as_json)


def _report(roster: RosterInfo, text: str, as_json: bool) -> None:
    if as_json:
        print_json(roster)
    else:
        say(text)


def _readiness(roster: RosterInfo) -> str:
    verb = "is" if roster.ready == 1 else "are"
    text = f"{plural(roster.ready, 'worker')} {verb} ready"
    if roster.target:
        text += f", of a target of {roster.target} with a quorum of {roster.quorum}"
    return f"{text}."


def _row(worker: MemberInfo) -> list[object]:
    if worker.lost_since:
        notes = [f"since {local_time(worker.lost_since)}"]
        if worker.drained:
            notes.append("drained")
        return [worker.name, worker.state, worker.host, *[None] * 6, ", ".join(notes)]
    free = worker.free
    return [
        worker.name,
        worker.state.replace("_", " "),
        worker.host,
        worker.running,
        use.percent(worker.use.cpus),
        use.size(worker.use.memory),
        f"{free['cpus']}/{worker.cpus}",
        f"{format_size(int(free['memory']))}/{format_size(worker.memory)}",
        f"{free['gpus']}/{len(worker.gpus)}" if worker.gpus else None,
        ", ".join(_notes(worker)),
    ]


def _gpu_row(worker: MemberInfo, gpu: GpuInfo) -> list[object]:
    used = use.size(gpu.memory_used)
    holders = [_describe_holder(holder, count) for holder, count in Counter(gpu.holders).items()]
    if gpu.state == "withheld":
        holders.insert(0, f"withheld for {gpu.holder}")
    return [
        worker.name,
        short_gpu_id(gpu.id),
        gpu.model and gpu.model.removeprefix("NVIDIA "),
        use.percent(gpu.busy),
        f"{used or '-'}/{format_size(gpu.memory)}" if gpu.memory else used,
        f"{gpu.free:g}",
        ", ".join(holders),
    ]


def _gpu_problems(worker: MemberInfo) -> list[str]:
    unwatched: dict[str, list[str]] = {}
    for gpu in worker.gpus:
        if gpu.unwatched:
            unwatched.setdefault(gpu.unwatched, []).append(short_gpu_id(gpu.id))
    problems = list(worker.gpu_errors)
    for reason, ids in unwatched.items():
        subject = f"GPU {ids[0]} is" if len(ids) == 1 else f"GPUs {','.join(ids)} are"
        problems.append(f"{subject} not watched: {reason}")
    return [f"{worker.name}: {problem}." for problem in problems]


def _describe_holder(holder: GpuHolderInfo, count: int) -> str:
    """Write `job 7 (ann)`, or `job 7 (ann, 3 x 0.25, in b2)` for three of its tasks."""
    details = [holder.user]
    if holder.share < 1:
        details.append(f"{count} x {holder.share:g}" if count > 1 else f"{holder.share:g}")
    if holder.booking:
        details.append(f"in {holder.booking}")
    return f"{holder.name} ({', '.join(details)})"


def _notes(worker: MemberInfo) -> list[str]:
    notes = []
    for name, amount in worker.resources.items():
        notes.append(f"{name}: {worker.free[name]}/{amount} free")
    notes += worker.labels
    if worker.rack:
        notes.append(f"rack {worker.rack}")
    notes += [f"root {name}" for name in worker.roots]
    if worker.bytes_fetched:
        notes.append(f"fetched {format_size(worker.bytes_fetched)}")
    if worker.run_as_user:
        notes.append("runs as each user")
    if worker.set_aside_until:
        notes.append(f"set aside until {local_time(worker.set_aside_until)}")
    if worker.until:
        notes.append(f"leaves at {local_time(worker.until)}")
    return notes
