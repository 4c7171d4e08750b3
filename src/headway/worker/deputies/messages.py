"""What a worker and its deputy say to each other, after the `WorkerConfig` that comes first."""

from msgspec import Struct

from headway.model.jobs import Outcome, Stream
from headway.model.messages import AttemptKey, Probe, ProbeReply
from headway.worker.state.events import LogSpec, SignalKind, Spawn


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class StartAttempt(_Message, frozen=True):
    spawn: Spawn


class SendSignal(_Message, frozen=True):
    key: AttemptKey
    kind: SignalKind


class MeasureMemory(_Message, frozen=True):
    """Measure these attempts, each given with its memory limit. Answered by `MemoryMeasured`."""

    limits: list[tuple[AttemptKey, int]]


class Throttle(_Message, frozen=True):
    """While one of an attempt's logs is `full`, the deputy reads no more for it."""

    key: AttemptKey
    stream: Stream
    full: bool


class DeputyReady(_Message, frozen=True):
    """The deputy's first message, which shows that sudo has started it."""


class LogWritten(_Message, frozen=True):
    log: LogSpec
    data: bytes


class MemoryMeasured(_Message, frozen=True):
    memory: list[tuple[AttemptKey, int]]


class CommandExited(_Message, frozen=True):
    """A command has exited and left processes: background work, or else leftovers to end."""

    key: AttemptKey
    has_background_work: bool


class AttemptExited(_Message, frozen=True):
    """No process of an attempt is left."""

    key: AttemptKey
    outcome: Outcome


class Logged(_Message, frozen=True):
    """Text for the worker's own log, since a deputy has none."""

    text: str


ToDeputy = StartAttempt | SendSignal | MeasureMemory | Throttle | Probe
FromDeputy = (
    DeputyReady | LogWritten | MemoryMeasured | CommandExited | AttemptExited | Logged | ProbeReply
)
