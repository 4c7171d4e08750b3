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
from headway.worker import open_files
from headway.worker.config import WorkerConfig, WorkerSpec, scratch_folder
from headway.worker.loop import Channel, EventLoop
from headway.worker.processes import trees
from headway.worker.processes.guard import run_guarded
from headway.worker.workdir import WorkerFolders

NAME_TAKEN = 75
"""The exit code of a worker that is to start again under another name."""
TRY_AGAIN = 76
"""The exit code of a worker that is to start again under the same name."""


logger = logging.getLogger(__name__)


def run_worker(
    spec: WorkerSpec, worker_folders: WorkerFolders, lock: int, connect: Callable[[], Channel]
) -> int:
    """Run a worker until it ends, and return its exit code.

    `lock` is held on a file that this worker shares with its successors, and that has the identity
    of the latest. The guard holds it too, so no successor starts until the last task is killed.
    """
    options = spec.options
    until = inf if options.lifetime is None else time.monotonic() + options.lifetime
    predecessor = os.pread(lock, 64, 0).decode(errors="replace")
    if predecessor:
        trees.kill_marked(predecessor)
    worker_folders.clean()
    identity = uuid.uuid4().hex
    os.pwrite(lock, identity.encode(), 0)
    open_files.raise_limit(spec.offer.cpus)
    if open_files.max_attempts() < spec.offer.cpus:
        logger.warning(
            "Warning: The limit of open files allows only %d tasks at once, and others will wait. "
            "Raise `ulimit -Hn` to %d.",
            open_files.max_attempts(),
            open_files.wanted_limit(spec.offer.cpus),
        )

    def work(guard_pipe: int) -> int:
        config = WorkerConfig(
            profile=_profile(spec, identity, predecessor, joined=worker_folders.ships_output),
            scratch=scratch_folder(options),
            cluster=spec.cluster,
            ships_output=worker_folders.ships_output,
            cache_size=options.cache_size,
        )
        try:
            order = EventLoop(config, worker_folders, connect(), guard_pipe, until).run()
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
    worker_folders.clean()
    return code


def _profile(spec: WorkerSpec, identity: str, predecessor: str, joined: bool) -> Profile:
    """Call it in the worker's own process, whose id it records."""
    options = spec.options
    profile = Profile(
        identity=identity,
        name=spec.name,
        host=os.uname().nodename,
        pid=os.getpid(),
        offer=spec.offer,
        joined=joined,
        labels=options.labels,
        rack=options.rack,
        priority=options.priority or 0,
        idle_timeout=options.idle_timeout,
        no_shared_fs=options.no_shared_fs,
        run_as_user=options.run_as_user,
        boot=probes.boot_id(),
        succeeds=predecessor,
        roots=options.roots,
    )
    if pilot := options.pilot:
        lent = {name: os.environ[name] for name in LENT_VARIABLES.values() if name in os.environ}
        profile = replace(profile, pilot=pilot.id, owner=pilot.user, lent=lent)
    return profile
