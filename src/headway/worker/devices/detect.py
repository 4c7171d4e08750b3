"""What this machine has to offer, within the limits that this process is under."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from headway.model.options import WorkerOptions
from headway.model.resources import Offer
from headway.worker.devices import choice
from headway.worker.devices.monitor import NO_LIBRARY, has_library, take_survey
from headway.worker.devices.survey import Driver, Survey

_AMD_DRIVER = "/dev/kfd"


class Detected(NamedTuple):
    offer: Offer
    gpu_errors: tuple[str, ...]
    """Why GPUs that the machine may have are not in the offer."""


def detect_resources(options: WorkerOptions) -> Detected:
    """The resources that were stated, and those that are found for the rest."""
    options = choice.resolved(options)
    variable = "CUDA_VISIBLE_DEVICES"
    is_amd = _has_amd_gpus(options)
    if is_amd and options.visible_amd_gpus is not None:
        variable = "ROCR_VISIBLE_DEVICES"
        options = replace(options, visible_gpus=options.visible_amd_gpus)
    if is_amd or not choice.most_gpus(options):
        survey = Survey(Driver(error=NO_LIBRARY))
    else:
        survey = take_survey((options.visible_gpus or "").split(","))
    choice.check_options(options, survey, variable)
    gpus = choice.choose_gpus(options, survey)
    offer = Offer(
        cpus=options.cpus or detect_cpus(),
        memory=options.memory or detect_memory(),
        resources=options.resources,
        rocm=is_amd and (bool(gpus) or options.visible_amd_gpus is not None),
    )
    offer = choice.with_gpus(offer, gpus)
    return Detected(offer, choice.why_missing(offer, options, survey))


def _has_amd_gpus(options: WorkerOptions) -> bool:
    """Slurm sets the variables of every vendor, so ROCm's alone do not settle it."""
    if has_library():
        return bool(options.visible_amd_gpus) and not options.visible_gpus
    return options.visible_amd_gpus is not None or os.path.exists(_AMD_DRIVER)


def detect_cpus(proc: Path = Path("/proc/self")) -> int:
    limits = [len(os.sched_getaffinity(0))]
    for folder in _cgroup_folders("cpu", proc):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdigit():
            limits.append(max(int(words[0]) // int(words[1]), 1))
    return min(limits)


def detect_memory(proc: Path = Path("/proc/self")) -> int:
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory", proc):
        words = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        limits += (int(word) for word in words if word.isdigit())
    return min(limits)


def memory_cgroups(proc: Path = Path("/proc/self")) -> list[Path]:
    return [*_cgroup_folders("memory", proc)]


def available_memory(cgroups: Iterable[Path]) -> int:
    """What could be taken now without swapping, on this machine and within these cgroups."""
    amounts = [psutil.virtual_memory().available]
    for folder in cgroups:
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if not (limit and limit[0].isdigit()):
            continue
        # Pages that are backed by a file do not count, since the kernel can drop them.
        words = _words(folder / "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        names = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
        amounts.append(int(limit[0]) - sum(int(stat.get(name, 0)) for name in names))
    return min(amounts)


def _cgroup_folders(controller: str, proc: Path) -> Iterator[Path]:
    """This process's cgroup and each one above it, in version 1 and version 2 alike."""
    groups = {}
    for line in _lines(proc / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _lines(proc / "mountinfo"):
        mount, _, source = line.partition(" - ")
        fields = source.split(" ")
        kind = fields[0]
        options = fields[-1].split(",")
        if kind in groups and (kind == "cgroup2" or controller in options):
            root, point = mount.split(" ")[3:5]
            with suppress(ValueError):  # The group is outside what this mount shows.
                inside = groups[kind].relative_to(root)
                yield from (point / folder for folder in (inside, *inside.parents))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def _words(path: Path) -> list[str]:
    return " ".join(_lines(path)).split()
