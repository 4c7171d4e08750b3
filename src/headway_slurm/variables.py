"""The SLURM_* variables that are known at submission. The prologue sets the rest.

Clients act on which of them are set: with SLURM_NTASKS, Lightning starts no processes itself.
"""

import os
import pwd

from headway_slurm import CLUSTER_NAME
from headway_slurm.demand import Demand, Layout
from headway_slurm.record import Record
from headway_slurm.units import format_counts
from headway_slurm.values import Values

_AS_GIVEN = {
    "account": "JOB_ACCOUNT",
    "cpus-per-gpu": "CPUS_PER_GPU",
    "dependency": "JOB_DEPENDENCY",
    "distribution": "DISTRIBUTION",
    "export": "EXPORT_ENV",
    "gpu-bind": "GPU_BIND",
    "gpu-freq": "GPU_FREQ",
    "gpus": "GPUS",
    "gpus-per-node": "GPUS_PER_NODE",
    "gpus-per-task": "GPUS_PER_TASK",
    "ntasks-per-core": "NTASKS_PER_CORE",
    "ntasks-per-gpu": "NTASKS_PER_GPU",
    "ntasks-per-socket": "NTASKS_PER_SOCKET",
    "qos": "JOB_QOS",
    "reservation": "JOB_RESERVATION",
    "threads-per-core": "THREADS_PER_CORE",
}


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER") or str(os.getuid())


def at_submission(
    values: Values, name: str, record: Record, demand: Demand, layout: Layout
) -> dict[str, str]:
    always = {
        "CLUSTER_NAME": CLUSTER_NAME,
        "JOB_NAME": name,
        "JOB_PARTITION": record.partition,
        "JOB_USER": user_name(),
        "JOB_UID": os.getuid(),
        "JOB_GID": os.getgid(),
        "JOB_NUM_NODES": layout.nodes,
        "NNODES": layout.nodes,
        "CPUS_ON_NODE": layout.cpus,
        "JOB_CPUS_PER_NODE": format_counts([layout.cpus] * layout.nodes),
        "TASKS_PER_NODE": _tasks_per_node(demand, layout),
        "NODE_ALIASES": "(null)",
        "SUBMIT_DIR": _submit_folder(),
        "SUBMIT_HOST": record.submit_host,
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID", "GTIDS", "PRIO_PROCESS"), 0),
    }
    if_asked_for = {
        "NTASKS": record.tasks,
        "NPROCS": record.tasks,
        "NTASKS_PER_NODE": demand.tasks_per_node,
        "CPUS_PER_TASK": demand.cpus_per_task,
        "MEM_PER_NODE": demand.megabytes,
        "MEM_PER_CPU": demand.megabytes_per_cpu,
        "MEM_PER_GPU": demand.megabytes_per_gpu,
        "OVERCOMMIT": int(demand.overcommit),
        "OPEN_MODE": values.get("open-mode", "")[:1].lower(),
        **{variable: values.get(option) for option, variable in _AS_GIVEN.items()},
    }
    found = always | {variable: value for variable, value in if_asked_for.items() if value}
    return {f"SLURM_{variable}": str(value) for variable, value in found.items()}


def _tasks_per_node(demand: Demand, layout: Layout) -> str:
    """If the job states no tasks, this says how many would fit."""
    if demand.states_tasks:
        return format_counts(layout.tasks)
    return format_counts([layout.cpus // (demand.cpus_per_task or 1)] * layout.nodes)


def _submit_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.environ.get("PWD", "/")
