"""`cluster start`, `cluster ticket` and `cluster stop`."""

import os
import time
from collections.abc import Iterator
from math import inf

import click
import msgspec

from headway.cli import parameters as p
from headway.cli.output import print_json, print_lines, say
from headway.client.client import Client
from headway.client.transport import Transport
from headway.client.waiting import LONG_POLL_SECONDS
from headway.model.access import JoinTicket, read_ticket
from headway.model.errors import BadInputError, WaitTimeoutError
from headway.model.home import Home, write_private
from headway.model.requests import ClusterRequest, Disbanding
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
def ticket(file: str) -> None:
    """Write a private file with which a worker joins; - is standard output.

    Keep it as you would your password: whoever has it can run commands as you.

    \b
    Example:
      headway cluster ticket ticket.json && scp -p ticket.json gpu2:
    """
    made = Transport(Home()).call("POST", "/cluster/ticket", JoinTicket)
    text = msgspec.json.format(msgspec.json.encode(made)).decode()
    if file == "-":
        print_lines([text])
        return
    _check_replaceable(file)
    try:
        write_private(os.path.realpath(file), f"{text}\n".encode())
    except OSError as error:
        raise BadInputError(f"Cannot write {file}: {error.strerror}.") from None
    say(f"Wrote {file}. Whoever can read it can run commands as you.")


def _check_replaceable(file: str) -> None:
    """Refuse to overwrite anything but an empty file or an earlier ticket."""
    if not os.path.exists(file):
        return
    if not (os.path.isfile(file) and (os.path.getsize(file) == 0 or _is_ticket(file))):
        raise BadInputError(f"{file} exists, and is not a ticket. Name another file.")


def _is_ticket(file: str) -> bool:
    try:
        read_ticket(file)
    except BadInputError:
        return False
    return True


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
