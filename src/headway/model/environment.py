"""Which variables are about the place where a process is, and must not travel with its work."""

import re

# They describe a login, a machine, a batch job or a task of Headway's.
_OF_A_PLACE = (
    r"HOST|HOSTNAME|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR"
    r"|XDG_SESSION_\w+|SSH_(CLIENT|CONNECTION|TTY|AUTH_SOCK|AGENT_PID)|TMUX|TMUX_PANE|STY"
    r"|PWD|OLDPWD|SHLVL|_|CUDA_VISIBLE_DEVICES"
    r"|SLURM_(?!CONF$)\w+|SLURMD_\w+|PBS_(?!CONF_FILE$)\w+|BATCH_SYSTEM"
    r"|_CONDOR_(JOB_\w+|MACHINE_AD|SCRATCH_DIR|SLOT\w*|ANCESTOR_\w+)"
    r"|HEADWAY_(JOB_ID|TASK_INDEX|ATTEMPT|WORKER|CPUS|MARK|CHECKPOINT_DIR|NODE_RANK|NODES|BOOKING)"
    r"|HEADWAY_ROOT_\w+"
)


def describes_here(name: str) -> bool:
    return bool(re.fullmatch(_OF_A_PLACE, name))
