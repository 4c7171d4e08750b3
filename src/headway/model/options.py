"""The options of workers, servers and clusters. A server remembers its own for restarts."""

from msgspec import Struct

SSH_PORT = 22


class PilotIdentity(Struct, frozen=True):
    """Which pilot a worker is, and the only user whom it serves, if there is such a limit."""

    kind: str
    id: int
    user: str | None = None


class WorkerOptions(Struct, frozen=True, omit_defaults=True):
    """A worker's options. Resources that are None are detected."""

    name: str | None = None
    cpus: int | None = None
    memory: int | None = None
    gpus: int | None = None
    gpu_model: tuple[str, ...] = ()
    gpu_memory: tuple[int, ...] = ()
    """Like `gpu_model`, it has one value for all GPUs, or one for each."""
    resources: dict[str, int] = {}
    visible_gpus: str | None = None
    """CUDA_VISIBLE_DEVICES as it was, since the shell that causes a restart may not have it."""
    visible_amd_gpus: str | None = None
    """Likewise, what ROCm's own variables left."""
    gpu_ignore: tuple[str, ...] = ()
    """Programs, or process ids, that may use a GPU without keeping tasks from it."""
    labels: tuple[str, ...] = ()
    rack: str | None = None
    priority: int | None = None
    workdir: str | None = None
    roots: dict[str, str] = {}
    cache_size: int | None = None
    no_shared_fs: bool = False
    lifetime: float | None = None
    idle_timeout: float | None = None
    run_as_user: bool = False
    ssh_port: int = SSH_PORT
    pilot: PilotIdentity | None = None

    def inherited(self) -> "WorkerOptions":
        """Only the options that were taken from the environment."""
        return WorkerOptions(visible_gpus=self.visible_gpus, visible_amd_gpus=self.visible_amd_gpus)


class ServerOptions(Struct, frozen=True, omit_defaults=True):
    no_worker: bool = False
    worker: WorkerOptions = WorkerOptions()


class ClusterOptions(Struct, frozen=True):
    """Where a cluster listens.

    The options outlast `cluster stop`, so that the next start has the ports that tickets name.
    """

    machine: str
    """The name of the machine that has this address, among those that share the state folder."""
    host: str
    port: int
    api_port: int
    running: bool = True
    stopping: bool = False
    roams: bool = False
    """Whether the cluster was opened for pilots, and may move to any machine and ports."""

    @property
    def address(self) -> str:
        return f"tls://{self._bracketed}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self._bracketed}:{self.api_port}"

    @property
    def _bracketed(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host
