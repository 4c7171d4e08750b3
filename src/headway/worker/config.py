"""What a worker is started with."""

import os

from msgspec import Struct

from headway.model.messages import Profile
from headway.model.options import WorkerOptions
from headway.model.resources import Offer


class WorkerSpec(Struct, frozen=True):
    """What an engine asks for when it starts a worker."""

    cluster: str
    name: str
    offer: Offer
    options: WorkerOptions
    gpu_errors: tuple[str, ...] = ()
    """Why GPUs that the machine may have are not in the offer."""


class WorkerConfig(Struct, frozen=True):
    """What the parts of a running worker, and its deputies, need to know."""

    profile: Profile
    cluster: str
    workdir: str
    """The worker's private folder."""
    scratch: str
    """A folder in which any account can make one of its own."""
    home: str | None = None
    """The server's state folder, if this is its local worker."""
    cache_size: int | None = None

    @property
    def sandboxes(self) -> bytes:
        return os.fsencode(os.path.join(self.workdir, "sandboxes"))

    @property
    def cache(self) -> bytes:
        return os.fsencode(os.path.join(self.workdir, "cache"))

    @property
    def scripts(self) -> bytes:
        return os.fsencode(os.path.join(self.workdir, "scripts"))

    @property
    def staged(self) -> str:
        """The folder with a note of each attempt whose files are staged."""
        return os.path.join(self.workdir, "staged")


def short_hostname() -> str:
    return os.uname().nodename.partition(".")[0]


def scratch_folder(options: WorkerOptions) -> str:
    return os.path.abspath(options.workdir or os.environ.get("TMPDIR") or "/var/tmp")
