"""The life of a worker's process, whatever engine it uses."""

import logging
import os
import resource
import time
import uuid
from collections.abc import Callable
from math import inf

from msgspec import Struct

from headway.model.errors import HeadwayError, RefusedError
from headway.model.messages import Profile
from headway.model.options import WorkerOptions
from headway.model.resources import Offer
from headway.worker import proof, trees
from headway.worker.guard import run_guarded
from headway.worker.premises import Premises
from headway.worker.runner import Channel, Runner

NAME_TAKEN = 75
"""What a worker exits with, and says nothing, if it may try again under another name."""

_FILES_PER_TASK = 6
_SPARE_FILES = 256

logger = logging.getLogger(__name__)


class Brief(Struct, frozen=True):
    """What a worker is to be."""

    cluster: str
    name: str
    offer: Offer
    options: WorkerOptions


def own_name() -> str:
    return os.uname().nodename.partition(".")[0]


def live(brief: Brief, premises: Premises, lock: int, connect: Callable[[], Channel]) -> int:
    """Run a worker until it ends, and return its exit code.

    `lock` is held on a file that is this worker's and its successors'. The guard shares it, so no
    successor starts until the last task has been killed.
    """
    options = brief.options
    until = inf if options.lifetime is None else time.monotonic() + options.lifetime
    if forerunner := os.pread(lock, 64, 0).decode(errors="replace"):
        trees.kill_marked(forerunner)
    premises.tidy()
    identity = uuid.uuid4().hex
    os.pwrite(lock, identity.encode(), 0)
    _allow_open_files(brief.offer.cpus * _FILES_PER_TASK + _SPARE_FILES)

    def work(lifeline: int) -> int:
        profile = Profile(
            *(identity, brief.name, os.uname().nodename, os.getpid(), brief.offer),
            joined=premises.ships,
            labels=options.labels,
            rack=options.rack,
            priority=options.priority or 0,
            idle_timeout=options.idle_timeout,
            no_shared_fs=options.no_shared_fs,
            boot=proof.boot_id(),
            succeeds=forerunner,
        )
        try:
            order = Runner(profile, premises, connect(), lifeline, brief.cluster, until).run()
            if order and order.name_taken and options.name is None:
                return NAME_TAKEN
            if order and order.refused:
                raise RefusedError(order.reason)
        except HeadwayError as error:
            logger.error("%s: %s", "Refused" if isinstance(error, RefusedError) else "Error", error)
            return error.exit_code
        logger.info("Left. %s", order.reason if order else "")
        return 0

    code = run_guarded(work)
    premises.tidy()
    return code


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:  # Tasks inherit the limit, so it is raised no further than it must be.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))
