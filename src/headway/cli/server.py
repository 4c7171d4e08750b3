"""`server start`, `server status`, `server restart` and `server stop`."""

from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import replace

from headway.cli import parameters as p
from headway.cli.cluster import cluster_lines
from headway.cli.output import local_time, print_json, print_lines, say
from headway.cli.worker_options import read_worker_options, worker_options
from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.options import ServerOptions
from headway.model.resources import Offer, describe_amounts
from headway.model.views import ServerInfo

_MAX_WORKERS_SHOWN = 4


@click.group()
def server() -> None:
    """Start, inspect, restart or stop the server. Any other command starts it by itself.

    \b
    Example:
      headway server start --cpus 8 --resource licence=2
    """


@server.command()
@click.option("--no-worker", is_flag=True, help="Start no worker on this machine.")
@click.option("--foreground", is_flag=True, help="Stay attached, and log to standard error.")
@worker_options
@p.json_option
def start(no_worker: bool, foreground: bool, as_json: bool, **given: Any) -> None:
    """Start the server and a worker, with options that automatic restarts keep.

    \b
    Examples:
      headway server start --cpus 8 --memory 32G
      CUDA_VISIBLE_DEVICES=2,3 headway server start
    """
    from headway.client import control

    worker = read_worker_options(given)
    for_no_worker = replace(worker.inherited(), ssh_port=worker.ssh_port)
    if no_worker and worker != for_no_worker:
        raise BadInputError(
            "--no-worker contradicts the options for a worker. Drop one or the other."
        )
    options = ServerOptions(no_worker=no_worker, worker=worker)
    if foreground:
        control.become_server(Home(), options)
    _show(control.start(Home(), options), as_json)


@server.command()
@p.json_option
def status(as_json: bool) -> None:
    """Show the server, its cluster and its workers. Exits with 4 if there is none.

    \b
    Example:
      headway server status --json
    """
    from headway.client import control

    _show(control.status(Home()), as_json)


@server.command()
@p.json_option
def restart(as_json: bool) -> None:
    """Start the server and its worker again from what is installed now. Tasks run on.

    Use it after an upgrade, or a change to config.toml. The server keeps its options, and refuses
    if it would not come back. A worker that joined has `worker restart`.

    \b
    Example:
      headway server restart
    """
    from importlib.metadata import version

    from headway.client import control
    from headway.client.transport import warn

    info = control.restart(Home())
    if info.version != (own := version("headway")):
        warn(
            f"This command is Headway {own}, and the server runs {info.version} from another "
            "installation. Upgrade that one, and restart again."
        )
    _show(info, as_json)


@server.command()
@click.option("--force", is_flag=True, help="Stop running tasks. They run again at the next start.")
@p.json_option
def stop(force: bool, as_json: bool) -> None:
    """Stop the server and its worker. Waiting jobs are kept for the next start.

    Workers that joined wait for the next start too: `cluster stop` is what ends them.

    \b
    Example:
      headway server stop --force
    """
    from headway.client import control

    info = control.stop(Home(), force)
    if as_json:
        print_json({"pid": info and info.pid})
    else:
        say("Stopped." if info else "No server was running.")


def _show(info: ServerInfo, as_json: bool) -> None:
    if as_json:
        print_json(info)
    else:
        print_lines(_lines(info))


def _lines(info: ServerInfo) -> Iterator[str]:
    since = local_time(info.started)
    yield f"Server {info.version} on {info.host}, process {info.pid}, since {since}: {info.home}"
    yield "Policies: " + ", ".join(f"{kind} {name}" for kind, name in info.policies.items())
    if info.run_as_user:
        yield "Other users' commands run under their own accounts, through sudo."
    if info.problem:
        yield f"Problem: {info.problem}"
    yield from cluster_lines(info.cluster)
    for worker in info.workers[:_MAX_WORKERS_SHOWN]:
        offer = Offer(
            cpus=worker.cpus, memory=worker.memory, gpus=worker.gpus, resources=worker.resources
        ).amounts()
        kinds = [kind for kind, amount in offer.items() if amount]
        yield f"Worker {worker.name}, process {worker.pid}: {worker.state}"
        yield f"  Offers  {describe_amounts({kind: offer[kind] for kind in kinds})}"
        yield f"  Free    {describe_amounts({kind: worker.free[kind] for kind in kinds})}"
        yield from (f"  Problem {error}." for error in worker.gpu_errors)
    if (more := len(info.workers) - _MAX_WORKERS_SHOWN) > 0:
        yield f"And {more:,} more: `headway worker list`."
    if not info.workers:
        yield "No worker."
