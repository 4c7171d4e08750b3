"""What this machine has to offer, within the limits that this process is under."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from headway.model.errors import BadInputError
from headway.model.options import WorkerOptions
from headway.model.resources import Offer
from headway.model.units import plural

# HTCondor hides every GPU from a job by naming this one.
_NO_GPU = "10000"


def detect_offer(options: WorkerOptions) -> Offer:
    """The resources that were stated, and those that are found for the rest."""
    visible = options.visible_gpus
    if visible is None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return Offer(
        cpus=options.cpus or detect_cpus(),
        memory=options.memory or detect_memory(),
        gpus=choose_gpus(options.gpus, visible, installed_gpus()),
        resources=options.resources,
    )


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


def installed_gpus() -> list[str] | None:
    """The UUID of each NVIDIA GPU, by index, or None where there is no driver to ask."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None


def choose_gpus(
    stated: int | None, visible: str | None, installed: list[str] | None
) -> tuple[str, ...]:
    """The ids of the GPUs to offer, given `--gpus`, CUDA_VISIBLE_DEVICES and the driver's list."""
    if visible is None:
        count = len(installed or ()) if stated is None else stated
        return tuple(str(index) for index in range(count))
    ids: list[str] = []
    for id in map(str.strip, visible.split(",")):
        if id in ids or not _names_a_gpu(id, installed):
            break  # CUDA, too, ignores everything from the first bad entry on.
        ids.append(id)
    if stated is not None and stated > len(ids):
        raise BadInputError(
            f"--gpus {stated} is more than the {plural(len(ids), 'GPU')} that "
            f"CUDA_VISIBLE_DEVICES={visible} allows. Unset it, or ask for fewer."
        )
    return tuple(ids[:stated])


def _names_a_gpu(id: str, installed: list[str] | None) -> bool:
    if id.isascii() and id.isdigit():
        return id != _NO_GPU and (installed is None or int(id) < len(installed))
    if id.startswith("GPU-"):
        return installed is None or any(uuid.startswith(id) for uuid in installed)
    return id.startswith("MIG-")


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
