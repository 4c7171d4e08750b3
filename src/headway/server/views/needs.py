"""What a job's tasks need, in brief, however many task groups it has."""

from msgspec.structs import replace

from headway.model.jobs import JobSpec
from headway.model.resources import Needs


def most_needs(spec: JobSpec) -> Needs:
    """The most that any of its tasks asks for, of each kind."""
    if len(spec.groups) == 1:
        return spec.groups[0].needs
    every = [group.needs for group in spec.groups]
    most_gpus = max(every, key=lambda x: (x.gpu_amount, x.gpus, x.each_gpu.memory))
    cpus, memory = max(x.cpus for x in every), max(x.memory for x in every)
    return replace(most_gpus, cpus=cpus, memory=memory)


def varying_needs(spec: JobSpec) -> dict[str, tuple[float, float]]:
    """The least and the most of each need in which its tasks differ."""
    groups = spec.groups
    values: dict[str, list[float]] = {
        "cpus": [x.needs.cpus for x in groups],
        "memory": [x.needs.memory for x in groups],
        "gpus": [x.needs.gpu_amount for x in groups],
        "gpu_memory": [x.needs.each_gpu.memory for x in groups],
        "time": [x.time or 0 for x in groups],
    }
    return {name: (min(x), max(x)) for name, x in values.items() if min(x) < max(x)}
