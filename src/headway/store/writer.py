"""Every write to the state file. Each is one transaction, on disk before it returns."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import msgspec

from headway import text
from headway.core.events import Changes
from headway.core.state.history import AttemptUpdate, History
from headway.core.state.job import Job
from headway.model.commands import Definition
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
ATTEMPT_COLUMNS = (
    "job",
    "task",
    "number",
    "worker",
    "needs",
    "gpus",
    "time_limit",
    "started",
    "placed",
    "ended",
    "exit_code",
    "signal",
    "failure",
    "message",
    "peak_memory",
    "interrupted",
    "stdout",
    "stderr",
    "checkpointed",
    "partial_outputs",
)
_WRITE_ATTEMPT = (
    f"REPLACE INTO attempts ({', '.join(ATTEMPT_COLUMNS)}) "
    f"VALUES ({', '.join('?' for _ in ATTEMPT_COLUMNS)})"
)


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
            self._write_jobs(changes)
            self._write_history(changes.history)
            database.executemany(
                "REPLACE INTO bookings VALUES (?, ?, ?)",
                ((id, _json(x), x.ended) for id, x in changes.bookings.items()),
            )
            self._replace("leases", "id", changes.leases, msgspec.msgpack.encode)
            self._replace("reservations", "id", changes.reservations, msgspec.msgpack.encode)
            self._replace("usage", "user", changes.usage, _json)
            self._replace("workers", "identity", changes.workers, _json)
            ledger.enter(database, changes)
            if changes.sites or changes.pilots:
                pilots.enter(database, changes)
            if any(x and x.profile.run_as_user for x in changes.workers.values()):
                database.execute("UPDATE meta SET run_as_user = 1")
            if changes.roster_version:
                version = _json(changes.roster_version)
                database.execute("UPDATE meta SET roster_version = ?", (version,))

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

    def _write_jobs(self, changes: Changes) -> None:
        database = self._database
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

    def _write_history(self, history: History) -> None:
        """History is stored as sentences, since no decision reads it back."""
        database = self._database
        database.executemany(_WRITE_ATTEMPT, map(_attempt_row, history.attempts))
        if history.output_stamps:
            database.executemany(
                "REPLACE INTO output_stamps VALUES (?, ?, ?)",
                (
                    (job, index, msgspec.msgpack.encode(stamps))
                    for (job, index), stamps in history.output_stamps.items()
                ),
            )
        database.executemany(
            "INSERT INTO notes VALUES (?, ?, ?, ?)",
            (
                (note.job, note.at, text.describe_event(note.event), note.event.code)
                for note in history.notes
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


def _attempt_row(update: AttemptUpdate) -> tuple[object, ...]:
    attempt, outcome = update.attempt, update.attempt.outcome
    placed = text.describe_placement(update.placement) if update.placement else ""
    start = (
        attempt.job,
        attempt.index,
        attempt.number,
        attempt.worker,
        _json(attempt.needs),
        ",".join(attempt.gpus),
        attempt.time,
        attempt.started,
        placed,
    )
    if outcome is None:
        return start + (None,) * (len(ATTEMPT_COLUMNS) - len(start))
    return (
        *start,
        outcome.ended,
        outcome.exit_code,
        outcome.signal,
        outcome.failure,
        text.describe_ending(outcome.message, update.remarks),
        outcome.peak_memory,
        outcome.interrupted,
        outcome.stdout,
        outcome.stderr,
        outcome.checkpointed,
        outcome.partial_outputs,
    )
