"""What the caller of a step and the task's deputy say to each other.

A *step* is a command inside a running attempt, a connection to one of its ports, or the input and
the terminal of its own command. Only the two ends know anything of it. The server and the worker
pass each request down and its result up, and may lose either. So every request can be repeated:
input and output go by offset, and signals have serial numbers.
"""

from typing import Annotated

from msgspec import Meta, Struct

from headway.model.jobs import Stream

PIECE_BYTES = 1 << 20
"""The most input or output in one message."""
POLL_SECONDS = 20.0
"""A deputy answers a `Read` or a `Write` within this time, even if it has made no progress."""
ABANDONED_SECONDS = 300.0
"""A step is ended once its caller, who could have reached it, has been silent for this long."""

_Cells = Annotated[int, Meta(ge=0, le=0xFFFF)]


class Terminal(Struct, frozen=True, forbid_unknown_fields=True):
    rows: _Cells
    columns: _Cells


class _Tagged(Struct, frozen=True, array_like=True, tag=True):
    pass


class Exec(_Tagged, frozen=True):
    """Start a command. `env` is laid over the task's, or with `clean_env` over its place's."""

    argv: list[bytes]
    env: dict[bytes, bytes]
    clean_env: bool
    cwd: bytes | None
    terminal: Terminal | None

    def __repr__(self) -> str:
        return f"Exec(argv={self.argv!r})"  # The environment may hold secrets.


class Connect(_Tagged, frozen=True):
    """Connect to a port on which one of the attempt's processes listens."""

    port: int
    check_only: bool = False


class Attach(_Tagged, frozen=True):
    """Take the input, and any terminal, of a command that was submitted with a console."""


class Read(_Tagged, frozen=True):
    """Send the output from this offset on, and forget all before it."""

    offset: int


class Write(_Tagged, frozen=True):
    offset: int
    data: bytes
    is_last: bool


class SendSignal(_Tagged, frozen=True):
    number: int
    serial: int


class Resize(_Tagged, frozen=True):
    terminal: Terminal


class KeepAlive(_Tagged, frozen=True):
    pass


class Close(_Tagged, frozen=True):
    """Kill the step if it still runs, and forget it."""


Opening = Exec | Connect | Attach
StepRequest = Opening | Read | Write | SendSignal | Resize | KeepAlive | Close


class Done(_Tagged, frozen=True):
    pass


class NotYet(_Tagged, frozen=True):
    """The attempt is not running here at this moment. The server knows whether it will."""


class Refused(_Tagged, frozen=True):
    sentence: str


class Gone(_Tagged, frozen=True):
    """There is no such step: it was closed or abandoned, or its deputy has died."""


class Printed(_Tagged, frozen=True):
    """Output. The last has a command's exit code, or the number of its signal, negated."""

    chunks: list[tuple[Stream, bytes]]
    is_last: bool = False
    exit_code: int | None = None


class Written(_Tagged, frozen=True):
    """How much input has been taken in all, and whether any more can be."""

    offset: int
    is_closed: bool


StepResult = Done | NotYet | Refused | Gone | Printed | Written
