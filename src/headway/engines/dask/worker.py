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
from headway.worker.lifecycle import NAME_TAKEN, TRY_AGAIN, live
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
        return join(
            ticket, granted(options), host and addresses.resolve(host), os.path.abspath(path)
        )
    except HeadwayError as error:
        print(
            f"{'Refused' if isinstance(error, RefusedError) else 'Error'}: {error}", file=sys.stderr
        )
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def join(ticket: JoinTicket, options: WorkerOptions, ip: str | None, path: str = "") -> int:
    """A worker that was given no name takes its host's, with a number if that is taken."""
    versions.own()
    offer = detect_offer(options)
    parent = scratch_folder(options)
    patience = (options.pilot and options.idle_timeout) or 0.0
    os.chdir(os.sep)
    for number in count(1):
        name = options.name or short_hostname() + f"-{number}" * (number > 1)
        workdir = make_workdir(parent, ticket.cluster, name)
        if (lock := try_lock(os.path.join(workdir, "worker.lock"))) is not None:
            spec = WorkerSpec(ticket.cluster, name, offer, options)
            connect = partial(DaskChannel, ticket, ip, workdir, path, patience)
            while (code := live(spec, WorkerFolders(workdir, None), lock, connect)) == TRY_AGAIN:
                time.sleep(_RETRY_SECONDS)
            os.close(lock)
            if options.pilot:  # It has no successor.
                folders.remove(os.fsencode(workdir))
            if code != NAME_TAKEN:
                return code
        elif options.name:
            break
    raise RefusedError(f"A worker named {name} is running here already. Give another --name.")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
