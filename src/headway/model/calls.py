"""What the client and the server say about jobs whose tasks call a Python function.

Such a job names a *payload*, which has the function and the arguments of each call. Task N makes
call N, and sends back a *reply*. The server stores both as bytes, and never looks into them.
"""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

from headway.model.jobs import Failure, Positive, State
from headway.model.requests import Body, PayloadId

MAX_JOBS_PER_REQUEST = 500


class Phase(IntEnum):
    """How far a call has come. Like a future, it never goes back, even if its task runs again."""

    PENDING = 0
    STARTED = 1
    """Its task has been sent to a worker, and so may have begun."""
    ENDED = 2


class KnownCalls(Body, frozen=True):
    """What the caller knows of a job's calls: a byte for each, with its `Phase`."""

    job: Positive
    payload: PayloadId
    phases: bytes


class CallsQuery(Body, frozen=True):
    jobs: Annotated[list[KnownCalls], Meta(max_length=MAX_JOBS_PER_REQUEST)]


class CallUpdate(Struct, frozen=True, omit_defaults=True):
    """A call that has come further than the caller knew. One that has ended says how."""

    job: int
    index: int
    state: State
    attempt: int = 0
    failure: Failure | None = None
    has_reply: bool = False
    reply: bytes | None = None
    """The reply itself, if it is short."""


class CallUpdates(Struct, frozen=True):
    """`gone` has the jobs that are no longer stored. With `has_more`, ask again at once."""

    updates: list[CallUpdate]
    gone: list[int]
    has_more: bool


class ChangedJobs(Struct, frozen=True):
    """The caller's jobs that have changed since a cursor, or null if any of them may have."""

    jobs: list[int] | None
    cursor: str
