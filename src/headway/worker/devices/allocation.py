"""What a batch system has granted the job that this process is in, as a worker's options."""

import os
import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.model.errors import BadInputError
from headway.model.options import WorkerOptions

_MEGABYTE = 1 << 20
_SQUEUE_SECONDS = 20
_EARLY_SECONDS = 2.0
"""A worker leaves this long before its limit, so that it is not killed or held for passing it."""


class _Allocation(NamedTuple):
    cpus: int
    memory: int | None
    gpus: str
    end: float


def granted(options: WorkerOptions, environment: Mapping[str, str] = os.environ) -> WorkerOptions:
    """The options with a pilot's allocation filled in: it offers nothing else of its machine."""
    if not options.pilot or options.pilot.kind == "ssh":
        return options
    read_allocation = _slurm if options.pilot.kind == "slurm" else _htcondor
    try:
        allocation = read_allocation(environment)
    except (KeyError, ValueError, OSError) as error:
        raise BadInputError(f"Cannot tell what {options.pilot.kind} granted: {error!r}.") from None
    left = min(allocation.end - time.time() - _EARLY_SECONDS, options.lifetime or inf)
    lifetime = max(left, 1.0) if left < inf else None
    return replace(
        options,
        cpus=allocation.cpus,
        memory=allocation.memory,
        visible_gpus=allocation.gpus,
        lifetime=lifetime,
    )


def _slurm(environment: Mapping[str, str]) -> _Allocation:
    cpus = int(environment["SLURM_CPUS_ON_NODE"])
    gpus = environment.get("CUDA_VISIBLE_DEVICES", "")
    memory = None
    for unit, count in (("NODE", 1), ("CPU", cpus), ("GPU", len(gpus.split(",")))):
        if megabytes := int(environment.get(f"SLURM_MEM_PER_{unit}", 0)) * count:
            memory = megabytes * _MEGABYTE
            break
    return _Allocation(cpus=cpus, memory=memory, gpus=gpus, end=_slurm_end(environment))


def _slurm_end(environment: Mapping[str, str]) -> float:
    """When the Slurm job ends, or infinity if that cannot be found out.

    SLURM_JOB_END_TIME came with Slurm 23.02, so `squeue` is asked where it is missing.
    """
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        end = environment.get("SLURM_JOB_END_TIME") or subprocess.check_output(
            ["squeue", "--noheader", "--jobs", environment["SLURM_JOB_ID"], "--format=%e"],
            env={**environment, "SLURM_TIME_FORMAT": "%s"},
            timeout=_SQUEUE_SECONDS,
        )
        return int(end)
    return inf


def _htcondor(environment: Mapping[str, str]) -> _Allocation:
    machine = _class_ad(environment["_CONDOR_MACHINE_AD"])
    job = _class_ad(environment["_CONDOR_JOB_AD"])
    # The ids are like CUDA0 or GPU-6a96bd13.
    gpus = re.sub(r"CUDA|\s", "", machine.get("AssignedGPUs", ""))
    end = float(job.get("JobCurrentStartDate", inf)) + float(job.get("AllowedJobDuration", inf))
    return _Allocation(
        cpus=int(float(machine["Cpus"])),
        memory=int(machine["Memory"]) * _MEGABYTE,
        gpus=gpus,
        end=end,
    )


def _class_ad(path: str) -> dict[str, str]:
    with open(path, errors="replace") as file:
        pairs = (line.partition(" = ") for line in file)
        return {name: value.strip().strip('"') for name, _, value in pairs}
