"""What a job's tasks need, in brief, however many task groups it has."""

from collections.abc import Sequence

from msgspec.structs import replace

from headway.model.jobs import JobSpec
from headway.model.resources import Needs


def most_needs(spec: JobSpec) -> Needs:
    """The most that any task asks for, of each kind. Its memory is 0 if any has no limit."""
    if len(spec.groups) == 1:
        return spec.groups[0].needs
    every = [group.needs for group in spec.groups]
    most_gpus = max(every, key=lambda x: (x.gpu_amount, x.gpus, x.each_gpu.memory))
    _, memory = _range_of_limits([x.memory for x in every])
    return replace(most_gpus, cpus=max(x.cpus for x in every), memory=int(memory or 0))


def varying_needs(spec: JobSpec) -> dict[str, tuple[float, float | None]]:
    """The least and the most of each need in which its tasks differ. None is no limit."""
    every = [group.needs for group in spec.groups]
    ranges = {
        "cpus": _range([x.cpus for x in every]),
        "memory": _range_of_limits([x.memory for x in every]),
        "gpus": _range([x.gpu_amount for x in every]),
        "gpu_memory": _range([x.each_gpu.memory for x in every if x.each_gpu.memory]),
        "time": _range_of_limits([group.time or 0 for group in spec.groups]),
    }
    return {name: (least, most) for name, (least, most) in ranges.items() if least != most}


def _range(amounts: Sequence[float]) -> tuple[float, float]:
    return min(amounts, default=0), max(amounts, default=0)


def _range_of_limits(limits: Sequence[float]) -> tuple[float, float | None]:
    """A limit of 0 is none, which is more than any other."""
    least, most = _range([limit for limit in limits if limit])
    return least, None if most and not all(limits) else most
