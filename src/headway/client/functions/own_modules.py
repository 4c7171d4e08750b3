"""The user's own modules: those that are imported here, and are not installed packages.

Their source goes with each job, so a task needs no copy of them. An executor reads each once, so an
edit changes neither the calls that wait nor those that a long search has yet to submit.
"""

import os
import site
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import cast

from headway.client.transport import warn

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = os.path.realpath(os.path.dirname(os.__file__))
_STANDARD_ZIP = os.path.join(
    os.path.dirname(_STANDARD_LIBRARY),
    f"python{sys.version_info.major}{sys.version_info.minor}.zip",
)

Sources = dict[str, tuple[str, bytes] | None]
"""The path and the source of each module by its name, or None for a namespace package."""


class SourceReader:
    """Keeps each module's source as it first read it, until that module is reloaded."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[ModuleSpec, bytes]] = {}

    def read(self) -> Sources:
        found: Sources = {}
        for name, module in sys.modules.copy().items():
            if spec := _own_spec(name, module):
                with suppress(OSError):
                    found[name] = str(spec.origin), self._source(spec)
        for name in list(found):
            while name := name.rpartition(".")[0]:
                found.setdefault(name, None)
        return found

    def _source(self, spec: ModuleSpec) -> bytes:
        path = Path(str(spec.origin))
        first_spec, source = self._first.get(spec.name, (None, b""))
        if first_spec is not spec:  # A reload makes a new one.
            source = path.read_bytes()
            self._first[spec.name] = spec, source
            return source
        with suppress(OSError):
            if path.read_bytes() != source:
                warn(
                    f"{path} has been edited, and this executor's tasks keep the earlier version. "
                    "To use the new one, reload the module or make another Executor."
                )
        return source


def search_path(folder: str) -> tuple[list[str], list[str]]:
    """What the user has on `sys.path`, before the standard library and after it.

    Their own code in `folder` is named relative to that.
    """
    folder = os.path.realpath(folder)
    sites = {os.path.realpath(x) for x in (*site.getsitepackages(), site.getusersitepackages())}
    before: list[str] = []
    after: list[str] = []
    entries = before
    for entry in (os.path.realpath(each) for each in sys.path if isinstance(each, str)):
        if _is_standard(entry) or entry in sites:
            entries = after
        elif os.path.commonpath([folder, entry]) == folder and not _is_installed(entry):
            entries.append(os.path.relpath(entry, folder))
        else:
            entries.append(entry)
    return before, after


def _own_spec(name: str, module: object) -> ModuleSpec | None:
    if name.partition(".")[0] in ("__main__", "__mp_main__", "headway"):
        return None
    if not issubclass(type(module), ModuleType):
        return None
    # A lazy module would load itself if it were asked for an attribute in the usual way.
    spec = object.__getattribute__(module, "__dict__").get("__spec__")
    path = getattr(spec, "origin", None)
    if not (isinstance(path, str) and path.endswith(".py")) or spec.name != name:
        return None
    return None if _is_installed(path) else cast(ModuleSpec, spec)


@cache
def _is_installed(path: str) -> bool:
    return _is_standard(os.path.realpath(path)) or not _PACKAGE_FOLDERS.isdisjoint(path.split("/"))


def _is_standard(real_path: str) -> bool:
    return f"{real_path}/".startswith(f"{_STANDARD_LIBRARY}/") or real_path == _STANDARD_ZIP
