"""Slurm's commands, as a front to Headway's public client. `docs/slurm.md` describes them."""

COMMANDS = (
    "sacct",
    "sacctmgr",
    "sbatch",
    "scancel",
    "scontrol",
    "sinfo",
    "squeue",
    "srun",
    "sshare",
)
"""Each is a module of this package, with `main(arguments) -> int`."""

CLUSTER_NAME = "headway"
DEFAULT_PARTITION = "main"
"""The partition of all workers, and of a job that names none."""

VERSION = "slurm 22.05.8"
"""What `--version` prints: the release whose behaviour the commands follow."""
