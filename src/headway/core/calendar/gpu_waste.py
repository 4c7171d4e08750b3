"""What placing a task on a worker would waste of that worker's GPUs.

GPUs go to waste in two ways. Parts leave *gaps* that later parts may not fit. And a GPU is
*stranded* once its worker's CPUs or memory have run out, which a task without GPUs can cause too.
"""

from typing import NamedTuple

from headway.core.calendar.availability import Vector
from headway.core.calendar.layout import cpus_in, memory_in
from headway.core.calendar.timelines import WorkerTimeline
from headway.model.gpus import WHOLE_DEVICE
from headway.model.resources import Needs


class GpuWaste(NamedTuple):
    """A sort key, in thousandths of a GPU: the least goes first."""

    splits_a_gpu: bool = False
    gap: int = 0
    """What would be left of the GPU that the task takes a part of."""
    stranded: int = 0
    """How much more would be stranded than is now. It is negative where the task rescues some."""


NO_WASTE = GpuWaste()


def gpu_waste(timeline: WorkerTimeline, free: Vector, needs: Needs) -> GpuWaste:
    """For one task, which must fit in what is free."""
    layout = timeline.layout
    if not layout.offer.gpus:
        return NO_WASTE
    needs = layout.sized(needs)
    gpus = layout.pick_gpus(free, needs)
    left = free - layout.vector(needs, 1, gpus)
    stranded = _stranded(timeline, left) - _stranded(timeline, free)
    if not needs.each_gpu.is_part:
        return GpuWaste(stranded=stranded)
    splits_a_gpu = layout.share_in(free, gpus[0].device) == WHOLE_DEVICE
    return GpuWaste(splits_a_gpu, layout.share_in(left, gpus[0].device), stranded)


def _stranded(timeline: WorkerTimeline, free: Vector) -> int:
    """The free GPUs beyond those that still have their even share of the CPUs and the memory."""
    capacity, total = timeline.capacity, timeline.layout.total_share_in
    all_gpus = total(capacity)
    served = all_gpus * cpus_in(free) // cpus_in(capacity)
    if memory_in(capacity):
        served = min(served, all_gpus * memory_in(free) // memory_in(capacity))
    return max(total(free) - served, 0)
