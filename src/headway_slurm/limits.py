"""The caller's `ulimit`s, which a job or a step gets: `--propagate`.

Programs that need a large stack rely on this. Other limits are left as the worker has them, since
those of a login are meant to keep work off that machine.
"""

import resource
from collections.abc import Mapping

from headway_slurm.getopt import unsupported
from headway_slurm.values import Values

_BY_DEFAULT = "CORE,NOFILE,STACK"
_LIMITS = {
    "CORE": resource.RLIMIT_CORE,
    "MEMLOCK": resource.RLIMIT_MEMLOCK,
    "NOFILE": resource.RLIMIT_NOFILE,
    "STACK": resource.RLIMIT_STACK,
}
_IN_SHELL = {
    resource.RLIMIT_CORE: ("-c", 512),
    resource.RLIMIT_MEMLOCK: ("-l", 1024),
    resource.RLIMIT_NOFILE: ("-n", 1),
    resource.RLIMIT_STACK: ("-s", 1024),
}
"""The option of `ulimit` for each, and its unit."""


def propagated(values: Values) -> dict[int, int]:
    """The soft limits to pass on, by their numbers in `resource`."""
    text = values.get("propagate", _BY_DEFAULT).upper() or "ALL"
    names = {"ALL": list(_LIMITS), "NONE": []}.get(text, text.split(","))
    for name in names:
        if name not in _LIMITS:
            raise unsupported(f"--propagate={name}", f"it passes on only {', '.join(_LIMITS)}")
    return {_LIMITS[name]: resource.getrlimit(_LIMITS[name])[0] for name in names}


def prologue(limits: Mapping[int, int]) -> str:
    """Sets each, or the worker's hard limit where that is lower."""
    lines = []
    for limit, soft in limits.items():
        option, unit = _IN_SHELL[limit]
        value = "unlimited" if soft == resource.RLIM_INFINITY else soft // unit
        command = f"ulimit -S {option}"
        lines.append(f'{command} {value} 2>/dev/null || {command} "$(ulimit -H {option})"\n')
    return "".join(lines)
