"""A machine's GPUs as NVML shows them, through the real binding and the library of nvml.c."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

G = 1 << 30
HANG = -1
CRASH = -2
NOT_AVAILABLE = 2**64 - 1
EVERY_CALL = "nvml"


def build(folder, *flags):
    source = Path(__file__).with_suffix(".c")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", *flags, "-o", library, source], check=True)
    return folder


@dataclass
class Process:
    """`busy` is in percent."""

    pid: int
    memory: int = 2 * G
    busy: int = 0
    computes: bool = True
    draws: bool = False


class Nvml:
    """Two idle A100s at first. Any change shows at the next call, in a process that has `env`."""

    def __init__(self, library, folder):
        folder.mkdir()
        self.folder = folder
        self.env = {"LD_LIBRARY_PATH": str(library), "STAND_IN_NVML": str(folder)}
        self.install(2)

    def install(self, count):
        self.count = count
        self.driver()
        for index in range(count):
            self.gpu(index)

    def driver(self, fail=None):
        """`fail` maps a part of the name of a call to its error's code, or to HANG or CRASH."""
        self._write("driver", [f"count {self.count}", *_failures(fail)])

    def gpu(
        self,
        index,
        *processes,
        name="NVIDIA A100-SXM4-40GB",
        memory=40 * G,
        uuid=None,
        mig=False,
        fail=None,
    ):
        """Say all about one GPU. A process may be given by its id alone."""
        processes = [Process(x) if isinstance(x, int) else x for x in processes]
        used = sum(x.memory for x in processes if x.memory != NOT_AVAILABLE)
        lines = [
            f"uuid {uuid or self.uuid(index)}",
            f"name {name}",
            f"memory {memory} {used}",
            "mig 1" if mig else f"busy {min(sum(x.busy for x in processes), 100)}",
            *(f"compute {x.pid} {x.memory}" for x in processes if x.computes),
            *(f"graphics {x.pid} {x.memory}" for x in processes if x.draws),
            *(f"sample {x.pid} {x.busy}" for x in processes if x.busy),
            *_failures(fail),
        ]
        self._write(str(index), lines)

    @staticmethod
    def uuid(index):
        return f"GPU-{index}abcdef0-1111-2222-3333-444444444444"

    def _write(self, name, lines):
        (new := self.folder / "new").write_text("".join(f"{line}\n" for line in lines))
        new.replace(self.folder / name)


def _failures(fail):
    return [f"fail {call} {code}" for call, code in (fail or {}).items()]
