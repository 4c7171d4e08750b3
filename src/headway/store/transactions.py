"""Transactions on the state file. Each is on disk before it returns, and may use the reserve."""

import sqlite3
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from headway.store.database import explained
from headway.store.reserve import Reserve

T = TypeVar("T")


class Transactions:
    def __init__(self, database: sqlite3.Connection, path: str, reserve: Reserve | None) -> None:
        self.database = database
        self._path = path
        self._reserve = reserve
        if reserve:
            with explained(path):
                reserve.protect(database)

    def allow_reserve(self) -> None:
        """Have the next few commits stored even on a full disk."""
        if self._reserve:
            with explained(self._path):
                self._reserve.allow(self.database)

    def read(self, query: str, *values: object) -> list[Any]:
        with explained(self._path):
            return self.database.execute(query, values).fetchall()

    def execute(self, statement: str, *values: object) -> None:
        self.run(lambda: self.database.execute(statement, values).fetchall())

    def run(self, statements: Callable[[], T], may_spend: bool = True) -> T:
        """On a full disk, `statements` may be rolled back and called again."""

        def transaction() -> T:
            with self.database:
                self.database.execute("BEGIN")
                return statements()

        return self._with_room(transaction, may_spend)

    def vacuum(self, pages: int, may_spend: bool) -> None:
        """Give so many unused pages back to the file system."""
        script = f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint;"
        self._with_room(partial(self.database.executescript, script), may_spend)

    def _with_room(self, transaction: Callable[[], T], may_spend: bool) -> T:
        with explained(self._path):
            if self._reserve is None:
                return transaction()
            return self._reserve.commit(self.database, transaction, may_spend)
