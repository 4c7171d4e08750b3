"""Makes a task's Python import the frozen files wherever it would import the user's own.

This folder is first on the PYTHONPATH of a task with a snapshot. An editable install, or a script
that adds a full path to `sys.path`, would otherwise lead back to files that may have been edited.
It runs in the user's Python, so it needs only the standard library, and works from Python 3.6.
"""

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

TREE = os.environ.get("HEADWAY_SNAPSHOT", "")
ROOT = os.environ.get("HEADWAY_SNAPSHOT_OF", "")
REAL_TREE = os.path.realpath(TREE) + os.sep
ROOTS = (ROOT + os.sep, os.path.realpath(ROOT) + os.sep)


def frozen(path: str) -> str:
    """The frozen copy of a file or a folder, or the path itself if there is none."""
    for name in (path, os.path.realpath(path)) if os.path.isabs(path) else ():
        for root in ROOTS:
            if (name + os.sep).startswith(root):
                copy = os.path.normpath(os.path.join(TREE, name[len(root) :]))
                is_frozen = (os.path.realpath(copy) + os.sep).startswith(REAL_TREE)
                return copy if is_frozen and os.path.exists(copy) else path
    return path


def path_hook(path: str) -> "Any":
    copy = frozen(path)
    if copy != path:
        for hook in sys.path_hooks:
            try:
                return hook(copy)
            except ImportError:
                pass
    raise ImportError(path)


class RedirectingFinder:
    """Asks a finder that an editable install has added, and moves what that finds."""

    def __init__(self, finder: "Any") -> None:
        self._finder = finder

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        if spec is None or not spec.origin or frozen(spec.origin) == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        folders = spec.submodule_search_locations
        if folders is not None:
            folders = [frozen(folder) for folder in folders]
        copy = frozen(spec.origin)
        return spec_from_file_location(spec.name, copy, submodule_search_locations=folders) or spec


def paths_in_pth_files() -> "Iterator[str]":
    """`site` has skipped those that the user has since removed, as by switching branch."""
    for folder in [each for each in sys.path if each.endswith("-packages") and os.path.isdir(each)]:
        for name in sorted(os.listdir(folder)):
            if name.endswith(".pth") and os.access(os.path.join(folder, name), os.R_OK):
                with open(os.path.join(folder, name), "rb") as file:
                    for line in file:
                        yield os.fsdecode(line.rstrip())


def redirect_imports() -> None:
    sys.path[:] = map(frozen, sys.path)
    for path in paths_in_pth_files():
        if not os.path.exists(path) and frozen(path) not in (path, *sys.path):
            sys.path.append(frozen(path))
    sys.path_hooks.insert(0, path_hook)

    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):  # setuptools looks whether the user's folder exists.
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: frozen_module(path) for package, path in mapping.items()})
    for finder in list(sys.meta_path):
        if "editable" in getattr(finder, "__module__", ""):
            sys.meta_path.insert(sys.meta_path.index(finder), RedirectingFinder(finder))


def frozen_module(path: str) -> str:
    """Like `frozen`, for a path that may lack its `.py`."""
    copy = frozen(path + ".py")
    return frozen(path) if copy == path + ".py" else copy[: -len(".py")]


def restart_on_frozen_script() -> None:
    """A shell script may have started this Python on the user's own file. From Python 3.10."""
    line, script = getattr(sys, "orig_argv", []), getattr(sys, "argv", [""])[0]
    if line and script.endswith(".py"):
        copy = frozen(os.path.abspath(script))
        if copy != os.path.abspath(script):
            os.execv(sys.executable, [*line[: -len(sys.argv)], copy, *sys.argv[1:]])


def let_rmtree_remove_links() -> None:
    """A folder that is not frozen is a link in the tree, which `shutil.rmtree` would refuse."""
    import functools
    import shutil

    rmtree = shutil.rmtree

    @functools.wraps(rmtree)
    def remove(path: "Any", *arguments: "Any", **options: "Any") -> None:
        if options.get("dir_fd") is None and stands_for_a_folder(os.fsdecode(path)):
            os.unlink(os.path.normpath(path))
        else:
            rmtree(path, *arguments, **options)

    shutil.rmtree = remove  # type: ignore[assignment]


def stands_for_a_folder(path: str) -> bool:
    parent, name = os.path.split(os.path.normpath(path))
    link = os.path.join(os.path.realpath(parent), name)
    if not (os.path.islink(link) and os.path.isdir(link)):
        return False
    return os.readlink(link) == os.path.join(ROOT, os.path.relpath(link, REAL_TREE))


def run_the_one_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    spec = PathFinder.find_spec(__name__)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules[__name__ + "_of_headway"] = sys.modules[__name__]
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if TREE and ROOT:
    restart_on_frozen_script()
    redirect_imports()
    let_rmtree_remove_links()
run_the_one_this_hides()
