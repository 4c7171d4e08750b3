"""The bodies of the HTTP API's requests and answers for steps."""

from typing import Annotated

from msgspec import Meta, Struct, field

from headway.model.jobs import Positive, Stream
from headway.model.limits import MAX_NUMBER
from headway.model.requests import Body, Text
from headway.model.steps import PIECE_BYTES, Terminal

_Number = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]


class NewStep(Body, frozen=True):
    """It has one of `argv`, `port` and `console`. The same `key` again gives the same step.

    `index` may be left out if the job has one task. With an `attempt`, it starts only in that one,
    and waits for it if it is paused or has yet to start on this `node`.
    `env` is laid over the task's environment. With `clean_env`, only the variables that say where
    the task runs are kept of that. With `check_only`, a `port` is looked for, and no step is made.
    """

    key: Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)]
    index: _Number | None = None
    node: _Number = 0
    attempt: Positive | None = None
    argv: list[Text] = field(default_factory=list)
    env: dict[str, Text] = field(default_factory=dict)
    clean_env: bool = False
    cwd: Text | None = None
    terminal: Terminal | None = None
    port: Annotated[int, Meta(ge=1, le=65_535)] | None = None
    check_only: bool = False
    console: bool = False


class StepInput(Body, frozen=True):
    """`offset` counts the bytes before `data`. Those that were taken already are skipped."""

    offset: _Number
    data: Annotated[bytes, Meta(max_length=PIECE_BYTES)] = b""
    is_last: bool = False


class StepSignal(Body, frozen=True):
    """It is sent only if its `serial` is higher than that of every signal before it."""

    number: Annotated[int, Meta(ge=1, le=64)]
    serial: Positive


class StepInfo(Struct, frozen=True):
    id: str


class Chunk(Struct, frozen=True):
    stream: Stream
    data: bytes


class StepOutput(Struct, frozen=True):
    """The last has a command's exit code, or the number of its signal, negated."""

    chunks: list[Chunk]
    is_last: bool
    exit_code: int | None


class InputTaken(Struct, frozen=True):
    """`offset` counts all that has been taken. Unless it `is_closed`, send the rest again."""

    offset: int
    is_closed: bool
