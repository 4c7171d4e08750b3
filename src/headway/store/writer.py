"""Every write to the state file. Each is one transaction, on disk before it returns."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from headway.core.events import Changes
from headway.core.jobs import Job
from headway.model.commands import Command
from headway.model.jobs import Attempt
from headway.store import ledger, pilots
from headway.store.database import explained
from headway.store.pages import pack_page

PAGE_ROWS = 256
PRUNABLE = """
    WITH RECURSIVE kept (id) AS (
        SELECT id FROM jobs WHERE ended IS NULL OR ended >= ? OR user != ?
        UNION SELECT dependency FROM dependencies JOIN kept ON job = id
    )
    SELECT id FROM jobs EXCEPT SELECT id FROM kept
"""


class Definition(Struct, frozen=True):
    """What is stored about a new job that the scheduler never sees."""

    command: Command
    summary: str
    rows: Sequence[list[bytes]] = ()
    key: str | None = None


class Writer:
    def __init__(self, database: sqlite3.Connection, path: str) -> None:
        self._database = database
        self._path = path

    def begin_generation(self, now: float, last_with_folders: int) -> tuple[str, int]:
        """Count a start of the server, and return the cluster's id and the new generation.

        Both counts jump ahead of anything that a restored or replaced file has forgotten.
        """
        with self._transaction() as database:
            database.execute(
                "UPDATE meta SET generation = max(generation + 1, ?), last_job = max(last_job, ?)",
                (int(now), last_with_folders),
            )
            cluster, generation = database.execute(
                "SELECT cluster, generation FROM meta"
            ).fetchone()
        return cluster, generation

    def commit(self, changes: Changes, definitions: Mapping[int, Definition]) -> None:
        with self._transaction() as database:
            for id, definition in definitions.items():
                self._define(changes.jobs[id], definition)
            database.execute(
                "UPDATE meta SET (last_job, last_lease, last_booking, last_pilot) = (?, ?, ?, ?) "
                "WHERE (last_job, last_lease, last_booking, last_pilot) != (?1, ?2, ?3, ?4)",
                msgspec.structs.astuple(changes.counters),
            )
            database.executemany(
                "UPDATE definitions SET spec = ? WHERE job = ?",
                ((_json(changes.jobs[id].spec), id) for id in changes.respecified),
            )
            database.executemany(
                "UPDATE jobs SET state = ?, counts = ?, progress = ?, ended = ? WHERE id = ?",
                (
                    (job.state, _json(job.counts()), _json(job.progress), job.progress.ended, id)
                    for id, job in changes.jobs.items()
                ),
            )
            database.executemany(
                "REPLACE INTO task_pages VALUES (?, ?, ?)",
                (
                    (id, page, pack_page(changes.jobs[id].tasks, page))
                    for id, pages in changes.pages.items()
                    for page in sorted(pages)
                ),
            )
            database.executemany(
                f"REPLACE INTO attempts VALUES ({', '.join('?' * 20)})",
                map(_attempt_row, changes.attempts),
            )
            if changes.output_stamps:
                database.executemany(
                    "REPLACE INTO output_stamps VALUES (?, ?, ?)",
                    (
                        (*task, msgspec.msgpack.encode(x))
                        for task, x in changes.output_stamps.items()
                    ),
                )
            database.executemany(
                "INSERT INTO notes VALUES (?, ?, ?)",
                ((note.job, note.at, note.text) for note in changes.notes),
            )
            database.executemany(
                "REPLACE INTO bookings VALUES (?, ?, ?)",
                ((id, _json(x), x.ended) for id, x in changes.bookings.items()),
            )
            self._replace("leases", "id", changes.leases, msgspec.msgpack.encode)
            self._replace("planned", "id", changes.planned, msgspec.msgpack.encode)
            self._replace("usage", "user", changes.usage, _json)
            self._replace("workers", "identity", changes.workers, _json)
            ledger.enter(database, changes)
            if changes.sites or changes.pilots:
                pilots.enter(database, changes)
            if any(x and x.profile.run_as_user for x in changes.workers.values()):
                database.execute("UPDATE meta SET run_as_user = 1")
            if changes.edition:
                database.execute("UPDATE meta SET edition = ?", (_json(changes.edition),))

    def set_run_as_user(self, value: bool) -> None:
        with self._transaction() as database:
            database.execute("UPDATE meta SET run_as_user = ?", (value,))

    def prune(self, ended_before: float, user: str | None = None) -> list[int]:
        """Delete old bookings, and old jobs that no remaining job depends on. Returns the jobs."""
        with self._transaction() as database:
            old = database.execute(PRUNABLE, (ended_before, user)).fetchall()
            database.executemany("DELETE FROM jobs WHERE id = ?", old)
            database.execute(
                "DELETE FROM bookings WHERE ended < ?1 "
                "AND (?2 IS NULL OR json_extract(booking, '$.spec.user') = ?2)",
                (ended_before, user),
            )
        with explained(self._path):
            database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
        return [id for (id,) in old]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with explained(self._path), self._database as database:
            database.execute("BEGIN")
            yield database

    def _define(self, job: Job, definition: Definition) -> None:
        database, rows = self._database, definition.rows
        database.execute(
            "INSERT INTO jobs (id, user, name, summary, key) VALUES (?, ?, ?, ?, ?)",
            (job.id, job.spec.user, job.spec.name, definition.summary, definition.key),
        )
        database.execute(
            "INSERT INTO definitions (job, command) VALUES (?, ?)",
            (job.id, msgspec.msgpack.encode(definition.command.numbered(job.id))),
        )
        database.executemany(
            "INSERT INTO dependencies VALUES (?, ?)", ((job.id, id) for id in job.spec.dependencies)
        )
        database.executemany(
            "INSERT INTO row_pages VALUES (?, ?, ?)",
            (
                (
                    job.id,
                    start // PAGE_ROWS,
                    msgspec.msgpack.encode(rows[start : start + PAGE_ROWS]),
                )
                for start in range(0, len(rows), PAGE_ROWS)
            ),
        )

    def _replace(
        self,
        table: str,
        key: str,
        values: Mapping[int, object] | Mapping[str, object],
        encode: Callable[[object], object],
    ) -> None:
        for id, value in values.items():
            if value is None:
                self._database.execute(f"DELETE FROM {table} WHERE {key} = ?", (id,))
            else:
                self._database.execute(f"REPLACE INTO {table} VALUES (?, ?)", (id, encode(value)))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _attempt_row(attempt: Attempt) -> tuple[object, ...]:
    *outcome, checkpointed, partial_outputs = (
        msgspec.structs.astuple(attempt.outcome)[1:] if attempt.outcome else (None,) * 11
    )
    return (
        attempt.job,
        attempt.index,
        attempt.number,
        attempt.worker,
        _json(attempt.needs),
        ",".join(attempt.gpus),
        attempt.time,
        attempt.started,
        *outcome,
        attempt.placed,
        checkpointed,
        partial_outputs,
    )
