"""What a worker and its deputy say to each other."""

from msgspec import Struct

from headway.model.jobs import Outcome, Stream
from headway.model.messages import AttemptKey, Probe, ProbeReply
from headway.worker.state.events import LogSpec, SignalKind, Spawn


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Begin(_Message, frozen=True):
    spawn: Spawn


class Tell(_Message, frozen=True):
    key: AttemptKey
    kind: SignalKind


class Measure(_Message, frozen=True):
    limits: list[tuple[AttemptKey, int]]


class Throttle(_Message, frozen=True):
    """While one of an attempt's logs is `full`, the deputy reads no more for it."""

    key: AttemptKey
    stream: Stream
    full: bool


class Here(_Message, frozen=True):
    pass


class Wrote(_Message, frozen=True):
    log: LogSpec
    data: bytes


class Sizes(_Message, frozen=True):
    memory: list[tuple[AttemptKey, int]]


class Lingers(_Message, frozen=True):
    """The command has exited. What it has left is its `work`, or else is to be ended."""

    key: AttemptKey
    work: bool


class Over(_Message, frozen=True):
    key: AttemptKey
    outcome: Outcome


Instruction = Begin | Tell | Measure | Throttle | Probe
News = Here | Wrote | Sizes | Lingers | Over | ProbeReply
