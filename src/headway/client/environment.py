"""What a command inherits from whoever submits it."""

import os
import re
from collections.abc import Mapping

from headway.model.requests import Text, to_text

# These describe the submitter's login, machine, batch job or Headway task, and not the command's.
_LEFT_BEHIND = (
    r"HOST|HOSTNAME|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR"
    r"|XDG_SESSION_\w+|SSH_(CLIENT|CONNECTION|TTY|AUTH_SOCK|AGENT_PID)|TMUX|TMUX_PANE|STY"
    r"|PWD|OLDPWD|SHLVL|_|CUDA_VISIBLE_DEVICES"
    r"|SLURM_(?!CONF$)\w+|SLURMD_\w+|PBS_(?!CONF_FILE$)\w+|BATCH_SYSTEM"
    r"|_CONDOR_(JOB_\w+|MACHINE_AD|SCRATCH_DIR|SLOT\w*|ANCESTOR_\w+)"
    r"|HEADWAY_(JOB_ID|TASK_INDEX|ATTEMPT|WORKER|CPUS|MARK|CHECKPOINT_DIR|NODE_RANK|NODES|BOOKING)"
    r"|HEADWAY_ROOT_\w+"
)
_KEPT_WHEN_CLEAN = ("HOME", "LANG", "LOGNAME", "PATH", "USER")


def inherited(clean: bool, stated: Mapping[str, str]) -> dict[str, Text]:
    left_behind = re.compile(_LEFT_BEHIND).fullmatch
    own = {
        name: value
        for name, value in os.environ.items()
        if (name in _KEPT_WHEN_CLEAN if clean else name.isprintable() and not left_behind(name))
    }
    return {name: to_text(os.fsencode(value)) for name, value in {**own, **stated}.items() if name}


def working_folder() -> str:
    """The current folder, by the name that the shell has for it, which may go through a link."""
    real, shown = os.getcwd(), os.environ.get("PWD", "")
    return shown if os.path.isabs(shown) and os.path.realpath(shown) == real else real


def umask() -> int:
    # Asking the kernel means setting it for an instant, which another thread could suffer from.
    with open("/proc/self/status", "rb") as status:
        if match := re.search(rb"Umask:\s*([0-7]+)", status.read()):
            return int(match[1], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
