"""`headway.Executor`: each `submit` is a job, and each `map` is one sweep."""

import concurrent.futures
import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, Unpack, cast

from msgspec.structs import replace

from headway.client.functions import runner
from headway.client.functions.futures import CallFuture, Calls
from headway.client.functions.own_modules import SourceReader
from headway.client.functions.packing import Work, write_payload
from headway.client.functions.watcher import Watcher
from headway.client.job import Job
from headway.client.keywords import Path, given_of
from headway.client.submission import Options, build_submission, new_key, send_submission
from headway.client.sweep_options import SWEEPS
from headway.client.transport import Transport, Upload
from headway.client.waiting import Callbacks
from headway.model.errors import BadInputError, HeadwayError
from headway.model.home import Home
from headway.model.limits import MAX_CALLS, MAX_NAME_LENGTH
from headway.model.requests import Submission, to_bytes
from headway.model.views import Receipt

P = ParamSpec("P")
T = TypeVar("T")

_FOR_COMMANDS = (*SWEEPS, "shell", "script", "console", "terminal")
_PAYLOAD_BYTES_IN_MEMORY = 16 << 20


class Executor(concurrent.futures.Executor):
    """Runs functions as tasks. Keywords are those of `Client.submit`, and hold for every job.

    `python` runs them. By default that is this Python, or the worker's own where this one is
    missing. `home` is as for `Client`. Threads may share an executor.
    """

    def __init__(
        self, *, home: Path | None = None, python: Path | None = None, **options: Unpack[Options]
    ) -> None:
        self._options = given_of(options, Options)
        for name in _FOR_COMMANDS:
            if self._options.get(name):
                raise BadInputError(
                    f"An Executor runs functions, so it takes no {name}. For a sweep, use its map."
                )
        own_prologue = self._options.get("prologue", "")
        self._options["prologue"] = f"{own_prologue}\n{_choice_of_python(python)}"
        self._transport = Transport(Home(home))
        self._callbacks = Callbacks(self._transport)
        self._watcher = Watcher(self._transport)
        self._sources = SourceReader()
        self._is_shut_down = False

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        """Wait for every call. After Ctrl-C, cancel them first, even those that run."""
        if kind and issubclass(kind, KeyboardInterrupt):
            self._is_shut_down = True
            self._watcher.cancel_all(even_running=True)
        self.shutdown()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> CallFuture[T]:
        """Submit `fn(*args, **kwargs)` as a job, and return once that is stored."""
        _, (future,) = self._submit(Work(fn, [[args]], kwargs, is_map=False))
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Submit one sweep, with a task for every `chunksize` calls, and iterate over the results.

        They come in order. When the iteration ends early, the tasks that still wait are cancelled.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        self._check_open()
        deadline = None if timeout is None else time.monotonic() + timeout
        if not (chunks := _chunks(zip(*iterables, strict=False), chunksize)):
            return iter(())
        calls, futures = self._submit(Work(fn, chunks, {}, is_map=True))
        return _results(calls, futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels those that no worker has been sent."""
        with self._watcher.expecting():
            self._is_shut_down = True
        if cancel_futures:
            self._watcher.cancel_all(even_running=False)
            self._watcher.refresh()
        if wait:
            self._watcher.wait()

    def _check_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _submit(self, work: Work) -> tuple[Calls, list[CallFuture[Any]]]:
        self._check_open()
        payload = new_key()
        submission = replace(self._submission(work), payload=payload)
        with tempfile.SpooledTemporaryFile(_PAYLOAD_BYTES_IN_MEMORY) as file:
            write_payload(file, work, os.fsdecode(to_bytes(submission.cwd)), self._sources.read())
            self._transport.exchange("PUT", f"/payloads/{payload}", Upload(file))
        with self._watcher.expecting():
            self._check_open()
            try:
                calls = Calls(self._transport, self._send(submission), payload, len(work.chunks))
                futures = calls.futures()
                self._watcher.add(calls)
            except KeyboardInterrupt:
                # The job may have been stored. Sending its key again is the way to its number.
                with suppress(HeadwayError):
                    self._send(submission).cancel()
                raise
        return calls, futures

    def _submission(self, work: Work) -> Submission:
        name = _name_of(work.function)
        options = {"name": name.rpartition(".")[2][:MAX_NAME_LENGTH], **self._options}
        options |= {"script": _script(), "api_access": True}
        if work.is_map:
            options["array"] = range(1, len(work.chunks) + 1)
        return build_submission([name], cast(Options, options))

    def _send(self, submission: Submission) -> Job:
        receipt = send_submission(self._transport, "/jobs", Receipt, submission)
        return Job(self._transport, self._callbacks, receipt.id)


def _results(
    calls: Calls, futures: list[CallFuture[list[T]]], deadline: float | None
) -> Iterator[T]:
    """Each future is let go as it is reached, so results are not kept once they have been used."""
    futures.reverse()
    is_interrupted = False
    try:
        while futures:
            left = None if deadline is None else deadline - time.monotonic()
            yield from futures.pop().result(left)
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        with suppress(HeadwayError):
            calls.cancel_all(even_running=is_interrupted)


def _chunks(calls: Iterator[tuple[Any, ...]], size: int) -> list[list[tuple[Any, ...]]]:
    chunks = list(islice(iter(lambda: list(islice(calls, size)), []), MAX_CALLS + 1))
    if len(chunks) > MAX_CALLS:
        raise BadInputError(
            f"A map can have {MAX_CALLS:,} tasks, and this has more. Give a larger chunksize."
        )
    return chunks


def _name_of(function: Callable[..., object]) -> str:
    """What listings show as the command, such as `train.fit`. Arguments may be secret."""
    if not callable(function):
        raise TypeError(f"{type(function).__name__!r} object is not callable")
    while isinstance(function, partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(named, "__module__", None) or ""
    if module == "__main__":
        script = getattr(sys.modules["__main__"], "__file__", None) or "main"
        module = os.path.basename(script).removesuffix(".py")
    name = f"{module}.{named.__qualname__}".replace(".<locals>", "")
    return re.sub(r"[^\w.-]", "", name).strip(".") or "function"


def _choice_of_python(python: Path | None) -> str:
    """Code for `sh`, which puts a Python in place of the one in the script's `#!` line."""
    if python is not None:
        return f'set -- {shlex.quote(os.fspath(python))} "$2"'
    ours = shlex.quote(sys.executable)
    return f'if [ -x {ours} ]; then set -- {ours} "$2"; else set -- "$HEADWAY_PYTHON" "$2"; fi'


@cache
def _script() -> bytes:
    with open(runner.__file__, "rb") as file:
        return b"#!python\n" + file.read()
