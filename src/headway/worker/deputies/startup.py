"""The one exchange on a deputy's standard input and output, by which it is told what to be.

These two messages never change, since the deputy may be of a newer installation than its worker.
"""

from msgspec import Raw, Struct

from headway.worker.config import WorkerConfig


class Serve(Struct, frozen=True, array_like=True, tag=True):
    """Listen, and run attempts. If the deputy speaks this `protocol`, it can read `config`."""

    protocol: int
    config: Raw


class Answer(Struct, frozen=True):
    """The deputy listens, unless there is a `problem`, which is a clause."""

    problem: str | None = None


class DeputyConfig(Struct, frozen=True):
    id: str
    worker: WorkerConfig
    worker_uid: int
    predecessor: str | None = None
