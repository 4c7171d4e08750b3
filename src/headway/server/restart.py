"""Restarting in place: the process becomes a server of whichever release is installed now.

To workers and clients this is a crash and a prompt start, which they are made to outlast. The
process id and the folder's lock are kept, so systemd sees no exit, and no client starts a server.

One release runs the next with these command lines, so later releases must accept them:

    python -P -m headway.server FOLDER check STATE_FORMAT
    python -P -m headway.server FOLDER restarted LOCK_DESCRIPTOR
"""

import asyncio
import importlib
import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import NoReturn

import psutil

from headway.core.events import RestartWorker
from headway.engines.dask import versions
from headway.model.errors import HeadwayError, RefusedError
from headway.model.home import READY, Home
from headway.model.options import ClusterOptions, ServerOptions
from headway.model.units import format_duration
from headway.server.config import load_policies, read_config
from headway.server.driver import Driver
from headway.store.migrations import MIGRATIONS
from headway.worker.devices.detect import detect_resources

CHECK_SECONDS = 60.0
WORKER_LEAVE_SECONDS = 2.0
ANSWER_SECONDS = 0.1
"""For the answers to requests that are already stored to reach their callers."""

_PROGRAMS = ("headway.server.api.app", "headway.server.api.http", "headway.engines.local.__main__")
_CLUSTER_PROGRAMS = ("headway.engines.dask.scheduler",)

logger = logging.getLogger(__name__)


# In the server that is about to go


async def check_successor(home: Home) -> None:
    """Raise unless a server of what is installed now would start."""
    try:
        result = await asyncio.to_thread(
            subprocess.run,
            _command(home, "check", len(MIGRATIONS)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        cause = f"It had not started after {format_duration(CHECK_SECONDS)}"
    except OSError as error:
        cause = f"Cannot run {sys.executable}: {error.strerror}"
    else:
        if result.returncode == 0 and READY in result.stdout:
            return
        lines = result.stdout.decode(errors="replace").strip().splitlines()
        cause = lines[-1].removeprefix("Error: ") if lines else "It exited without a word"
    raise RefusedError(
        f"A new server would not start, so this one carries on. {cause.rstrip('.')}. "
        "Fix that, and restart again."
    )


async def restart_local_worker(driver: Driver) -> None:
    """This server gives the order, since the next may speak another protocol."""
    workers = driver.queries.workers.values()
    for name in [each.name for each in workers if each.ready and not each.profile.joined]:
        with suppress(HeadwayError):
            await driver.ask(RestartWorker(name))

    def has_left() -> bool:
        return not any(x.ready and x.restarting for x in driver.queries.workers.values())

    await driver.until(has_left, WORKER_LEAVE_SECONDS)


async def become_successor(home: Home, driver: Driver, lock: int) -> NoReturn:
    """A request that comes from now on is not stored, so its caller can safely repeat it."""
    logger.info("Restarting.")
    driver.halt()
    await asyncio.sleep(ANSWER_SECONDS)
    os.set_inheritable(lock, True)
    command = _command(home, "restarted", lock)
    os.execv(command[0], command)


def _command(home: Home, mode: str, number: int) -> list[str]:
    return [sys.executable, "-P", "-m", "headway.server", home.path, mode, str(number)]


# In its successor


def rehearse_start(home: Home, state_format: int) -> None:
    """Do as much of a start as can be done beside a running server. Raises what a start would."""
    if state_format > len(MIGRATIONS):
        raise RefusedError(
            f"The state file has format {state_format}, and the Headway that is installed now "
            f"reads up to {len(MIGRATIONS)}."
        )
    load_policies(home, read_config(home))
    detect_resources((home.read(home.options, ServerOptions) or ServerOptions()).worker)
    cluster = home.read(home.cluster, ClusterOptions)
    has_cluster = cluster is not None and cluster.running
    if has_cluster:
        versions.own()
    for module in (*_PROGRAMS, *(_CLUSTER_PROGRAMS if has_cluster else ())):
        importlib.import_module(module)


def reap_inherited_children() -> None:
    """The earlier server's children are this one's, and nothing else here would wait for them."""
    for child in psutil.Process().children():
        threading.Thread(target=os.waitpid, args=(child.pid, 0), daemon=True).start()
