"""Users' addresses, and the messages that wait to be sent to them. `news` adds those."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import json

from headway.model.notifications import Address, Message
from headway.store.database import explained


class Queued(NamedTuple):
    id: int
    due: float
    message: Message
    attempt: tuple[int, int, int] | None
    """The job, the index and the number of the attempt that the message should describe."""


def address_of(database: sqlite3.Connection, user: str) -> Address | None:
    row = database.execute("SELECT address FROM addresses WHERE user = ?", (user,)).fetchone()
    return json.decode(row[0], type=Address) if row else None


class Outbox:
    """Each change is on disk before it returns."""

    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path

    def users(self) -> list[str]:
        with explained(self._path):
            return [user for (user,) in self._database.execute("SELECT user FROM addresses")]

    def address(self, user: str) -> Address | None:
        with explained(self._path):
            return address_of(self._database, user)

    def put(self, address: Address) -> None:
        """The messages that wait for an earlier address stay, and go to this one."""
        with self._transaction():
            self._database.execute(
                "INSERT INTO addresses VALUES (?1, ?2) "
                "ON CONFLICT (user) DO UPDATE SET address = ?2",
                (address.user, json.encode(address).decode()),
            )

    def amend(self, address: Address, done: Sequence[Queued] = ()) -> None:
        """Update an address unless it has been removed, and delete the messages that are done."""
        with self._transaction():
            self._database.execute(
                "UPDATE addresses SET address = ? WHERE user = ?",
                (json.encode(address).decode(), address.user),
            )
            self._database.executemany("DELETE FROM outbox WHERE id = ?", ((x.id,) for x in done))

    def remove(self, user: str) -> None:
        """The messages that wait go with the address."""
        with self._transaction():
            self._database.execute("DELETE FROM addresses WHERE user = ?", (user,))

    def next_due(self, user: str) -> float | None:
        query = "SELECT min(due) FROM outbox WHERE user = ?"
        with explained(self._path):
            due: float | None = self._database.execute(query, (user,)).fetchone()[0]
        return due

    def count_due(self, user: str, now: float) -> int:
        query = "SELECT count(*) FROM outbox WHERE user = ? AND due <= ?"
        with explained(self._path):
            return int(self._database.execute(query, (user, now)).fetchone()[0])

    def due(self, user: str, now: float, most: int) -> list[Queued]:
        """So many of the messages that are due, oldest first."""
        query = """
            SELECT id, due, message, attempt FROM outbox
            WHERE user = ? AND due <= ? ORDER BY due, id LIMIT ?
        """
        with explained(self._path):
            return [
                Queued(
                    id=id,
                    due=due,
                    message=json.decode(message, type=Message),
                    attempt=json.decode(attempt, type=tuple[int, int, int] | None),
                )
                for id, due, message, attempt in self._database.execute(query, (user, now, most))
            ]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with explained(self._path), self._database:
            self._database.execute("BEGIN")
            yield
