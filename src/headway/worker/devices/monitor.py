"""The *monitor*: a child process that asks NVML, so that a bad driver cannot harm its parent.

A thread would not do. One that is stuck in the driver keeps its process from exiting or
restarting, and a library that no longer matches the driver cannot be loaded again.
"""

import ctypes
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import closing, suppress

import msgspec

from headway.worker.devices.survey import Device, Driver, Survey

FIRST_LOOK_SECONDS = 10.0
"""A start waits this long for the driver, which takes seconds to wake GPUs that were idle."""
NO_LIBRARY = "NVIDIA's driver is not installed"

_COMMAND = (sys.executable, "-P", "-m", "headway.worker.devices.monitor_main")
_decode = msgspec.json.Decoder(Driver | Device).decode


class Monitor:
    """No method blocks."""

    def __init__(self, ids: Iterable[str]) -> None:
        """It looks at every GPU, and at the MIG instances among `ids`."""
        self._process = subprocess.Popen(
            [*_COMMAND, *(id for id in ids if id.startswith("MIG-"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self.descriptor = self._output.fileno()
        os.set_blocking(self._input.fileno(), False)
        self._unread = b""
        self.has_ended = False

    def ask(self) -> None:
        """Have it look at each device again."""
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(self._input.fileno(), b"?")

    def read(self) -> list[Driver | Device]:
        """What it has said. Call this when `descriptor` is ready."""
        data = os.read(self.descriptor, 1 << 20)
        if not data:
            self.has_ended = True
            return [Driver(error="the process that asks NVML has crashed")]
        *lines, self._unread = (self._unread + data).split(b"\n")
        said = []
        for line in lines:
            with suppress(msgspec.DecodeError):  # The library prints warnings of its own.
                said.append(_decode(line))
        return said

    def close(self) -> None:
        self._input.close()
        self._output.close()
        self._process.kill()

    def is_gone(self, within: float = 0.0) -> bool:
        """Whether its process has exited, which one that is stuck in the driver cannot."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within)
        return self._process.returncode is not None


def has_library() -> bool:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def take_survey(ids: Iterable[str], patience: float = FIRST_LOOK_SECONDS) -> Survey:
    """Find out what each device is. One that does not say so in time has a `problem`."""
    if not has_library():
        return Survey(Driver(error=NO_LIBRARY))
    survey = Survey()
    give_up_at = time.monotonic() + patience
    with closing(Monitor(ids)) as monitor:
        poller = select.poll()
        poller.register(monitor.descriptor, select.POLLIN)
        while poller.poll(max(give_up_at - time.monotonic(), 0.0) * 1000):
            lines = monitor.read()
            for line in lines:
                survey.update(line)
            if lines and all(device.uuid or device.at for device in survey.devices.values()):
                break
    monitor.is_gone(within=0.2)
    return survey
