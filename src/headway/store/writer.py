"""Every write to the state file. Each is one transaction, on disk before it returns."""

import sqlite3
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec

from headway import text
from headway.core.events import Changes
from headway.core.state.history import AttemptUpdate, History
from headway.core.state.job import Job
from headway.model.commands import Definition
from headway.model.errors import UnavailableError
from headway.model.row_pages import RowPages
from headway.store import ledger, news, pilots, results
from headway.store.database import explained
from headway.store.pages import pack_page
from headway.store.reserve import Reserve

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
    "use",
    "result",
    "result_problem",
    "scripts",
)
_WRITE_ATTEMPT = (
    f"REPLACE INTO attempts ({', '.join(ATTEMPT_COLUMNS)}) "
    f"VALUES ({', '.join('?' for _ in ATTEMPT_COLUMNS)})"
)
_LARGE_TABLES = (
    ("attempts", "task", 100),
    ("output_stamps", "task", 100),
    ("script_versions", "name", 100),
    ("notes", "rowid", 1000),
    ("row_pages", "page", 4),
)
"""The tables that grow with a job's tasks, each with a key and how many rows go in one step."""
_VACUUM_STEP_PAGES = 64

T = TypeVar("T")


class Writer:
    def __init__(
        self, database: sqlite3.Connection, path: str, reserve: Reserve | None = None
    ) -> None:
        self._database = database
        self._path = path
        self._reserve = reserve
        if reserve:
            with explained(path):
                reserve.protect(database)

    def allow_reserve(self) -> None:
        """Have the next few commits stored even on a full disk."""
        if self._reserve:
            with explained(self._path):
                self._reserve.allow(self._database)

    def begin_generation(self, now: float, last_with_folders: int) -> tuple[str, int]:
        """Count a start of the server, and return the cluster's id and the new generation.

        Both counts jump ahead of anything that a restored or replaced file has forgotten.
        """
        self._execute(
            "UPDATE meta SET generation = max(generation + 1, ?), last_job = max(last_job, ?)",
            (int(now), last_with_folders),
        )
        ((cluster, generation),) = self._execute("SELECT cluster, generation FROM meta")
        return cluster, generation

    def commit(self, changes: Changes, definitions: Mapping[int, Definition]) -> None:
        self._transact(
            partial(self._write_changes, changes, definitions), may_spend=not definitions
        )

    def set_run_as_user(self, value: bool) -> None:
        self._execute("UPDATE meta SET run_as_user = ?", (value,))

    def prune(self, ended_before: float, user: str | None = None) -> list[int]:
        """Delete old bookings, and old jobs that no remaining job depends on. Returns the jobs."""
        self.allow_reserve()
        old = self._execute(PRUNABLE, (ended_before, user))
        delete_all = partial(self._database.executemany, "DELETE FROM jobs WHERE id = ?", old)
        try:
            self._transact(delete_all, may_spend=False)
            self._vacuum(0)
        except UnavailableError:
            self._prune_in_steps([id for (id,) in old])
        self._execute(
            "DELETE FROM bookings WHERE ended < ?1 "
            "AND (?2 IS NULL OR json_extract(booking, '$.spec.user') = ?2)",
            (ended_before, user),
        )
        self.allow_reserve()  # What is allowed is counted from the file's size, which has shrunk.
        return [id for (id,) in old]

    def _prune_in_steps(self, jobs: list[int]) -> None:
        """On a full disk, no transaction may change more than the write-ahead log has room for."""
        for job in sorted(jobs, reverse=True):  # A job goes before any that it depends on.
            for table, column, rows in _LARGE_TABLES:
                while self._execute(f"SELECT 1 FROM {table} WHERE job = ? LIMIT 1", (job,)):
                    first = f"SELECT {column} FROM {table} WHERE job = ?1 ORDER BY 1 LIMIT {rows}"
                    self._execute(
                        f"DELETE FROM {table} WHERE job = ?1 AND {column} IN ({first})", (job,)
                    )
            self._execute("DELETE FROM jobs WHERE id = ?", (job,))
        ((unused,),) = self._execute("PRAGMA freelist_count")
        for _ in range(0, unused, _VACUUM_STEP_PAGES):
            self._vacuum(_VACUUM_STEP_PAGES)

    def _vacuum(self, pages: int) -> None:
        """Give so many unused pages back to the file system, or all of them for 0."""
        script = f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint;"
        self._with_room(partial(self._database.executescript, script), may_spend=bool(pages))

    def _execute(self, statement: str, values: tuple[object, ...] = ()) -> list[Any]:
        return self._transact(lambda: self._database.execute(statement, values).fetchall())

    def _transact(self, statements: Callable[[], T], may_spend: bool = True) -> T:
        def transaction() -> T:
            with self._database:
                self._database.execute("BEGIN")
                return statements()

        return self._with_room(transaction, may_spend)

    def _with_room(self, transaction: Callable[[], T], may_spend: bool) -> T:
        with explained(self._path):
            if self._reserve is None:
                return transaction()
            return self._reserve.commit(self._database, transaction, may_spend)

    def _write_changes(self, changes: Changes, definitions: Mapping[int, Definition]) -> None:
        database = self._database
        for id, definition in definitions.items():
            self._define(changes.jobs[id], definition)
        database.execute(
            "UPDATE meta SET (last_job, last_lease, last_booking, last_pilot) = (?, ?, ?, ?) "
            "WHERE (last_job, last_lease, last_booking, last_pilot) != (?1, ?2, ?3, ?4)",
            msgspec.structs.astuple(changes.counters),
        )
        self._write_jobs(changes)
        self._write_history(changes.history)
        news.enter(database, changes)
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

    def _define(self, job: Job, definition: Definition) -> None:
        database, rows = self._database, definition.table
        annotations = _json(job.spec.annotations) if job.spec.annotations else None
        database.execute(
            "INSERT INTO jobs (id, user, name, summary, key, annotations) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (job.id, job.spec.user, job.spec.name, definition.summary, definition.key, annotations),
        )
        command = msgspec.msgpack.encode(definition.command.numbered(job.id))
        submission = _json(definition.submission) if definition.submission else None
        database.execute(
            "INSERT INTO definitions (job, command, submission) VALUES (?, ?, ?)",
            (job.id, command, submission),
        )
        database.executemany(
            "INSERT INTO dependencies VALUES (?, ?)", ((job.id, id) for id in job.spec.dependencies)
        )
        database.executemany(
            "INSERT INTO row_pages VALUES (?, ?, ?)",
            ((job.id, number, page) for number, page in enumerate(RowPages.of(rows).pages)),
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
        results.enter(database, (update.attempt for update in history.attempts))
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
    result = outcome.result
    if result and result.problem:
        outcome = outcome.noting(result.problem)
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
        msgspec.msgpack.encode(outcome.use) if outcome.use else None,
        result.json if result else None,
        result.problem if result else None,
        _json(outcome.scripts) if outcome.scripts else None,
    )
