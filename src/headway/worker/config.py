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


class WorkerConfig(Struct, frozen=True, array_like=True, tag=True):
    """What the parts of a running worker need to know. It is also a deputy's first message."""

    profile: Profile
    scratch: str
    """A folder in which any account can make one of its own."""
    cluster: str
    ships_output: bool
    """Whether output is sent to the server, since the worker cannot write the state folder."""
    cache_size: int | None = None


def short_hostname() -> str:
    return os.uname().nodename.partition(".")[0]


def scratch_folder(options: WorkerOptions) -> str:
    return os.path.abspath(options.workdir or os.environ.get("TMPDIR") or "/var/tmp")
