"""All calls of NVML. Any of them may hang or crash, so only the monitor's process makes them."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import psutil
import pynvml
from msgspec.structs import replace

from headway.model.gpus import GpuSpec
from headway.worker.devices.readings import is_pid
from headway.worker.devices.survey import NO_ANSWER, Client, Device, Driver

T = TypeVar("T")

_CONTAINER_CGROUP = re.compile(r"(docker|libpod|containerd|nerdctl|crio)[-/][0-9a-f]{64}")

_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "the driver has lost it",
    pynvml.NVML_ERROR_RESET_REQUIRED: "it needs a reset",
    pynvml.NVML_ERROR_INSUFFICIENT_POWER: "its power cables are not attached properly",
    pynvml.NVML_ERROR_IRQ_ISSUE: "its interrupts do not arrive",
}
_DRIVER_ERRORS = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "NVIDIA's driver is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "the worker's account may not use NVIDIA's driver",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "NVIDIA's driver and its library have different versions, as after an upgrade"
    ),
}


def open_driver(mig_uuids: Iterable[str]) -> Driver:
    try:
        pynvml.nvmlInit()
        return Driver(keys=(*map(str, range(pynvml.nvmlDeviceGetCount())), *mig_uuids))
    except pynvml.NVMLError as error:
        return Driver(error=_DRIVER_ERRORS.get(error.value) or _quote(error))


class Gpu:
    """A GPU or a MIG instance, for the use of one thread."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._last_sample = 0

    def identify(self) -> Device:
        """What it is, for a start that need not wait for a whole look."""
        try:
            return self._describe(self._handle(), Device(self._key, unwatched=NO_ANSWER))
        except pynvml.NVMLError:
            return Device(self._key, unwatched=NO_ANSWER)

    def look(self) -> Device:
        device = Device(self._key, at=time.monotonic())
        try:
            handle = self._handle()
            device = self._describe(handle, device)
        except pynvml.NVMLError as error:
            return self._unreachable(device, error)
        if rates := _optional(pynvml.nvmlDeviceGetUtilizationRates, handle):
            device = replace(device, busy=_share(rates.gpu))
        try:
            return replace(device, clients=self._clients(handle))
        except pynvml.NVMLError as error:
            if error.value in _FAULTS:
                return replace(device, fault=_FAULTS[error.value])
            return replace(device, unwatched=_why_unwatched(handle, error))

    def _describe(self, handle: Any, device: Device) -> Device:
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        model = _optional(pynvml.nvmlDeviceGetName, handle) or ""
        if memory := _optional(pynvml.nvmlDeviceGetMemoryInfo, handle):
            return replace(device, uuid=uuid, spec=GpuSpec(model, memory.total), memory=memory.used)
        return replace(device, uuid=uuid, spec=GpuSpec(model))

    def _handle(self) -> Any:
        if self._key.isdigit():
            return pynvml.nvmlDeviceGetHandleByIndex(int(self._key))
        return pynvml.nvmlDeviceGetHandleByUUID(self._key)

    def _unreachable(self, device: Device, error: Any) -> Device:
        if not self._key.isdigit():  # A search by UUID fails for the fault of any other GPU too.
            return replace(device, unwatched=_quote(error))
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            return replace(device, fault="the worker's account may not use it", is_forbidden=True)
        return replace(device, fault=_FAULTS.get(error.value) or _quote(error))

    def _clients(self, handle: Any) -> tuple[Client, ...]:
        computing = _processes("Compute", handle)
        if not computing:
            return ()
        drawing = {process.pid for process in _optional(_processes, "Graphics", handle) or ()}
        busy = self._busy_by_pid(handle)
        return tuple(
            _with_process(
                Client(
                    pid=process.pid,
                    memory=process.usedGpuMemory,
                    busy=None if busy is None else busy.get(process.pid, 0.0),
                    draws=process.pid in drawing,
                )
            )
            for process in computing
        )

    def _busy_by_pid(self, handle: Any) -> dict[int, float] | None:
        """The mean of each process's samples since the last look. An idle process has none."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(handle, self._last_sample)
        except pynvml.NVMLError as error:
            # The binding also raises when the driver succeeds with no samples to give.
            return {} if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS) else None
        shares = defaultdict(list)
        for sample in samples:
            self._last_sample = max(self._last_sample, sample.timeStamp)
            if (share := _share(sample.smUtil)) is not None:
                shares[sample.pid].append(share)
        return {pid: fmean(each) for pid, each in shares.items()}


def _processes(kind: str, handle: Any) -> list[Any]:
    """Older drivers have only version 2 of the call, and the binding does not fall back on it."""
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    try:
        return list(getattr(pynvml, f"{name}_v3")(handle))
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise
        return list(getattr(pynvml, f"{name}_v2")(handle))


def _optional(call: Callable[..., T], *arguments: object) -> T | None:
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


def _share(percent: int) -> float | None:
    return percent / 100 if percent <= 100 else None


def _why_unwatched(handle: Any, error: Any) -> str:
    modes = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    if modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return "it is in MIG mode, in which the driver does not list its processes"
    return f"the driver does not list its processes: {_quote(error)}"


def _quote(error: Exception) -> str:
    return f'NVML says "{error}"'


def _with_process(client: Client) -> Client:
    """Add what /proc says of a process."""
    if not is_pid(client.pid):
        return client
    try:
        process = psutil.Process(client.pid)
        # Any process can choose its name, which will be shown on other people's terminals.
        program = "".join(c if c.isprintable() else "?" for c in process.name())
        return replace(
            client,
            program=program,
            account=process.username(),
            in_container=_container_of(client.pid) not in (_container_of("self"), (1, None)),
        )
    except (psutil.Error, OSError):
        return client


def _container_of(pid: int | str) -> tuple[int, str | None]:
    """How many pid namespaces a process is in, and its cgroup if that is a container's."""
    folder = Path("/proc", str(pid))
    ids = re.search(rb"(?m)^NSpid:(.*)", (folder / "status").read_bytes())
    cgroup = _CONTAINER_CGROUP.search((folder / "cgroup").read_text(errors="replace"))
    return len(ids[1].split()) if ids else 1, cgroup[0] if cgroup else None
