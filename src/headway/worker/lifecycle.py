"""The life of a worker, whatever engine it uses: its first start, and each start after a crash.

The process that was started stays as a *supervisor*, and forks the worker. Tasks run under
deputies, which outlive both.
"""

import logging
import os
import signal
import time
import uuid
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.files import folders, probes
from headway.model.errors import HeadwayError, RefusedError
from headway.model.messages import Profile
from headway.model.resources import Offer
from headway.model.sites import LENT_VARIABLES
from headway.worker import open_files
from headway.worker.config import WorkerConfig, WorkerSpec, scratch_folder
from headway.worker.deputies import pool
from headway.worker.handover import Handover, HandoverFile
from headway.worker.loop import Channel, EventLoop
from headway.worker.processes import forking, trees
from headway.worker.state.deputies import DeputyRecord
from headway.worker.state.protocol import OLDEST_PROTOCOL, PROTOCOL

NAME_TAKEN = 75
"""The exit code of a worker that is to start again under another name."""
TRY_AGAIN = 76
"""The exit code of a worker that is to start again under the same name."""
RESTART = 77
"""The exit code of a worker that is to start again from what is installed now."""
_FOUND_GPUS = 78
"""The exit code of a worker that is to be forked again, with the offer in its handover."""

MAX_QUICK_CRASHES = 5
QUICK_SECONDS = 10.0
"""A worker that fails by itself so soon after its start, so often in a row, is left dead."""

logger = logging.getLogger(__name__)


class Seat(NamedTuple):
    """What a worker shares with those that come before and after it, one at a time."""

    workdir: str
    lock_path: str
    lock: int
    """Held on a file that has the identity of the latest worker."""
    home: str | None = None
    """The server's state folder, for its local worker."""

    @property
    def handover(self) -> HandoverFile:
        return HandoverFile(os.path.splitext(self.lock_path)[0] + ".handover")


def run_worker(spec: WorkerSpec, seat: Seat, connect: Callable[[bool], Channel]) -> int:
    """Run a worker, and another each time that it crashes. Returns the last one's exit code.

    `connect` is told whether the worker goes on from an earlier one.
    """
    options = spec.options
    until = inf if options.lifetime is None else time.monotonic() + options.lifetime
    release = _release()
    _check_open_files(spec.offer.cpus)
    quick_crashes = 0
    while True:
        started = time.monotonic()
        ending = forking.run_in_child(
            partial(_run, spec, seat, connect, until=until, release=release)
        )
        has_crashed = ending.code < 0 or ending.code == forking.INTERNAL_ERROR
        if ending.was_asked and ending.code in (RESTART, TRY_AGAIN, _FOUND_GPUS):
            return 0
        if ending.code == _FOUND_GPUS:
            if handover := seat.handover.read():
                spec = replace(spec, offer=handover.config.profile.offer, gpu_errors=())
            continue
        if ending.was_asked or not has_crashed:
            return ending.exit_code
        if ending.code == -signal.SIGKILL or time.monotonic() > started + QUICK_SECONDS:
            quick_crashes = 0
        elif (quick_crashes := quick_crashes + 1) == MAX_QUICK_CRASHES:
            logger.error("Error: The worker crashes each time that it starts.")
            return ending.exit_code
        logger.warning("The worker has died, and is started again. Its tasks go on.")


def _run(
    spec: WorkerSpec,
    seat: Seat,
    connect: Callable[[bool], Channel],
    supervisor_pipe: int,
    until: float,
    release: str,
) -> int:
    try:
        handover = _take_over(spec, seat) or _start_afresh(spec, seat, until)
        has_expired = handover.until <= time.monotonic() < until
        is_stand_in = handover.options != spec.options or has_expired
        if is_stand_in:
            logger.warning(
                "The last worker has left tasks or results. This one takes them over, and keeps "
                "that worker's options until it next has nothing to run."
            )
        config = handover.config
        profile = replace(config.profile, pid=os.getpid(), version=release)
        config = replace(config, profile=profile)
        handover = replace(handover, config=config, until=inf if has_expired else handover.until)
        folders.remove(config.cache)
        channel = connect(bool(handover.deputies))
        loop = EventLoop(
            handover, seat.handover, channel, supervisor_pipe, is_stand_in, spec.gpu_errors
        )
        try:
            order = loop.run()
        finally:
            if loop.has_left:
                seat.handover.clear()
                _clean(config)
        if order is None and loop.larger_offer:
            _leave_offer(seat.handover, loop.larger_offer)
            return _FOUND_GPUS
        if order is None:
            return RESTART
        if loop.is_stand_in and not order.refused and (has_expired or not loop.was_dismissed):
            return TRY_AGAIN
        if order.try_again:
            logger.info("%s", order.reason)
            return TRY_AGAIN
        if order.name_taken and spec.options.name is None:
            return NAME_TAKEN
        if order.refused:
            raise RefusedError(order.reason)
    except HeadwayError as error:
        logger.error("%s: %s", "Refused" if isinstance(error, RefusedError) else "Error", error)
        return error.exit_code
    logger.info("Left. %s", order.reason)
    return 0


