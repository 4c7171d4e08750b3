"""Searching all the jobs that are stored, in order of their numbers.

It reads only what every user may see: a job's number, name, user, state, times and command line.
"""

import sqlite3
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, msgpack
from msgspec.structs import asdict

from headway.model.jobs import State
from headway.model.text import readable
from headway.store.database import explained

STEP_JOBS = 500

Direction = Literal["older", "newer"]


class JobSearch(Struct, frozen=True, kw_only=True):
    """The jobs that meet all that is given."""

    text: str = ""
    """Each of its words is the job's number, or is in its name, user or command, in any case."""
    user: str | None = None
    state: State | None = None
    unfinished: bool = False
    since: float | None = None
    until: float | None = None
    """They were submitted from `since` on, and before `until`."""


class _Arguments(Struct):
    """The field of a `Command` that holds its command line."""

    argv: tuple[bytes, ...]


_decode_arguments = msgpack.Decoder(_Arguments).decode
_MEETS_FILTERS = """
    user = coalesce(:user, user)
    AND state = coalesce(:state, state)
    AND (NOT :unfinished OR ended IS NULL)
    AND (:since IS NULL OR json_extract(progress, '$.submitted') >= :since)
    AND (:until IS NULL OR json_extract(progress, '$.submitted') < :until)
"""
_STEP = f"SELECT id, name, user, summary, {_MEETS_FILTERS} FROM jobs"
_STEPS = {
    "older": f"{_STEP} WHERE id < :cursor ORDER BY id DESC LIMIT :most",
    "newer": f"{_STEP} WHERE id > :cursor ORDER BY id LIMIT :most",
}


class JobSearcher:
    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path

    def matches(self, search: JobSearch, direction: Direction, cursor: int) -> Iterator[int | None]:
        """The jobs that match, going on from the number `cursor`, which is left out.

        It yields None after each short piece of work, so that the caller can pause there.
        """
        words = search.text.casefold().split()
        while True:
            values = asdict(search) | {"cursor": cursor, "most": STEP_JOBS}
            with explained(self._path):
                rows = self._database.execute(_STEPS[direction], values).fetchall()
            if not rows:
                return
            for id, name, user, summary, meets_filters in rows:
                if not meets_filters:
                    continue
                listed = f"{name} {user} {summary}".casefold()
                missing = [word for word in words if word not in listed and word != str(id)]
                if not missing:
                    yield id
                elif _is_inexact(summary):
                    command = self._command_line(id).casefold()
                    yield id if all(word in command for word in missing) else None
            cursor = rows[-1][0]
            yield None

    def _command_line(self, id: int) -> str:
        """It is empty if the job has just been pruned."""
        query = "SELECT command FROM definitions WHERE job = ?"
        with explained(self._path):
            row = self._database.execute(query, (id,)).fetchone()
            return readable(b" ".join(_decode_arguments(row[0]).argv)) if row else ""


def _is_inexact(summary: str) -> bool:
    """Whether a command's summary was cut short, or has an apostrophe escaped for the shell."""
    return summary.endswith("...") or '"\'"' in summary
