"""Telling strangers on a GPU from Headway's own tasks, and from what keeps no task from it."""

from collections.abc import Container, Iterable, Sequence
from fnmatch import fnmatchcase

from headway.model.messages import GpuHolder
from headway.model.units import listed
from headway.worker.devices.readings import Origin
from headway.worker.devices.survey import Client

SMALL_GRAPHICS_BYTES = 1 << 30
"""A graphics client with less is taken for a part of a desktop, even though it computes too."""

_MAX_NAMED = 2
# NVIDIA's MPS server shows on every GPU that it serves.
_ALWAYS_IGNORED = ("nvidia-cuda-mps*",)


def is_harmless(client: Client, ignored: Iterable[str]) -> bool:
    """`ignored` has patterns for the names of programs, and process ids."""
    if client.draws and (client.memory or 0) < SMALL_GRAPHICS_BYTES:
        return True
    return any(
        pattern == str(client.pid) or (client.program and fnmatchcase(client.program, pattern))
        for pattern in (*_ALWAYS_IGNORED, *ignored)
    )


def origin_of(client: Client, ours: Container[int], strangers: Iterable[Client]) -> Origin:
    """Where a process on a GPU that runs a task is from. `strangers` were on it at the last look.

    A container is started by Docker's daemon, so nothing links it to the task that asked for it.
    But no task starts beside a stranger, so one that has come since is most likely the task's.
    """
    if client.program is None:
        return Origin.UNSEEN
    is_new = all(client.pid != stranger.pid for stranger in strangers)
    if client.in_container and is_new and client.pid not in ours:
        return Origin.CONTAINER
    return Origin.HOST


def describe(strangers: Sequence[Client]) -> GpuHolder:
    names = list(dict.fromkeys(map(_name, sorted(strangers, key=lambda client: client.pid))))
    accounts = {client.account for client in strangers}
    return GpuHolder(listed(names, _MAX_NAMED), tuple(sorted(accounts)))


def _name(client: Client) -> str:
    if client.program is None:
        return f"process {client.pid}"
    return f"process {client.pid} ({client.program}) of {client.account}"
