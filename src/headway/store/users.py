"""The users other than the server's owner. Of a token, only its hash is kept."""

import sqlite3
from hashlib import sha256
from typing import Any

from msgspec import json

from headway.model.users import Allowance, User
from headway.store.database import explained


class Users:
    """Each change is on disk before it returns."""

    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path

    def all(self) -> list[User]:
        return self._where("1 ORDER BY name")

    def named(self, name: str) -> User | None:
        return next(iter(self._where("name = ?", name)), None)

    def with_token(self, token: bytes) -> User | None:
        return next(iter(self._where("token_hash = ?", sha256(token).digest())), None)

    def shared_accounts(self) -> frozenset[str]:
        return frozenset(user.account for user in self.all() if user.shared_account)

    def put(self, user: User, token: str) -> None:
        hashed = sha256(token.encode()).digest()
        self._run("REPLACE INTO users VALUES (?, ?, ?)", user.name, hashed, _json(user))

    def amend(self, user: User) -> None:
        self._run("UPDATE users SET user = ? WHERE name = ?", _json(user), user.name)

    def remove(self, name: str) -> None:
        """Their address goes first, so that nobody who gets their name can inherit it."""
        self._run("DELETE FROM addresses WHERE user = ?", name)
        self._run("DELETE FROM users WHERE name = ?", name)

    def default_allowance(self) -> Allowance:
        return json.decode(self._run("SELECT allowance FROM meta")[0][0], type=Allowance)

    def set_default_allowance(self, allowance: Allowance) -> None:
        self._run("UPDATE meta SET allowance = ?", _json(allowance))

    def _where(self, condition: str, *values: object) -> list[User]:
        rows = self._run(f"SELECT user FROM users WHERE {condition}", *values)
        with explained(self._path):
            return [json.decode(user, type=User) for (user,) in rows]

    def _run(self, statement: str, *values: object) -> list[Any]:
        with explained(self._path):
            return self._database.execute(statement, values).fetchall()


def _json(value: object) -> str:
    return json.encode(value).decode()
