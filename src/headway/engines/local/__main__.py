"""The local worker's process: `python -m headway.engines.local FOLDER WORKDIR SPEC`."""

import logging
import sys

import msgspec

from headway.engines.local.channel import LocalChannel
from headway.model.home import Home, try_lock
from headway.worker.config import WorkerSpec
from headway.worker.lifecycle import Seat, run_worker


def main(folder: str, workdir: str, encoded_spec: str) -> int:
    logging.basicConfig(format="%(asctime)s worker: %(message)s")
    home = Home(folder)
    spec = msgspec.json.decode(encoded_spec, type=WorkerSpec)
    if (lock := try_lock(home.worker_lock)) is None:
        return 0
    # If it exits to be restarted, the server sees to that.
    seat = Seat(workdir, home.worker_lock, lock, home.path)
    return run_worker(spec, seat, lambda _resumes: LocalChannel(home, lock))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
