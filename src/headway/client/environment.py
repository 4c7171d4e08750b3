"""What a command inherits from whoever submits it."""

import os
import re
from collections.abc import Mapping

from headway.model.access import TASK_ACCESS_VARIABLES
from headway.model.environment import describes_here, without_defaults
from headway.model.requests import Text, to_text
from headway.model.snapshots import ROOT_VARIABLE, TREE_VARIABLE

_KEPT_WHEN_CLEAN = ("HOME", "LANG", "LOGNAME", "PATH", "USER")


def inherited(clean: bool, stated: Mapping[str, str]) -> dict[str, Text]:
    """A job's environment: the submitter's, or a few variables if `clean`, and then `stated`."""

    def is_kept(name: str) -> bool:
        if clean:
            return name in _KEPT_WHEN_CLEAN
        return name.isprintable() and not describes_here(name)

    own = {name: value for name, value in without_defaults(os.environ).items() if is_kept(name)}
    return {
        name: value if value.isascii() else to_text(os.fsencode(value))
        for name, value in {**own, **stated}.items()
        if name and name not in TASK_ACCESS_VARIABLES
    }


def working_folder() -> str:
    """The current folder, by the name that the shell has for it, which may go through a link."""
    real = os.getcwd()
    if outside := _outside_snapshot(real):
        return outside
    shown = os.environ.get("PWD", "")
    return shown if os.path.isabs(shown) and os.path.realpath(shown) == real else real


def _outside_snapshot(folder: str) -> str | None:
    """The folder that a part of a frozen copy stands for. The copy ends with its job."""
    tree, root = (os.getenv(name.decode(), "") for name in (TREE_VARIABLE, ROOT_VARIABLE))
    if not (root and tree.startswith(root + os.sep)):
        return None
    below = os.path.relpath(folder, os.path.realpath(tree))
    if below.partition(os.sep)[0] == os.pardir:
        return None
    return os.path.normpath(os.path.join(root, below))


def umask() -> int:
    # `os.umask` reads the mask only by setting it, which could affect another thread's files.
    with open("/proc/self/status", "rb") as status:
        if match := re.search(rb"Umask:\s*([0-7]+)", status.read()):
            return int(match[1], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
