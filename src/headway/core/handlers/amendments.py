"""What `update` and `retry` make of a job's terms.

A limit that all the job's tasks share is replaced. Where they differ in it, the new value is a
floor: one figure for all would take from the large tasks what they need, and end those that run.
"""

from typing import TypeVar

from msgspec.structs import replace

from headway.core.reasons import refusals
from headway.core.reasons.refusals import RefusalError
from headway.model.jobs import Amendment, JobSpec, TaskGroup

_N = TypeVar("_N", int, float)


def amended(spec: JobSpec, amendment: Amendment) -> JobSpec:
    if amendment.time or amendment.memory or amendment.gpu_memory:
        spec = _with_new_limits(spec, amendment)
    return replace(
        spec,
        max_memory=amendment.max_memory or spec.max_memory,
        priority=spec.priority if amendment.priority is None else amendment.priority,
        max_parallel=amendment.max_parallel or spec.max_parallel,
        force=spec.force or amendment.force,
    )


def _with_new_limits(spec: JobSpec, amendment: Amendment) -> JobSpec:
    groups = spec.groups
    memories = _new_limits([x.needs.memory for x in groups], amendment.memory)
    gpu_memories = _new_limits([*map(_gpu_memory, groups)], amendment.gpu_memory)
    times = [group.time for group in groups]
    if amendment.time and any(times):  # A task that had no limit gets this one.
        times = _new_limits([time or 0.0 for time in times], amendment.time)
    new_groups = []
    for group, memory, gpu_memory, time in zip(groups, memories, gpu_memories, times, strict=True):
        needs = group.needs
        if gpu_memory and gpu_memory != needs.each_gpu.memory:
            needs = replace(needs, each_gpu=replace(needs.each_gpu, memory=gpu_memory))
        if memory and memory != needs.memory:
            needs = replace(needs, memory=memory)
        new_groups.append(TaskGroup(needs, time))
    return replace(
        spec,
        groups=tuple(new_groups),
        time=max(filter(None, times), default=amendment.time) if amendment.time else spec.time,
    )


def some_keep_more(spec: JobSpec, amendment: Amendment) -> bool:
    """Whether any task of an amended job has more than the amendment names."""
    return any(
        (amendment.memory and group.needs.memory > amendment.memory)
        or (amendment.gpu_memory and group.needs.each_gpu.memory > amendment.gpu_memory)
        or (amendment.time and (group.time or 0) > amendment.time)
        for group in spec.groups
    )


def check_max_memory(spec: JobSpec) -> None:
    if spec.max_memory is None:
        return
    if spec.no_rerun:
        raise RefusalError(refusals.MaxMemoryWithoutRerun())
    least = min(group.needs.memory for group in spec.groups)
    if not 0 < least <= spec.max_memory:
        raise RefusalError(refusals.NoMemoryToDouble(least, spec.max_memory))


def _gpu_memory(group: TaskGroup) -> int | None:
    return group.needs.each_gpu.memory if group.needs.gpus else None


def _new_limits(limits: list[_N | None], new: _N | None) -> list[_N | None]:
    """One limit of each group, once amended. A group to which it does not apply has None."""
    if new is None:
        return limits
    if len({*limits} - {None}) > 1:
        return [None if old is None else max(old, new) for old in limits]
    return [None if old is None else new for old in limits]
