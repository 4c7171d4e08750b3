"""The monitor's process. It looks at each GPU at its start, and again whenever its input says so.

Each GPU has a thread, so that one which hangs hides no other. The process ends with its input.
"""

import os
import sys
import threading
import time
from contextlib import suppress

import msgspec

from headway.worker.devices import nvml
from headway.worker.devices.survey import Device, Driver

_output = threading.Lock()


def main(mig_uuids: list[str]) -> None:
    requests: list[threading.Event] = []
    threading.Thread(target=_open, args=(mig_uuids, requests)).start()
    while os.read(0, 4096):
        for request in requests:
            request.set()
    os._exit(0)


def _open(mig_uuids: list[str], requests: list[threading.Event]) -> None:
    driver = nvml.open_driver(mig_uuids)
    _say(driver)
    for key in driver.keys:
        requests.append(request := threading.Event())
        threading.Thread(target=_watch, args=(key, request)).start()


def _watch(key: str, request: threading.Event) -> None:
    gpu = nvml.Gpu(key)
    with suppress(Exception):  # The look that follows reports it.
        _say(gpu.identify())
    while True:
        try:
            device = gpu.look()
        except Exception as error:
            device = Device(key, time.monotonic(), unwatched=f"asking NVML failed with {error!r}")
        _say(device)
        request.wait()
        request.clear()


def _say(line: Driver | Device) -> None:
    with _output:
        sys.stdout.buffer.write(msgspec.json.encode(line) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
