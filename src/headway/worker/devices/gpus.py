"""Finding, through NVML, the processes that use this worker's GPUs and were not given them."""

from collections.abc import Container, Iterable
from contextlib import suppress
from typing import Any

import psutil

from headway.model.messages import GpuHolder
from headway.model.units import listed
from headway.worker.processes import trees

POLL_SECONDS = 2.0

_MAX_NAMED = 2
# NVIDIA's MPS server shows on every GPU that it serves, but keeps no task from any.
_MPS = "nvidia-cuda-mps"


class GpuWatch:
    def __init__(self, ids: Iterable[str]) -> None:
        """Watch those of the GPUs that the driver knows, which may be none."""
        self._handles: dict[str, Any] = {}
        self._found: dict[str, GpuHolder] = {}
        if ids := list(ids):
            import pynvml

            self._nvml = pynvml
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                for id in ids:
                    with suppress(pynvml.NVMLError, StopIteration):
                        self._handles[id] = self._handle(id)

    def __bool__(self) -> bool:
        return bool(self._handles)

    def poll(self, in_use: Container[str], roots: Iterable[int]) -> dict[str, GpuHolder]:
        """The outside holder of each GPU that has one.

        Tasks run on the GPUs that are `in_use`, and descend from the processes in `roots`.
        """
        found: dict[str, GpuHolder] = {}
        ours: set[int] | None = None
        for id, handle in self._handles.items():
            try:
                pids = self._pids(handle)
            except self._nvml.NVMLError as error:
                if getattr(error, "value", None) == self._nvml.NVML_ERROR_GPU_IS_LOST:
                    found[id] = GpuHolder("a fault: the driver has lost it")
                elif id in self._found:  # An error does not show that the GPU has come free.
                    found[id] = self._found[id]
                continue
            if pids and id in in_use:
                if not ours:
                    ours = set(trees.with_descendants(roots, trees.child_lister()))
                # In a container, the driver has other numbers for our own processes.
                pids = [pid for pid in pids if pid not in ours and psutil.pid_exists(pid)]
            if holder := _describe(pids):
                found[id] = holder
        self._found = found
        return found

    def _handle(self, id: str) -> Any:
        nvml = self._nvml
        if id.isdigit():
            return nvml.nvmlDeviceGetHandleByIndex(int(id))
        if id.startswith("MIG-"):
            return nvml.nvmlDeviceGetHandleByUUID(id)
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        return next(handle for handle in handles if nvml.nvmlDeviceGetUUID(handle).startswith(id))

    def _pids(self, handle: Any) -> list[int]:
        """The compute processes on a GPU. Graphics are left out, as a desktop blocks no task."""
        nvml = self._nvml
        try:
            processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        except nvml.NVMLError as error:
            if getattr(error, "value", None) != nvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                raise
            processes = nvml.nvmlDeviceGetComputeRunningProcesses_v2(handle)
        return sorted({process.pid for process in processes})


def _describe(pids: list[int]) -> GpuHolder | None:
    names = []
    accounts = set()
    for pid in pids:
        try:
            process = psutil.Process(pid)
            program, account = process.name(), process.username()
        except psutil.Error:
            names.append(f"process {pid}")
            accounts.add("")
            continue
        if not program.startswith(_MPS):
            # Any process can choose its name, which will be shown on other people's terminals.
            program = "".join(c if c.isprintable() else "?" for c in program)
            names.append(f"process {pid} ({program}) of {account}")
            accounts.add(account)
    return GpuHolder(listed(names, _MAX_NAMED), tuple(sorted(accounts))) if names else None
