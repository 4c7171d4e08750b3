"""The options of srun, and the input variables that stand for some of them."""

from collections.abc import Mapping

from headway_slurm.getopt import Option, Takes, flag, parse
from headway_slurm.options import HETEROGENEOUS, SHARED, label, refused
from headway_slurm.values import as_arguments

_NO_HOOKS = "call it from the script, or from a wrapper around the command"

SRUN = (
    *SHARED,
    flag("disable-status", "X"),
    flag("exact"),
    Option("immediate", "I", Takes.OPTIONAL),
    Option("jobid"),
    Option("kill-on-bad-exit", "K", Takes.OPTIONAL),
    flag("label", "l"),
    Option("mpi"),
    flag("multi-prog"),
    flag("overlap", "", "external-launcher"),
    flag("preserve-env", "E"),
    flag("pty"),
    flag("quit-on-interrupt"),
    Option("relative", "r"),
    flag("unbuffered", "u"),
    Option("wait", "W"),
    flag("whole"),
    label("accel-bind"),
    label("compress", takes=Takes.OPTIONAL),
    Option("cpu-bind", aliases=("cpu_bind",), label=True),
    label("msg-timeout"),
    label("slurmd-debug"),
    label("threads", "T"),
    refused("bcast", "put the program in a folder that the nodes share", takes=Takes.OPTIONAL),
    refused("epilog", _NO_HOOKS),
    refused("het-group", HETEROGENEOUS),
    refused("no-allocate", "tasks run only within a job", "Z", Takes.NOTHING),
    refused("prolog", _NO_HOOKS),
    refused("resv-ports", "it reserves no ports", takes=Takes.OPTIONAL),
    refused("task-epilog", _NO_HOOKS),
    refused("task-prolog", _NO_HOOKS),
    refused("x11", "it forwards no display", takes=Takes.OPTIONAL),
)

_LIKE_THEIR_OPTIONS = (
    "account bcast constraint cpus-per-gpu dependency disable-status distribution epilog exact "
    "exclusive gpu-bind gpus gpus-per-node gpus-per-task gres immediate job-name mem-per-cpu "
    "mem-per-gpu ntasks-per-gpu ntasks-per-node open-mode overcommit overlap partition prolog qos "
    "reservation signal task-epilog task-prolog wait wckey"
)

# Of two for one option, the later wins.
_VARIABLES = {
    **{f"SLURM_{x.upper().replace('-', '_')}": x for x in _LIKE_THEIR_OPTIONS.split()},
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MEM_PER_NODE": "mem",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_NNODES": "nodes",
    "SLURM_JOB_NUM_NODES": "nodes",
    "SLURM_NPROCS": "ntasks",
    "SLURM_NTASKS": "ntasks",
    "SLURM_REMOTE_CWD": "chdir",
    "SLURM_STDERRMODE": "error",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_STEP_GRES": "gres",
    "SLURM_TIMELIMIT": "time",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
}


def inherited(env: Mapping[str, str]) -> dict[str, str]:
    """The options that these variables stand for."""
    found = parse(as_arguments(env, _VARIABLES, SRUN), SRUN).last()
    if "immediate" in found:  # Its variable is a number of seconds, and no flag.
        found["immediate"] = env["SLURM_IMMEDIATE"]
    return found
