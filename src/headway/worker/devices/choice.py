"""Which GPUs a worker offers, given its options and what the driver says.

CUDA and NVML number the same GPUs alike only while all of them work. So if a GPU that cannot be
used comes before one that can, the worker knows its GPUs by their UUIDs.
"""

import os
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from headway.model.environment import visible_to_rocm
from headway.model.errors import BadInputError
from headway.model.gpus import GpuSpec
from headway.model.options import WorkerOptions
from headway.model.resources import Offer
from headway.model.units import plural
from headway.worker.devices.monitor import NO_LIBRARY
from headway.worker.devices.survey import Device, Survey

T = TypeVar("T")

# HTCondor hides every GPU from a job by naming this one.
_NO_GPU = "10000"


class Candidate(NamedTuple):
    """A GPU that the options allow, whether or not it can be used."""

    id: str
    device: Device | None
    """None if it is taken on trust."""
    spec: GpuSpec

    @property
    def problem(self) -> str | None:
        return self.device.problem if self.device else None


def resolved(options: WorkerOptions) -> WorkerOptions:
    """The options with the variables that limit GPUs, for a worker that was started without any."""
    if options.visible_gpus is None and options.visible_amd_gpus is None:
        return replace(
            options,
            visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
            visible_amd_gpus=visible_to_rocm(os.environ),
        )
    return options


def most_gpus(options: WorkerOptions) -> float:
    """How many GPUs the options would allow on a machine with any number."""
    stated = inf if options.gpus is None else options.gpus
    if options.visible_gpus is None:
        return stated
    return min(stated, len(_visible(options.visible_gpus, Survey())))


def candidates(options: WorkerOptions, survey: Survey) -> list[Candidate]:
    if options.visible_gpus is None:
        count = len(survey.gpus) if options.gpus is None else options.gpus
        found = [(id, survey.find(id)) for id in map(str, range(count))]
    else:
        found = _visible(options.visible_gpus, survey)[: options.gpus]
    return [
        Candidate(id, device, _spec(options, position, device))
        for position, (id, device) in enumerate(found)
    ]


def choose_gpus(options: WorkerOptions, survey: Survey) -> dict[str, GpuSpec]:
    """The GPUs to offer, by id."""
    usable = [each for each in candidates(options, survey) if not each.problem]
    if all(_has_sure_id(each, survey) for each in usable):
        return {each.id: each.spec for each in usable}
    return {_uuid_of(each): each.spec for each in usable}


def enlarge(offer: Offer, options: WorkerOptions, survey: Survey) -> Offer:
    """The offer with the GPUs that have come back, and with what is newly known of the others.

    No id changes and nothing is taken away, since tasks and bookings may hold any of it.
    """
    gpus = {id: _completed(offer.spec_of(id), survey.find(id)) for id in offer.gpus}
    if not gpus:
        return with_gpus(offer, choose_gpus(options, survey))
    offered = [survey.find(id) for id in gpus]
    has_indexes = any(id.isdigit() for id in gpus)
    allowed = candidates(options, survey)
    for each in allowed:
        is_new = each.device is not None and each.device not in offered and not each.problem
        if not is_new or len(gpus) >= len(allowed):
            continue
        if not has_indexes:
            gpus[_uuid_of(each)] = each.spec
        elif _has_sure_id(each, survey):
            gpus[each.id] = each.spec
    return with_gpus(offer, gpus)


def why_missing(offer: Offer, options: WorkerOptions, survey: Survey) -> tuple[str, ...]:
    """The faults for which an offer has fewer GPUs than the options allow."""
    if len(offer.gpus) >= most_gpus(options) or survey.error == NO_LIBRARY:
        return ()
    if survey.error:
        return (f"GPUs cannot be found: {survey.error}",)
    offered = [survey.find(id) for id in offer.gpus]
    return tuple(
        f"GPU {gpu.key} is not offered: {gpu.problem}"
        for gpu in survey.gpus
        if gpu.problem and gpu not in offered
    )


def with_gpus(offer: Offer, gpus: Mapping[str, GpuSpec]) -> Offer:
    known = {id: spec for id, spec in gpus.items() if spec != GpuSpec()}
    return replace(offer, gpus=tuple(gpus), gpu_specs=known)


def check_options(options: WorkerOptions, survey: Survey, variable: str) -> None:
    """Refuse options that name more GPUs than there are, unless a fault may be the cause.

    `variable` is the one from which `visible_gpus` was read.
    """
    is_driver_faulty = survey.error not in (None, NO_LIBRARY)
    is_count_sure = not is_driver_faulty and all(gpu.uuid for gpu in survey.gpus)
    count = len(candidates(options, survey)) if is_count_sure else most_gpus(options)
    if options.gpus is not None and options.gpus > count:
        raise BadInputError(
            f"--gpus {options.gpus} is more than the {plural(int(count), 'GPU')} that "
            f"{variable}={options.visible_gpus} allows. Unset it, or ask for fewer."
        )
    if not is_count_sure:
        return
    for name, values in (("--gpu-model", options.gpu_model), ("--gpu-memory", options.gpu_memory)):
        if values and not count:
            raise BadInputError(f"{name} describes GPUs, and there are none. Add --gpus N.")
        if len(values) not in (0, 1, count):
            raise BadInputError(
                f"{name} has {len(values)} values for {plural(int(count), 'GPU')}. "
                "Give one for all, or one for each."
            )


def _visible(visible: str, survey: Survey) -> list[tuple[str, Device | None]]:
    """The GPUs that CUDA would find. It does not count those that it may not use."""
    counted = [gpu for gpu in survey.gpus if not gpu.is_forbidden]
    nameless = next((gpu for gpu in survey.gpus if not gpu.uuid), None)
    found: dict[str, Device | None] = {}
    for id in map(str.strip, visible.split(",")):
        if id.isascii() and id.isdigit():
            device = counted[int(id)] if int(id) < len(counted) else None
            is_valid = id != _NO_GPU and bool(device or survey.error)
        elif id.startswith("GPU-"):
            device = survey.find(id) or nameless
            is_valid = bool(device or survey.error)
        else:
            device = survey.find(id)
            is_valid = id.startswith("MIG-")
        if id in found or not is_valid:
            break  # CUDA, too, ignores everything from the first bad entry on.
        found[id] = device
    return list(found.items())


def _has_sure_id(candidate: Candidate, survey: Survey) -> bool:
    """Whether CUDA and NVML take its id for the same GPU, now and once every fault is mended."""
    if not (candidate.device and candidate.id.isdigit()):
        return True
    earlier = survey.gpus[: int(candidate.device.key)]
    return not any(gpu.problem for gpu in earlier)


def _uuid_of(candidate: Candidate) -> str:
    return candidate.device.uuid if candidate.device and candidate.id.isdigit() else candidate.id


def _spec(options: WorkerOptions, position: int, device: Device | None) -> GpuSpec:
    detected = device.spec if device else GpuSpec()
    return GpuSpec(
        model=_stated(options.gpu_model, position) or detected.model,
        memory=_stated(options.gpu_memory, position) or detected.memory,
    )


def _completed(spec: GpuSpec, device: Device | None) -> GpuSpec:
    if device is None:
        return spec
    return GpuSpec(spec.model or device.spec.model, spec.memory or device.spec.memory)


def _stated(values: Sequence[T], position: int) -> T | None:
    if len(values) == 1:
        return values[0]
    return values[position] if position < len(values) else None
