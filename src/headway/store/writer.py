"""Every write to the state file. Each is one transaction, on disk before it returns."""

import sqlite3
from collections.abc import Callable, Container, Mapping
from functools import partial
from itertools import starmap

import msgspec

from headway import text
from headway.core.events import Changes
from headway.core.reasons.story import FailedFirstOn
from headway.core.state.history import AttemptUpdate, History
from headway.core.state.job import Job
from headway.model.commands import Definition
from headway.store import ledger, news, pilots, results
from headway.store.gpu_use import GpuUseTable
from headway.store.pages import pack_page
from headway.store.past_work import PastWorkTable
from headway.store.pruning import Pruner
from headway.store.reserve import Reserve
from headway.store.sweep_tables import SweepTables
from headway.store.transactions import Transactions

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
    "failed_first_on",
)
_WRITE_ATTEMPT = (
    f"REPLACE INTO attempts ({', '.join(ATTEMPT_COLUMNS)}) "
    f"VALUES ({', '.join('?' for _ in ATTEMPT_COLUMNS)})"
)


class Writer:
    def __init__(
        self, database: sqlite3.Connection, path: str, reserve: Reserve | None = None
    ) -> None:
        self._database = database
        self._transactions = Transactions(database, path, reserve)
        self.sweep_tables = SweepTables(self._transactions)
        self.past_work = PastWorkTable(self._transactions)
        self.gpu_use = GpuUseTable(self._transactions)

    def allow_reserve(self) -> None:
        self._transactions.allow_reserve()

    def pruner(self) -> Pruner:
        return Pruner(self._transactions, self.sweep_tables)

    def begin_generation(self, now: float, last_with_folders: int) -> tuple[str, int]:
        """Count a start of the server, and return the cluster's id and the new generation.

        Both counts jump ahead of anything that a restored or replaced file has forgotten.
        """
        self._transactions.execute(
            "UPDATE meta SET generation = max(generation + 1, ?), last_job = max(last_job, ?)",
            int(now),
            last_with_folders,
        )
        ((cluster, generation),) = self._transactions.read("SELECT cluster, generation FROM meta")
        return cluster, generation

    def commit(self, changes: Changes, definitions: Mapping[int, Definition]) -> None:
        self._transactions.run(
            partial(self._write_changes, changes, definitions), may_spend=not definitions
        )

    def set_run_as_user(self, value: bool) -> None:
        self._transactions.execute("UPDATE meta SET run_as_user = ?", value)

    def _write_changes(self, changes: Changes, definitions: Mapping[int, Definition]) -> None:
        database = self._database
        if definitions:
            self._define([(changes.jobs[id], each) for id, each in definitions.items()])
        database.execute(
            "UPDATE meta SET (last_job, last_lease, last_booking, last_pilot) = (?, ?, ?, ?) "
            "WHERE (last_job, last_lease, last_booking, last_pilot) != (?1, ?2, ?3, ?4)",
            msgspec.structs.astuple(changes.counters),
        )
        for id in changes.respecified - definitions.keys():
            spec = _json(changes.jobs[id].spec)
            database.execute("UPDATE definitions SET spec = ? WHERE job = ?", (spec, id))
        self._write_jobs(changes, new=definitions)
        self._write_history(changes.history)
        news.enter(database, changes)
        for id, booking in changes.bookings.items():
            row = (id, _json(booking), booking.ended)
            database.execute("REPLACE INTO bookings VALUES (?, ?, ?)", row)
        self._replace("leases", "id", changes.leases, msgspec.msgpack.encode)
        self._replace("reservations", "id", changes.reservations, msgspec.msgpack.encode)
        self._replace("usage", "user", changes.usage, _json)
        self._replace("workers", "identity", changes.workers, _json)
        ledger.enter(database, changes)
        self.past_work.enter(changes)
        if changes.sites or changes.pilots:
            pilots.enter(database, changes)
        if any(x and x.profile.run_as_user for x in changes.workers.values()):
            database.execute("UPDATE meta SET run_as_user = 1")
        if changes.roster_version:
            version = _json(changes.roster_version)
            database.execute("UPDATE meta SET roster_version = ?", (version,))

    def _define(self, new: list[tuple[Job, Definition]]) -> None:
        database = self._database
        database.executemany(
            "INSERT INTO jobs (id, user, name, summary, key, annotations, state, counts, progress, "
            "ended) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            starmap(_job_row, new),
        )
        database.executemany(
            "INSERT INTO definitions (job, spec, command, submission, payload, snapshot) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            starmap(_definition_row, new),
        )
        database.executemany(
            "INSERT INTO dependencies VALUES (?, ?)",
            ((job.id, id) for job, _ in new for id in job.spec.dependencies),
        )
        for job, definition in new:
            self.sweep_tables.enter(job.id, definition)

    def _write_jobs(self, changes: Changes, new: Container[int]) -> None:
        database = self._database
        database.executemany(
            "UPDATE jobs SET state = ?, counts = ?, progress = ?, ended = ? WHERE id = ?",
            ((*_status(job), id) for id, job in changes.jobs.items() if id not in new),
        )
        database.executemany(
            "INSERT INTO task_pages VALUES (?, ?, ?) "
            "ON CONFLICT (job, page) DO UPDATE SET data = excluded.data",
            (
                (id, page, pack_page(changes.jobs[id].tasks, page))
                for id, pages in changes.pages.items()
                for page in sorted(pages)
            ),
        )

    def _write_history(self, history: History) -> None:
        """History is stored as sentences, since no decision reads it back."""
        database = self._database
        # A short attempt starts and ends in one turn, and only the last of its updates counts.
        latest = {(x.attempt.job, x.attempt.index, x.attempt.number): x for x in history.attempts}
        database.executemany(_WRITE_ATTEMPT, map(_attempt_row, latest.values()))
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


def _job_row(job: Job, definition: Definition) -> tuple[object, ...]:
    spec = job.spec
    annotations = _json(spec.annotations) if spec.annotations else None
    listed = (job.id, spec.user, spec.name, definition.summary, definition.key, annotations)
    return listed + _status(job)


def _status(job: Job) -> tuple[object, ...]:
    return job.state, _json(job.counts()), _json(job.progress), job.progress.ended


def _definition_row(job: Job, definition: Definition) -> tuple[object, ...]:
    command = definition.command.numbered(job.id)
    submission = _json(definition.submission) if definition.submission else None
    snapshot = command.snapshot and command.snapshot.home + command.snapshot.id.encode()
    encoded = msgspec.msgpack.encode(command)
    return job.id, _json(job.spec), encoded, submission, command.payload, snapshot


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
        next((x.worker for x in update.remarks if isinstance(x, FailedFirstOn)), None),
    )
