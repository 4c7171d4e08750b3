"""What a worker is started with."""

import os

from msgspec import Struct

from headway.model.messages import Profile
from headway.model.options import WorkerOptions
from headway.model.resources import Offer


class WorkerSpec(Struct, frozen=True):
    """What a worker is to be."""

    cluster: str
    name: str
    offer: Offer
    options: WorkerOptions


class WorkerConfig(Struct, frozen=True, array_like=True, tag=True):
    """`scratch` is a folder in which any account can make one of its own."""

    profile: Profile
    scratch: str
    cluster: str
    ships: bool
    cache_size: int | None = None


def short_hostname() -> str:
    return os.uname().nodename.partition(".")[0]


def scratch_folder(options: WorkerOptions) -> str:
    return os.path.abspath(options.workdir or os.environ.get("TMPDIR") or "/var/tmp")
