"""A joined worker's process: `python -m headway.engines.dask.worker TICKET OPTIONS [HOST]`."""

import logging
import os
import re
import signal
import sys
import time
from functools import partial
from itertools import count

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
from headway.worker.devices.detect import detect_offer
from headway.worker.lifecycle import NAME_TAKEN, TRY_AGAIN, run_worker
from headway.worker.workdir import WorkerFolders

_RETRY_SECONDS = 2.0
_ADDRESS = r"tls://(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]{1,5}"

logger = logging.getLogger(__name__)


def main(path: str, encoded_options: str, host: str | None = None) -> int:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%F %T")
    logging.getLogger("headway").setLevel(logging.INFO)
    try:
        ticket = read_ticket(path)
        if not (re.fullmatch(_ADDRESS, ticket.address) and ticket.cluster.isalnum()):
            raise BadInputError(f"The ticket {path} is damaged. Copy it again.")
        options = msgspec.json.decode(encoded_options, type=WorkerOptions)
        if os.path.isfile(path) and os.stat(path).st_mode & 0o066:
            exposed = f"Others can read or change {path}, and so log in. Use chmod 600."
            if options.run_as_user:
                raise RefusedError(exposed)
            logger.warning("Warning: %s", exposed)
        options = granted(options)
        ip = addresses.resolve(host) if host else None
        return join(ticket, options, ip, os.path.abspath(path))
    except HeadwayError as error:
        label = "Refused" if isinstance(error, RefusedError) else "Error"
        print(f"{label}: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def join(ticket: JoinTicket, options: WorkerOptions, ip: str | None, path: str = "") -> int:
    """Run a worker until it ends, and return its exit code. `path` is the ticket's file.

    A worker that was given no name takes its host's, with a number if that is taken.
    """
    versions.own()
    offer = detect_offer(options)
    parent = scratch_folder(options)
    first_contact_seconds = (options.idle_timeout or 0.0) if options.pilot else 0.0
    os.chdir(os.sep)
    for number in count(1):
        suffix = f"-{number}" if number > 1 else ""
        name = options.name or short_hostname() + suffix
        workdir = make_workdir(parent, ticket.cluster, name)
        lock = try_lock(os.path.join(workdir, "worker.lock"), setting="--workdir")
        if lock is None:
            if options.name:
                break
            continue
        spec = WorkerSpec(cluster=ticket.cluster, name=name, offer=offer, options=options)
        connect = partial(DaskChannel, ticket, ip, workdir, path, first_contact_seconds)
        while (code := run_worker(spec, WorkerFolders(workdir, None), lock, connect)) == TRY_AGAIN:
            time.sleep(_RETRY_SECONDS)
        os.close(lock)
        if options.pilot:  # No later worker will use a pilot's workdir.
            folders.remove(os.fsencode(workdir))
        if code != NAME_TAKEN:
            return code
    raise RefusedError(f"A worker named {name} is running here already. Give another --name.")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
