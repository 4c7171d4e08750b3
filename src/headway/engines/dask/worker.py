"""A joined worker: `python -m headway.engines.dask.worker TICKET OPTIONS [HOST [NUMBER]]`.

A worker that is restarted runs this command again, in what may be a later release. So the arguments
must stay as they are.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf

import msgspec

from headway.engines.dask import addresses, versions
from headway.engines.dask.channel import DaskChannel
from headway.files import folders
from headway.files.locations import make_workdir
from headway.model.access import JoinTicket, read_ticket
from headway.model.errors import BadInputError, HeadwayError, RefusedError
from headway.model.home import try_lock
from headway.model.options import WorkerOptions
from headway.worker.config import WorkerSpec, scratch_folder, short_hostname
from headway.worker.devices.allocation import granted
from headway.worker.devices.detect import detect_resources
from headway.worker.lifecycle import NAME_TAKEN, RESTART, TRY_AGAIN, Seat, run_worker

_COMMAND = (sys.executable, "-P", "-m", "headway.engines.dask.worker")
_CHECK_SECONDS = 5.0
_RETRY_SECONDS = 2.0
_ADDRESS = r"tls://(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]{1,5}"

logger = logging.getLogger(__name__)


def main(path: str, encoded_options: str, host: str = "", number: str = "1") -> int:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%F %T")
    logging.getLogger("headway").setLevel(logging.INFO)
    try:
        options = msgspec.json.decode(encoded_options, type=WorkerOptions)
        ticket = _load_ticket(path, options)
        options = granted(options)
        ip = addresses.resolve(host) if host else None
        path = os.path.abspath(path)
        restart = partial(_restart, ticket, path, options, encoded_options, host)
        return join(ticket, options, ip, path, int(number), restart)
    except HeadwayError as error:
        label = "Refused" if isinstance(error, RefusedError) else "Error"
        print(f"{label}: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _load_ticket(path: str, options: WorkerOptions) -> JoinTicket:
    ticket = read_ticket(path)
    if not (re.fullmatch(_ADDRESS, ticket.address) and ticket.cluster.isalnum()):
        raise BadInputError(f"The ticket {path} is damaged. Copy it again.")
    # A batch system may give a pilot's files any mode, in a folder that is private.
    if not options.pilot and os.path.isfile(path) and os.stat(path).st_mode & 0o066:
        raise RefusedError(f"Others can read or change {path}, and so join. Use chmod 600.")
    return ticket


def join(
    ticket: JoinTicket,
    options: WorkerOptions,
    ip: str | None,
    path: str = "",
    first_number: int = 1,
    restart: Callable[[int], None] = lambda number: None,
) -> int:
    """Run a worker until it ends, and return its exit code. `path` is the ticket's file.

    A worker that was given no name takes its host's, with a number if that is taken.
    """
    versions.own()
    offer, gpu_errors = detect_resources(options)
    parent = scratch_folder(options)
    os.chdir(os.sep)
    for number in count(first_number):
        suffix = f"-{number}" if number > 1 else ""
        name = options.name or short_hostname() + suffix
        workdir = make_workdir(parent, ticket.cluster, name)
        lock_path = os.path.join(workdir, "worker.lock")
        lock = try_lock(lock_path, setting="--workdir")
        if lock is None:
            if options.name:
                break
            continue
        spec = WorkerSpec(ticket.cluster, name, offer, options, gpu_errors)
        seat = Seat(workdir, lock_path, lock)
        connect = partial(_connect, ticket, options, ip, workdir, path)
        while (code := run_worker(spec, seat, connect)) in (TRY_AGAIN, RESTART):
            if code == RESTART:
                restart(number)
            else:
                time.sleep(_RETRY_SECONDS)
        os.close(lock)
        if options.pilot:  # No later worker will use a pilot's workdir.
            folders.remove(os.fsencode(workdir))
        if code != NAME_TAKEN:
            return code
    raise RefusedError(f"A worker named {name} is running here already. Give another --name.")


def _connect(
    ticket: JoinTicket,
    options: WorkerOptions,
    ip: str | None,
    workdir: str,
    path: str,
    resumes: bool,
) -> DaskChannel:
    """A worker that goes on from another never gives up on its server, as that one would not."""
    first_contact_seconds = (options.idle_timeout or 0.0) if options.pilot else 0.0
    return DaskChannel(ticket, ip, workdir, path, inf if resumes else first_contact_seconds)


def _restart(
    ticket: JoinTicket,
    path: str,
    options: WorkerOptions,
    encoded_options: str,
    host: str,
    number: int,
) -> None:
    """Become the worker of the present installation. If that would fail, log why and return."""
    if problem := _problem_with_ticket(ticket, path, options) or _problem_with_installation():
        logger.error("Error: The worker goes on as it was. %s", problem)
        return
    if not os.path.isfile(path):  # It was a pipe, or has been deleted.
        copy = os.memfd_create("ticket", flags=0)
        os.fchmod(copy, 0o600)
        os.write(copy, msgspec.json.encode(ticket))
        path = f"/proc/self/fd/{copy}"
    os.execv(sys.executable, [*_COMMAND, path, encoded_options, host, str(number)])


def _problem_with_ticket(old: JoinTicket, path: str, options: WorkerOptions) -> str | None:
    try:
        if os.path.isfile(path) and _load_ticket(path, options).cluster != old.cluster:
            return f"The ticket {path} is now for another cluster."
    except HeadwayError as error:
        return str(error)
    return None


def _problem_with_installation() -> str | None:
    """A slow file system counts as none, since tasks are waiting for a worker."""
    check = "from headway.engines.dask import worker; worker.versions.own()"
    try:
        subprocess.run(
            [sys.executable, "-P", "-c", check],
            capture_output=True,
            text=True,
            check=True,
            timeout=_CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        pass
    except subprocess.CalledProcessError as error:
        cause = str(error.stderr).strip().rpartition("\n")[2] or str(error)
        return f"What is installed now fails: {cause}"
    except OSError as error:
        return f"What is installed now fails: {error}"
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
