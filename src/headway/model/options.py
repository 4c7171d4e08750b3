"""The options of `server start`, which are remembered for automatic restarts."""

from msgspec import Struct


class WorkerOptions(Struct, frozen=True, omit_defaults=True):
    """Resources that are None are detected."""

    name: str | None = None
    cpus: int | None = None
    memory: int | None = None
    gpus: int | None = None
    resources: dict[str, int] = {}
    visible_gpus: str | None = None
    """CUDA_VISIBLE_DEVICES as it was, since the shell that causes a restart may not have it."""


class ServerOptions(Struct, frozen=True, omit_defaults=True):
    no_worker: bool = False
    worker: WorkerOptions = WorkerOptions()
