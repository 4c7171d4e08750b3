"""Copies the tasks' output to srun's own streams, or to files, a whole line at a time."""

import os
import select
import threading

from headway_slurm.errors import SlurmError

_LONGEST_LINE_BYTES = 16 << 20


class Sink:
    """A file that several tasks write to."""

    def __init__(self, descriptor: int, lock: "threading.Lock") -> None:
        self._descriptor = descriptor
        self._lock = lock

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._lock:
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
                except BrokenPipeError:
                    raise
                except OSError as error:
                    raise SlurmError(f"Cannot write the tasks' output: {error.strerror}") from None


class Sinks:
    """All have one lock, since two of them may lead to one pipe."""

    def __init__(self, append: bool) -> None:
        self._lock = threading.Lock()
        self._flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
        self._files: dict[str, Sink] = {}
        self.own = {"stdout": Sink(1, self._lock), "stderr": Sink(2, self._lock)}

    def open(self, path: str, stream: str) -> Sink:
        if path not in self._files:
            try:
                self._files[path] = Sink(os.open(path, self._flags, 0o666), self._lock)
            except OSError as error:
                raise SlurmError(f"Could not open {stream} file {path}: {error.strerror}") from None
        return self._files[path]


class Writer:
    """One stream of one task. Unless `buffered`, the start of a line does not wait for its end."""

    def __init__(self, sink: Sink, label: bytes, buffered: bool) -> None:
        self._sink = sink
        self._label = label
        self._buffered = buffered
        self._held = bytearray()
        self._is_in_line = False

    def write(self, data: bytes) -> None:
        is_due = not self._buffered or len(self._held) + len(data) > _LONGEST_LINE_BYTES
        end = len(data) if is_due else data.rfind(b"\n") + 1
        if end:
            self._pass_on(bytes(self._held) + data[:end])
            self._held.clear()
        self._held += data[end:]

    def finish(self) -> None:
        is_unfinished = self._held or self._is_in_line
        self._pass_on(bytes(self._held) + (b"\n" if self._label and is_unfinished else b""))

    def _pass_on(self, data: bytes) -> None:
        if not data:
            return
        was_in_line, self._is_in_line = self._is_in_line, not data.endswith(b"\n")
        if self._label:
            body = data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
            data = body if was_in_line else self._label + body
        self._sink.write(data)
