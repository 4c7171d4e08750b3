"""The variables that must not travel with a job: those of a place, and Headway's own defaults."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import parse_qsl, urlencode

from headway.model.gpus import WHOLE_DEVICE, GpuNeeds, GpuSpec
from headway.model.site_kinds import SITE_KINDS

_DEFAULTS = "HEADWAY_DEFAULTS"
"""The variable that lists the defaults Headway has set, so that a task's jobs get their own."""

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# JAX refuses to start if both are set. Only the first is known to all its releases.
_JAX_FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")
_JAX_DEFAULT_FRACTION = 0.75
_CONTEXT_BYTES = 1 << 30
"""Room for what a process holds on a GPU outside JAX's pool: CUDA's context and libraries."""

# The variables of a login, a machine, a task of Headway's, or a batch system that is no site kind.
_OF_A_SESSION = (
    r"HOST|HOSTNAME|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR"
    r"|XDG_SESSION_\w+|SSH_(CLIENT|CONNECTION|TTY|AUTH_SOCK|AGENT_PID)|TMUX|TMUX_PANE|STY"
    r"|PWD|OLDPWD|SHLVL|_|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|PBS_(?!CONF_FILE$)\w+|BATCH_SYSTEM"
    r"|HEADWAY_(JOB_ID|TASK_INDEX|ATTEMPT|WORKER|CPUS|MARK|CHECKPOINT_DIR|NODE_RANK|NODES|BOOKING)"
    r"|HEADWAY_(TASK_NUMBER|MAIN_ADDRESS|MAIN_PORT|NODE_ADDRESSES|PYTHON|ROOT_\w+)"
    r"|HEADWAY_(JOB_TOKEN_FILE|SERVER_URL|SERVER_HOME|RESULT|SNAPSHOT|SNAPSHOT_OF)"
)
_OF_A_BATCH_JOB = [pattern for kind in SITE_KINDS.values() for pattern in kind.job_variables]
_OF_A_PLACE = "|".join([_OF_A_SESSION, *_OF_A_BATCH_JOB])


@lru_cache(maxsize=1024)
def describes_here(name: str) -> bool:
    """Whether a variable describes a login, a machine, a batch job or a task of Headway's."""
    return bool(re.fullmatch(_OF_A_PLACE, name))


def thread_limits(env: Mapping[str, str], cpus: int) -> dict[str, str]:
    """The variables that limit libraries to `cpus` threads, unless the user has set a limit.

    OpenBLAS and MKL follow a user's OMP_NUM_THREADS only while their own are not set.
    """
    return {} if "OMP_NUM_THREADS" in env else dict.fromkeys(_THREAD_LIMITS, str(cpus))


def visible_devices(gpus: Sequence[str], rocm: bool) -> dict[str, str]:
    """The variables that show a command these GPUs, and no others.

    HIP's variable, and CUDA's which it also reads, count within what ROCr's has left.
    """
    if not rocm:
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    positions = ",".join(map(str, range(len(gpus))))
    return {
        "ROCR_VISIBLE_DEVICES": ",".join(gpus),
        "HIP_VISIBLE_DEVICES": positions,
        "CUDA_VISIBLE_DEVICES": positions,
    }


def visible_to_rocm(env: Mapping[str, str]) -> str | None:
    """The ids of the GPUs that ROCm's own variables leave, or None if neither is set."""
    outer = env.get("ROCR_VISIBLE_DEVICES")
    if outer is None:
        return env.get("HIP_VISIBLE_DEVICES")
    inner = env.get("HIP_VISIBLE_DEVICES") or env.get("CUDA_VISIBLE_DEVICES")
    if not inner or inner == outer:  # Slurm sets them alike, and means them alike.
        return outer
    ids = {str(position): id for position, id in enumerate(outer.split(","))}
    return ",".join(ids.get(each.strip(), "-1") for each in inner.split(","))


def part_limits(env: Mapping[str, str], part: GpuNeeds, gpu: GpuSpec) -> dict[str, str]:
    """The variables that keep JAX and TensorFlow from taking most of a GPU when they start."""
    if not part.is_part:
        return {}
    limits = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    if gpu.memory:
        memory = part.memory_on(gpu)
        fraction = max(memory - _CONTEXT_BYTES, memory / 2) / gpu.memory
    else:
        fraction = _JAX_DEFAULT_FRACTION * part.share / WHOLE_DEVICE
    if not any(name in env for name in _JAX_FRACTIONS):
        limits[_JAX_FRACTIONS[0]] = f"{fraction:.4g}"
    return limits


def with_defaults(env: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
    added = {name: value for name, value in defaults.items() if name not in env}
    listed = (env.get(_DEFAULTS), urlencode(added, errors="surrogateescape"))
    return {**env, **added, _DEFAULTS: "&".join(filter(None, listed))}


def without_defaults(env: Mapping[str, str]) -> dict[str, str]:
    """Remove the defaults that Headway has set. One that has been changed since is kept."""
    added = dict(parse_qsl(env.get(_DEFAULTS, ""), errors="surrogateescape"))
    return {x: value for x, value in env.items() if x != _DEFAULTS and added.get(x) != value}
