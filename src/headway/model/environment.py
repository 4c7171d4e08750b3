"""The variables that must not travel with a job: those of a place, and Headway's own defaults."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

from headway.model.site_kinds import SITE_KINDS

_DEFAULTS = "HEADWAY_DEFAULTS"
"""The variable that lists the defaults Headway has set, so that a task's jobs get their own."""

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# The variables of a login, a machine, a task of Headway's, or a batch system that is no site kind.
_OF_A_SESSION = (
    r"HOST|HOSTNAME|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR"
    r"|XDG_SESSION_\w+|SSH_(CLIENT|CONNECTION|TTY|AUTH_SOCK|AGENT_PID)|TMUX|TMUX_PANE|STY"
    r"|PWD|OLDPWD|SHLVL|_|CUDA_VISIBLE_DEVICES"
    r"|PBS_(?!CONF_FILE$)\w+|BATCH_SYSTEM"
    r"|HEADWAY_(JOB_ID|TASK_INDEX|ATTEMPT|WORKER|CPUS|MARK|CHECKPOINT_DIR|NODE_RANK|NODES|BOOKING)"
    r"|HEADWAY_ROOT_\w+"
)
_OF_A_BATCH_JOB = [pattern for kind in SITE_KINDS.values() for pattern in kind.job_variables]
_OF_A_PLACE = "|".join([_OF_A_SESSION, *_OF_A_BATCH_JOB])


def describes_here(name: str) -> bool:
    """Whether a variable describes a login, a machine, a batch job or a task of Headway's."""
    return bool(re.fullmatch(_OF_A_PLACE, name))


def thread_limits(env: Mapping[str, str], cpus: int) -> dict[str, str]:
    """The variables that limit libraries to `cpus` threads, unless the user has set a limit.

    OpenBLAS and MKL follow a user's OMP_NUM_THREADS only while their own are not set.
    """
    return {} if "OMP_NUM_THREADS" in env else dict.fromkeys(_THREAD_LIMITS, str(cpus))


def with_defaults(env: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
    added = {name: value for name, value in defaults.items() if name not in env}
    return {**env, **added, _DEFAULTS: urlencode(added, errors="surrogateescape")}


def without_defaults(env: Mapping[str, str]) -> dict[str, str]:
    """Remove the defaults that Headway has set. One that has been changed since is kept."""
    added = dict(parse_qsl(env.get(_DEFAULTS, ""), errors="surrogateescape"))
    return {x: value for x, value in env.items() if x != _DEFAULTS and added.get(x) != value}
