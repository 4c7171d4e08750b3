"""Telling from a GPU's reading what one attempt uses of it."""

from collections.abc import Container
from typing import NamedTuple

from headway.model.measurements import sum_if_known
from headway.worker.devices.readings import GpuReading, Origin, is_pid


class GpuUse(NamedTuple):
    busy: float | None = None
    memory: int | None = None
    proven_memory: int = 0
    """The memory that is certainly its own, since the driver names its processes with it."""


def attribute(reading: GpuReading, pids: Container[int], is_alone: bool) -> GpuUse:
    """What cannot be told apart counts as an attempt's only if no other has a part of the GPU."""
    trusts_ids = _ids_are_of_this_namespace(reading)
    placed = [x for x in reading.processes if trusts_ids and x.origin is Origin.HOST]
    unplaced = [x for x in reading.processes if x not in placed]
    own = [*{x.pid: x for x in placed if x.pid in pids}.values()]  # Each once, whatever is listed.
    proven = sum(x.memory or 0 for x in own)
    hides_processes = bool(reading.busy) and not reading.processes
    if not (own or unplaced or hides_processes):
        return GpuUse(None if reading.busy is None else 0.0, None if reading.memory is None else 0)
    if is_alone:
        memory = None if hides_processes else sum_if_known(x.memory for x in own + unplaced)
        return GpuUse(reading.busy, reading.memory if memory is None else memory, proven)
    if not own:
        return GpuUse(0.0 if reading.busy == 0 else None)
    busy = 0.0 if reading.busy == 0 else sum_if_known(x.busy for x in own)
    return GpuUse(busy and min(busy, 1.0), sum_if_known(x.memory for x in own), proven)


def _ids_are_of_this_namespace(reading: GpuReading) -> bool:
    """In a container the driver may give the host's ids, of which a few match by chance."""
    numbered = [x for x in reading.processes if is_pid(x.pid)]
    return 2 * sum(x.origin is Origin.UNSEEN for x in numbered) < len(numbered)
