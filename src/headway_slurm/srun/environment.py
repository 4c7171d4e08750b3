"""The variables of a step's tasks. Those of a task's place, such as its GPUs, are its node's."""

import os
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, urlencode

from headway_slurm.exports import exports
from headway_slurm.srun import pmi
from headway_slurm.srun.allocation import Allocation
from headway_slurm.srun.claims import Claim
from headway_slurm.srun.layout import Seat
from headway_slurm.units import format_counts
from headway_slurm.values import Values

_NOT_PASSED_ON = (
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", *pmi.VARIABLES),
)
_AS_GIVEN = {
    "cpus-per-task": "SLURM_CPUS_PER_TASK",
    "job-name": "SLURM_JOB_NAME",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
}
_DEFAULTS = "HEADWAY_DEFAULTS"


def of_caller(values: Values, allocation: Allocation) -> dict[str, str]:
    """What `--export` lets through, and the job's SLURM_* variables if the caller lacks them."""
    everything, stated = exports(values)
    own = {x: value for x, value in os.environ.items() if everything or x.startswith("SLURM")}
    of_job = {x: value for x, value in allocation.variables.items() if x.startswith("SLURM")}
    return (stated | own if everything else own | stated) | of_job


def of_step(
    base: Mapping[str, str], values: Values, allocation: Allocation, claim: Claim, umask: int
) -> dict[str, str]:
    shares = claim.shares
    tasks = sum(share.tasks for share in shares)
    per_node = format_counts(share.tasks for share in shares)
    counts = {"NTASKS": tasks, "NPROCS": tasks, "NNODES": len(shares), "TASKS_PER_NODE": per_node}
    own = {
        "STEP_ID": claim.step_id,
        "STEPID": claim.step_id,
        "STEP_NODELIST": ",".join(allocation.nodes[share.node].name for share in shares),
        "STEP_NUM_NODES": len(shares),
        "STEP_NUM_TASKS": tasks,
        "STEP_TASKS_PER_NODE": per_node,
        "DISTRIBUTION": values.get("distribution") or "block",
        "UMASK": f"{umask:04o}",
        **({} if "preserve-env" in values else counts),
    }
    passed = {
        name: value
        for name, value in base.items()
        if name not in _NOT_PASSED_ON and not name.startswith("HEADWAY_")
    }
    stated = {name: values[option] for option, name in _AS_GIVEN.items() if option in values}
    return passed | stated | {f"SLURM_{name}": str(value) for name, value in own.items()}


def of_task(seat: Seat, seats: Sequence[Seat], allocation: Allocation) -> dict[str, str]:
    own = {
        "SLURM_PROCID": seat.rank,
        "SLURM_LOCALID": seat.local_id,
        "SLURM_NODEID": seat.position,
        "SLURM_GTIDS": ",".join(str(x.rank) for x in seats if x.position == seat.position),
        "SLURM_CPUS_ON_NODE": seat.share.cpus,
        "SLURMD_NODENAME": allocation.nodes[seat.share.node].name,
    }
    if seat.share.gpus:
        own["SLURM_GPUS_ON_NODE"] = len(seat.share.gpus)
    return {name: str(value) for name, value in own.items()}


def thread_limits(base: Mapping[str, str], seat: Seat) -> dict[str, str]:
    """Headway limits libraries to a node's CPUs, unless the user has. Tasks share those out."""
    defaults = dict(parse_qsl(base.get(_DEFAULTS, ""), errors="surrogateescape"))
    limits = {
        name: str(max(seat.share.cpus // seat.share.tasks, 1))
        for name, value in defaults.items()
        if name.endswith("_NUM_THREADS") and base.get(name) == value
    }
    listed = urlencode(defaults | limits, errors="surrogateescape")
    return limits | {_DEFAULTS: listed} if limits else {}
