"""The local worker's process: `python -m headway.engines.local FOLDER WORKDIR SPEC`."""

import logging
import sys

import msgspec

from headway.engines.local.channel import LocalChannel
from headway.model.home import Home, try_lock
from headway.worker.config import WorkerSpec
from headway.worker.lifecycle import run_worker
from headway.worker.workdir import WorkerFolders


def main(folder: str, workdir: str, encoded_spec: str) -> int:
    logging.basicConfig(format="%(asctime)s worker: %(message)s")
    home = Home(folder)
    spec = msgspec.json.decode(encoded_spec, type=WorkerSpec)
    if (lock := try_lock(home.worker_lock)) is None:
        return 0
    return run_worker(spec, WorkerFolders(workdir, home), lock, lambda: LocalChannel(home, lock))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