def _leave_offer(file: HandoverFile, offer: Offer) -> None:
    if handover := file.read():
        config = replace(handover.config, profile=replace(handover.config.profile, offer=offer))
        file.write(replace(handover, config=config))


def _take_over(spec: WorkerSpec, seat: Seat) -> Handover | None:
    """What the last worker has left, if this one is to go on in its place."""
    handover = seat.handover.read()
    if not handover or handover.config.cluster != spec.cluster:
        return None
    living = [x for x in handover.deputies if _is_listening(x)]
    busy = [deputy for deputy in living if deputy.leases]
    if any(not OLDEST_PROTOCOL <= deputy.protocol <= PROTOCOL for deputy in busy):
        raise RefusedError(
            f"Tasks still run here under Headway {handover.config.profile.version}, which this "
            "version cannot take over. Install that again, or wait until they have been ended."
        )
    is_alike = handover.options == spec.options and time.monotonic() < handover.until
    if not (busy or (living and is_alike)):
        return None
    usable = [x for x in handover.deputies if x.leases or x.protocol == PROTOCOL]
    return replace(handover, deputies=usable)


def _is_listening(deputy: DeputyRecord) -> bool:
    if connection := pool.connect(deputy.id, deputy.account):
        connection.close()
    return connection is not None


def _start_afresh(spec: WorkerSpec, seat: Seat, until: float) -> Handover:
    """Take a new identity, once nothing is left of what ran under the last."""
    predecessor = os.pread(seat.lock, 64, 0).decode(errors="replace")
    if predecessor:
        trees.kill_marked(predecessor)
    identity = uuid.uuid4().hex
    os.pwrite(seat.lock, identity.encode(), 0)
    config = WorkerConfig(
        profile=_profile(spec, identity, predecessor, seat),
        cluster=spec.cluster,
        workdir=seat.workdir,
        scratch=scratch_folder(spec.options),
        home=seat.home,
        cache_size=spec.options.cache_size,
    )
    _clean(config)
    return Handover(config, spec.options, until)


@cache
def _release() -> str:
    """The release that this process has loaded, whatever has been installed since."""
    return version("headway")


def _clean(config: WorkerConfig) -> None:
    keyring = config.profile.keyring
    for folder in (config.sandboxes, config.cache, config.scripts, config.staged, keyring):
        folders.remove(os.fsencode(folder))


def _check_open_files(cpus: int) -> None:
    open_files.raise_limit(cpus)
    if open_files.max_attempts() < cpus:
        logger.warning(
            "Warning: The limit of open files allows only %d tasks at once, and others will wait. "
            "Raise `ulimit -Hn` to %d.",
            open_files.max_attempts(),
            open_files.wanted_limit(cpus),
        )


def _profile(spec: WorkerSpec, identity: str, predecessor: str, seat: Seat) -> Profile:
    options = spec.options
    profile = Profile(
        identity=identity,
        name=spec.name,
        host=os.uname().nodename,
        pid=os.getpid(),
        offer=spec.offer,
        joined=seat.home is None,
        labels=options.labels,
        rack=options.rack,
        priority=options.priority or 0,
        idle_timeout=options.idle_timeout,
        no_shared_fs=options.no_shared_fs,
        run_as_user=options.run_as_user,
        keyring=os.path.join(seat.workdir, "accounts"),
        ssh_port=options.ssh_port,
        boot=probes.boot_id(),
        succeeds=predecessor,
        roots=options.roots,
    )
    if pilot := options.pilot:
        lent = {name: os.environ[name] for name in LENT_VARIABLES.values() if name in os.environ}
        profile = replace(profile, pilot=pilot.id, owner=pilot.user, lent=lent)
    return profile
