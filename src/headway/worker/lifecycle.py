"""The life of a worker's process, whatever engine it uses."""

import logging
import os
import time
import uuid
from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from headway.files import probes
from headway.model.errors import HeadwayError, RefusedError
from headway.model.messages import Profile
from headway.model.sites import LENT_VARIABLES
from headway.worker.config import WorkerConfig, WorkerSpec, scratch_folder
from headway.worker.loop import Channel, Runner
from headway.worker.processes import trees
from headway.worker.processes.guard import run_guarded
from headway.worker.processes.manager import allow_open_files
from headway.worker.workdir import WorkerFolders

NAME_TAKEN, TRY_AGAIN = 75, 76
"""What a worker exits with if it is to start again: under another name, or under the same."""


logger = logging.getLogger(__name__)


def live(
    spec: WorkerSpec, worker_folders: WorkerFolders, lock: int, connect: Callable[[], Channel]
) -> int:
    """Run a worker until it ends, and return its exit code.

    `lock` is held on a file that is this worker's and its successors'. The guard shares it, so no
    successor starts until the last task has been killed.
    """
    options = spec.options
    until = inf if options.lifetime is None else time.monotonic() + options.lifetime
    if forerunner := os.pread(lock, 64, 0).decode(errors="replace"):
        trees.kill_marked(forerunner)
    worker_folders.tidy()
    identity = uuid.uuid4().hex
    os.pwrite(lock, identity.encode(), 0)
    allow_open_files(spec.offer.cpus)

    def work(lifeline: int) -> int:
        profile = Profile(
            *(identity, spec.name, os.uname().nodename, os.getpid(), spec.offer),
            joined=worker_folders.ships,
            labels=options.labels,
            rack=options.rack,
            priority=options.priority or 0,
            idle_timeout=options.idle_timeout,
            no_shared_fs=options.no_shared_fs,
            run_as_user=options.run_as_user,
            boot=probes.boot_id(),
            succeeds=forerunner,
            roots=options.roots,
        )
        if pilot := options.pilot:
            lent = {x: os.environ[x] for x in LENT_VARIABLES.values() if x in os.environ}
            profile = replace(profile, pilot=pilot.id, owner=pilot.user, lent=lent)
        where = (scratch_folder(options), spec.cluster, worker_folders.ships)
        config = WorkerConfig(profile, *where, options.cache_size)
        try:
            order = Runner(config, worker_folders, connect(), lifeline, until).run()
            if order.try_again:
                logger.info("%s", order.reason)
                return TRY_AGAIN
            if order.name_taken and options.name is None:
                return NAME_TAKEN
            if order.refused:
                raise RefusedError(order.reason)
        except HeadwayError as error:
            logger.error("%s: %s", "Refused" if isinstance(error, RefusedError) else "Error", error)
            return error.exit_code
        logger.info("Left. %s", order.reason)
        return 0

    code = run_guarded(work)
    worker_folders.tidy()
    return code
