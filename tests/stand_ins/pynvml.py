"""NVML as its Python binding shows it, with two GPUs whose processes are listed in files.

`$STAND_IN_NVML/0` has the process ids on GPU 0, or the number of an error after a minus sign.
The errors and the records are the real binding's.
"""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

_elsewhere = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
_spec = importlib.machinery.PathFinder.find_spec("pynvml", _elsewhere)
_real = importlib.util.module_from_spec(_spec)
sys.modules["pynvml"], _this = _real, sys.modules.get("pynvml")  # It looks itself up.
_spec.loader.exec_module(_real)
sys.modules["pynvml"] = _this


def _handle(index):
    if index > 1:
        raise _real.NVMLError(_real.NVML_ERROR_INVALID_ARGUMENT)
    return ("gpu", index)


def _processes(handle):
    path = Path(os.environ["STAND_IN_NVML"], str(handle[1]))
    numbers = [int(word) for word in path.read_text().split()] if path.exists() else []
    if numbers and numbers[0] < 0:
        raise _real.NVMLError(-numbers[0])
    return [_real.nvmlStructToFriendlyObject(_real.c_nvmlProcessInfo_t(pid=n)) for n in numbers]


_CALLS = {
    "nvmlInit": lambda: None,
    "nvmlShutdown": lambda: None,
    "nvmlDeviceGetCount": lambda: 2,
    "nvmlDeviceGetHandleByIndex": _handle,
    "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle[1]}abc",
    "nvmlDeviceGetComputeRunningProcesses": _processes,
}


def __getattr__(name):
    real = getattr(_real, name)
    return _CALLS.get(name, real)
