"""How much a GPU is in use, and by which processes. What the driver does not tell is None."""

from enum import Enum

from msgspec import Struct

_MAX_PID = 1 << 22


def is_pid(number: int) -> bool:
    """Some drivers give 0 or 2**32 - 1 in place of a process id."""
    return 0 < number <= _MAX_PID


class Origin(Enum):
    """What a process's id says about whose it is."""

    HOST = "host"
    """It is a task's if it descends from one."""
    CONTAINER = "container"
    """It descends from no task, and is taken for the container of a task that has this GPU."""
    UNSEEN = "unseen"
    """The id names no process here: it is of another pid namespace, or it is no id at all."""


class GpuProcess(Struct, frozen=True, array_like=True):
    pid: int
    memory: int | None = None
    busy: float | None = None
    """The share of the time for which it has lately kept the GPU busy, from 0 to 1."""
    origin: Origin = Origin.HOST


class GpuReading(Struct, frozen=True, array_like=True):
    busy: float | None = None
    """The share of the time for which anything has lately run on it, from 0 to 1."""
    memory: int | None = None
    """All that is in use, with what the driver keeps for itself."""
    processes: tuple[GpuProcess, ...] = ()
