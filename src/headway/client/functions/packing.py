"""Pickling a function and the arguments of its calls into a payload, as `runner` reads it."""

import linecache
import marshal
import pickle
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType
from typing import IO, Any, NamedTuple

import cloudpickle

from headway.client.functions import own_modules
from headway.files.payloads import PayloadWriter
from headway.model.errors import BadInputError
from headway.model.limits import MAX_PAYLOAD_BYTES, MAX_REPLY_BYTES
from headway.model.units import format_size


class Work(NamedTuple):
    """What one job does. Each task calls the function with each `args` of its chunk."""

    function: Callable[..., object]
    chunks: list[list[tuple[Any, ...]]]
    kwargs: dict[str, Any]
    is_map: bool
    """Whether a task replies with a list of results, and not with its only one."""


class _ScriptGlobals:
    """Loads as the task's one dictionary for the globals of the submitter's `__main__`.

    The function and its arguments are pickled apart, and would otherwise each have their own.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        script = sys.modules["__main__"]
        names = vars(script).keys() & {"__name__", "__package__", "__file__"}
        items = ((name, getattr(script, name)) for name in names)
        return getattr, (script, "__globals__"), None, None, items


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes what is from `__main__`, and keeps the file names of code, which cloudpickle drops."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._script = vars(sys.modules["__main__"])
        self.globals_ref[id(self._script)] = _ScriptGlobals()
        self.definitions: dict[str, object] = {}
        self.source_files: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType) and self._is_definition(value):
            self.definitions[value.__qualname__] = value
        if isinstance(value, CodeType):
            self.source_files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)

    def _is_definition(self, value: type | FunctionType) -> bool:
        return value.__module__ == "__main__" and self._script.get(value.__qualname__) is value


def write_payload(file: IO[bytes], work: Work, folder: str, modules: own_modules.Sources) -> None:
    """`folder` is the job's, which a task may see under another path."""
    payload = PayloadWriter(file)
    pickle.dump(_setting(work, folder, modules), file)
    files = _add(payload, work.function, "The function")
    _add(payload, {name: linecache.getlines(name) for name in files}, "The function's source")
    payload.end_part()
    for number, chunk in enumerate(work.chunks, 1):
        what = f"The arguments of task {number}" if work.is_map else "The arguments"
        _add(payload, (chunk, work.kwargs), what)
        payload.end_part()
    payload.finish()


def _setting(work: Work, folder: str, modules: own_modules.Sources) -> dict[str, Any]:
    """How the submitter imports, in built-in types, so that any version of Python can read it."""
    before, after = own_modules.search_path(folder)
    return {
        "python": f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}",
        "path_before": before,
        "path_after": after,
        "modules": modules,
        "is_map": work.is_map,
        "max_reply": MAX_REPLY_BYTES,
    }


def _add(payload: PayloadWriter, value: object, what: str) -> Iterable[str]:
    """Append a pickle and its definitions, and return the files of the code that is in it."""
    pickler = _Pickler(payload.file)
    try:
        pickler.dump(value)
        pickler.dump(pickler.definitions)  # These refer to the objects of the first pickle.
    except OSError:
        raise
    except Exception as error:
        raise BadInputError(
            f"{what} cannot be pickled: {error}. Make such an object inside the function."
        ) from error
    if payload.size > MAX_PAYLOAD_BYTES:
        raise BadInputError(
            f"The function and its arguments take more than {format_size(MAX_PAYLOAD_BYTES)}, "
            "which is the limit for one job. Pass the names of files, or use several jobs."
        )
    return pickler.source_files
