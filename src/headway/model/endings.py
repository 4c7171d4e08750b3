"""Hearing which jobs have ended."""

from msgspec import Struct


class Endings(Struct, frozen=True):
    """The jobs that have ended since a cursor, and the cursor for the next request.

    `jobs` is null if that is not known: the cursor was empty, too old, or an earlier server's.
    """

    jobs: list[int] | None
    cursor: str
