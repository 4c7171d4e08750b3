"""The local worker's process. The server gives it the state folder, a name and an offer."""

import logging
import os
import resource
import sys
import uuid

import msgspec

from headway.engines.local.channel import LocalChannel
from headway.model.home import Home, try_lock
from headway.model.messages import Profile
from headway.model.resources import Offer
from headway.worker import trees
from headway.worker.guard import run_guarded
from headway.worker.runner import Runner

_FILES_PER_TASK = 4
_SPARE_FILES = 256


def main(folder: str, name: str, encoded_offer: str) -> None:
    logging.basicConfig(format="%(asctime)s worker: %(message)s")
    home, offer = Home(folder), msgspec.json.decode(encoded_offer, type=Offer)
    # The guard shares this lock, so no successor starts until the last task has been killed.
    lock = try_lock(home.worker_lock)
    if lock is None:
        return
    if forerunner := os.pread(lock, 64, 0).decode(errors="replace"):
        trees.kill_marked(forerunner)
    identity = uuid.uuid4().hex
    os.pwrite(lock, identity.encode(), 0)
    _allow_open_files(offer.cpus * _FILES_PER_TASK + _SPARE_FILES)

    def work(lifeline: int) -> None:
        profile = Profile(identity, name, os.uname().nodename, os.getpid(), offer)
        Runner(profile, home, LocalChannel(home, lock), lifeline).run()

    run_guarded(work)


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:  # Tasks inherit the limit, so it is raised no further than it must be.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))


if __name__ == "__main__":
    main(*sys.argv[1:])
