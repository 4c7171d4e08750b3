"""`cluster start` and `cluster stop`, and the commands for tickets."""

import os
import re
import time
from collections.abc import Iterator
from math import inf

import click

from headway.cli import parameters as p
from headway.cli.output import local_time, print_json, print_lines, print_table, say
from headway.client.client import Client
from headway.client.transport import Transport
from headway.client.waiting import LONG_POLL_SECONDS
from headway.model.access import TICKET_ID, read_ticket, ticket_format
from headway.model.errors import BadInputError, WaitTimeoutError
from headway.model.home import Home
from headway.model.limits import MAX_NAME_LENGTH
from headway.model.requests import ClusterRequest, Disbanding
from headway.model.text import read_text
from headway.model.units import listed, plural
from headway.model.views import ClusterInfo

_PORT = p.whole_number(0, 65_535)
_QUIET_SECONDS = 2.0
_MAX_NAMED = 5


@click.group()
def cluster() -> None:
    """Open the server to other machines.

    \b
    Example:
      headway cluster start --host gpu1.lab.example
      headway cluster ticket ticket.json
      headway worker start --join ticket.json    # on each other machine
    """


@cluster.command()
@click.option("--host", required=True, help="The name or address at which others reach this host.")
@click.option("--port", type=_PORT, help="For workers.  [default: 8786, or a free one]")
@click.option("--api-port", type=_PORT, help="For commands.  [default: the next, or a free one]")
@p.json_option
def start(host: str, port: int | None, api_port: int | None, as_json: bool) -> None:
    """Let workers join, and commands come, from other machines. Restarts keep this.

    Both ports use TLS, and answer nobody who lacks a ticket or a token.

    \b
    Example:
      headway cluster start --host 10.0.0.5 --port 8786
    """
    if not host.strip():
        raise BadInputError("--host is empty. Give a name or an address of this machine.")
    request = ClusterRequest(host=host.strip().strip("[]"), port=port, api_port=api_port)
    info = Transport(Home()).call("POST", "/cluster/start", ClusterInfo, request)
    if as_json:
        print_json(info)
    else:
        print_lines(cluster_lines(info))
        say("Next: `headway cluster ticket FILE`, and `worker start --join FILE` on each machine.")


@cluster.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--note", help="What `cluster tickets` says of it.  [default: the file's name]")
def ticket(file: str, note: str | None) -> None:
    """Write a new ticket: a private file with which workers join; - is standard output.

    Whoever has it can be given tasks, with their files and environment. Make one for each machine,
    so that each can be revoked alone.

    \b
    Example:
      headway cluster ticket gpu2.json && scp -p gpu2.json gpu2:ticket.json
    """
    tickets = Client().tickets
    if file == "-":
        print_lines(tickets.create(note or "").text.splitlines())
        return
    _check_replaceable(file)
    name = os.fsencode(os.path.basename(file)).decode(errors="replace")[:MAX_NAME_LENGTH]
    made = tickets.create(name if note is None else note)
    try:
        made.save(file)
    except BadInputError:
        tickets.revoke(made.id)
        raise
    say(f"Wrote ticket {made.id} to {file}. It admits workers until `cluster revoke {made.id}`.")


@cluster.command()
@p.json_option
def tickets(as_json: bool) -> None:
    """List the valid tickets, with the workers that are connected with each.

    \b
    Example:
      headway cluster tickets
    """
    infos = Client().tickets.list()
    if as_json:
        print_json(infos)
        return
    rows = ([x.id, local_time(x.made), x.note or None, ", ".join(x.workers) or None] for x in infos)
    print_table(["TICKET", "MADE", "NOTE", "WORKERS"], rows)


@cluster.command()
@click.argument("source", metavar="ID_OR_FILE", type=click.Path(readable=False))
@p.json_option
def revoke(source: str, as_json: bool) -> None:
    """Revoke one ticket. Its workers are thrown out, and their tasks run again elsewhere.

    \b
    Examples:
      headway cluster revoke 5f0c2a9e71d4
      headway cluster revoke gpu2.json
    """
    is_file = not re.fullmatch(TICKET_ID, source) and os.path.exists(source)
    info = Client().tickets.revoke(read_ticket(source).id if is_file else source)
    if as_json:
        print_json(info)
    elif info.workers:
        say(f"Revoked ticket {info.id}, and threw out {listed(info.workers, _MAX_NAMED)}.")
    else:
        say(f"Revoked ticket {info.id}.")


def _check_replaceable(file: str) -> None:
    """Refuse to overwrite anything but an empty file or an earlier ticket."""
    if not os.path.exists(file):
        return
    if not (os.path.isfile(file) and (os.path.getsize(file) == 0 or _is_ticket(file))):
        raise BadInputError(f"{file} exists, and is not a ticket. Name another file.")


def _is_ticket(file: str) -> bool:
    try:
        return ticket_format(read_text(file)) is not None
    except BadInputError:
        return False


@cluster.command()
@click.option("--force", is_flag=True, help="End their tasks now. They run again elsewhere.")
@click.option("--timeout", type=p.DURATION, help="Stop waiting after this, with exit code 124.")
@p.json_option
def stop(force: bool, timeout: float | None, as_json: bool) -> None:
    """Drain the workers that joined, wait for them to leave, and close both ports.

    The server and its own worker go on. Ctrl-C only detaches.

    \b
    Example:
      headway cluster stop --timeout 1h
    """
    transport = Transport(Home())
    end = time.monotonic() + (inf if timeout is None else timeout)

    def ask(seconds: float) -> ClusterInfo:
        left = max(end - time.monotonic(), 0.0)
        body = Disbanding(force=force, timeout=min(seconds, left))
        return transport.call("POST", "/cluster/stop", ClusterInfo, body)

    if (info := ask(_QUIET_SECONDS)).state != "stopped":
        workers = (x for x in Client().workers.list().present if x.state != "ready")
        names = [f"{x.name} ({plural(x.running, 'task')} running or paused)" for x in workers]
        hint = "" if force else " --force would not wait."
        say(f"Waiting for {listed(names, _MAX_NAMED)}.{hint}")
    while info.state != "stopped":
        if time.monotonic() >= end:
            raise WaitTimeoutError(
                "Some workers have not left yet. The cluster stops once they have."
            )
        info = ask(LONG_POLL_SECONDS)
    if as_json:
        print_json(info)
    else:
        say("The cluster is stopped.")


def cluster_lines(info: ClusterInfo) -> Iterator[str]:
    if info.state != "stopped":
        yield f"Cluster {info.state}: workers join at {info.address}, and the API is at {info.url}"
    if info.problem:
        yield f"Problem: {info.problem}"
