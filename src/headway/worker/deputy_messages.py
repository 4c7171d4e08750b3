"""What a worker and its deputy say to each other."""

from msgspec import Struct

from headway.model.jobs import Outcome, Stream
from headway.model.messages import Probe, Probed, Profile
from headway.worker.events import Key, Sign, Spawn


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Briefing(_Message, frozen=True):
    """`scratch` is a folder in which any account can make one of its own."""

    profile: Profile
    scratch: str
    cluster: str
    ships: bool
    cache_size: int | None = None


class Begin(_Message, frozen=True):
    spawn: Spawn


class Tell(_Message, frozen=True):
    key: Key
    sign: Sign


class Measure(_Message, frozen=True):
    limits: list[tuple[Key, int]]


class Here(_Message, frozen=True):
    pass


class Wrote(_Message, frozen=True):
    key: Key
    stream: Stream
    data: bytes
    redirected: bool


class Sizes(_Message, frozen=True):
    memory: list[tuple[Key, int]]


class Lingers(_Message, frozen=True):
    key: Key


class Over(_Message, frozen=True):
    key: Key
    outcome: Outcome


Instruction = Begin | Tell | Measure | Probe
News = Here | Wrote | Sizes | Lingers | Over | Probed
