"""Attempts' results and the versions of their scripts, as they are read for many tasks at once."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct, json

from headway.model.jobs import Attempt
from headway.store.database import explained

decode_scripts = lru_cache(maxsize=64)(json.Decoder(dict[str, str]).decode)


class AttemptRow(Struct, frozen=True, gc=False):
    """The columns of an attempt that a table of tasks needs, as they are stored."""

    task: int
    number: int
    worker: str
    needs: str
    gpus: str
    started: float
    ended: float | None
    exit_code: int | None
    signal: int | None
    failure: str | None
    message: str | None
    peak_memory: int | None
    use: bytes | None
    result: str | None
    result_problem: str | None
    scripts: str | None


def enter(database: sqlite3.Connection, attempts: Iterable[Attempt]) -> None:
    """Keep each version once, so that a job whose scripts never changed is known at a glance."""
    versions = {
        (attempt.job, name, digest)
        for attempt in attempts
        if attempt.outcome
        for name, digest in attempt.outcome.scripts.items()
    }
    if versions:
        database.executemany("INSERT OR IGNORE INTO script_versions VALUES (?, ?, ?)", versions)


class Results:
    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path

    def latest_attempts(self, job: int, indexes: Sequence[int]) -> dict[int, AttemptRow]:
        """The latest attempt of each of these tasks that has had one. The indexes ascend."""
        values: list[object]
        if indexes and indexes[-1] - indexes[0] < len(indexes):  # A scan is quicker than seeks.
            which, values = "BETWEEN ? AND ?", [indexes[0], indexes[-1]]
        else:
            which, values = "IN (SELECT value FROM json_each(?))", [json.encode(indexes).decode()]
        query = f"""
            SELECT {", ".join(AttemptRow.__struct_fields__)} FROM attempts
            WHERE job = ? AND task {which} ORDER BY task, number
        """
        return {row[0]: AttemptRow(*row) for row in self._all(query, job, *values)}

    def changed_scripts(self, job: int) -> list[str]:
        """The scripts of which a job's attempts, the latest or not, have had several versions."""
        query = "SELECT name FROM script_versions WHERE job = ? GROUP BY name HAVING count(*) > 1"
        return [name for (name,) in self._all(query, job)]

    def has_bad_result(self, job: int) -> bool:
        query = """
            SELECT 1 FROM attempts INDEXED BY attempts_with_bad_results
            WHERE job = ? AND result_problem IS NOT NULL LIMIT 1
        """
        return bool(self._all(query, job))

    def _all(self, query: str, *values: object) -> list[Any]:
        with explained(self._path):
            return self._database.execute(query, values).fetchall()
