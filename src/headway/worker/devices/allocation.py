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
"""A worker leaves so long before its limit, so that it is not killed, or held, for passing that."""


class _Grant(NamedTuple):
    cpus: int
    memory: int | None
    gpus: str
    end: float


def granted(options: WorkerOptions, environment: Mapping[str, str] = os.environ) -> WorkerOptions:
    """A pilot offers that, and nothing else of its machine."""
    if not options.pilot or options.pilot.kind == "ssh":
        return options
    try:
        grant = (_slurm if options.pilot.kind == "slurm" else _htcondor)(environment)
    except (KeyError, ValueError, OSError) as error:
        raise BadInputError(f"Cannot tell what {options.pilot.kind} granted: {error!r}.") from None
    left = min(grant.end - time.time() - _EARLY_SECONDS, options.lifetime or inf)
    lifetime = max(left, 1.0) if left < inf else None
    return replace(
        options, cpus=grant.cpus, memory=grant.memory, visible_gpus=grant.gpus, lifetime=lifetime
    )


def _slurm(environment: Mapping[str, str]) -> _Grant:
    cpus = int(environment["SLURM_CPUS_ON_NODE"])
    gpus = environment.get("CUDA_VISIBLE_DEVICES", "")
    shares = {"NODE": 1, "CPU": cpus, "GPU": len(gpus.split(","))}
    amounts = (int(environment.get(f"SLURM_MEM_PER_{x}", 0)) * n for x, n in shares.items())
    memory = next(filter(None, amounts), 0) * _MEGABYTE
    return _Grant(cpus, memory or None, gpus, _slurm_end(environment))


def _slurm_end(environment: Mapping[str, str]) -> float:
    """The variable came with Slurm 23.02. Without an answer, the stated lifetime holds."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        end = environment.get("SLURM_JOB_END_TIME") or subprocess.check_output(
            ["squeue", "--noheader", "--jobs", environment["SLURM_JOB_ID"], "--format=%e"],
            env={**environment, "SLURM_TIME_FORMAT": "%s"},
            timeout=_SQUEUE_SECONDS,
        )
        return int(end)
    return inf


def _htcondor(environment: Mapping[str, str]) -> _Grant:
    machine, job = (_class_ad(environment[f"_CONDOR_{x}_AD"]) for x in ("MACHINE", "JOB"))
    # The ids are like CUDA0 or GPU-6a96bd13.
    gpus = re.sub(r"CUDA|\s", "", machine.get("AssignedGPUs", ""))
    end = float(job.get("JobCurrentStartDate", inf)) + float(job.get("AllowedJobDuration", inf))
    return _Grant(int(float(machine["Cpus"])), int(machine["Memory"]) * _MEGABYTE, gpus, end)


def _class_ad(path: str) -> dict[str, str]:
    with open(path, errors="replace") as file:
        pairs = (line.partition(" = ") for line in file)
        return {name: value.strip().strip('"') for name, _, value in pairs}
