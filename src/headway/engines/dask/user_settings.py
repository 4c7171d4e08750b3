"""Keeping the settings of a user's own Dask away from Headway's.

While Dask is imported, it reads YAML files from several folders, and every `DASK_` variable. It
acts on some of them at once, and a damaged one fails the import. It has no switch against that, and
the environment must stay as it is, for tasks and pilots. So `dask.config` is loaded without the one
statement that reads them.
"""

import ast
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType


def ignore() -> None:
    """Have Dask use its own defaults in this process, if it is imported later."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "dask.config" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compile the source each time. A cached `.pyc` file is shared with the user's own Dask."""
        module = ast.parse(self.get_data(self.path))
        module.body = [each for each in module.body if not _reads_settings(each)]
        return compile(module, self.path, "exec", dont_inherit=True)


def _reads_settings(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and ast.unparse(statement) == "refresh()"
