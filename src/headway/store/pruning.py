"""Deleting old jobs from the state file, in transactions that are each short.

A job is *dropped* in one transaction, after which no read finds it. The rows that grow with its
tasks are *swept* afterwards. `dropped_jobs` lists the jobs that still have some, so a sweep that is
interrupted is finished by the next. Likewise, `pruned_files` says what each has left outside the
state file, until that has been deleted. No job's number is ever used again.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from headway.model.errors import UnavailableError
from headway.model.limits import MAX_NUMBER
from headway.store.sweep_tables import SweepTables
from headway.store.transactions import Transactions

_JOBS_LOOKED_AT = 1000
_BARS_AT_ONCE = 100
_STEP_SECONDS = 0.01
_VACUUM_PAGES = 512
_VACUUM_PAGES_ON_A_FULL_DISK = 64


class _LargeTable(NamedTuple):
    name: str
    owner: str
    key: str
    rows: int
    """How many are deleted at once. The write-ahead log has room for so many on a full disk."""


_OF_JOBS = (
    _LargeTable("attempts", "job", "task", 100),
    _LargeTable("output_stamps", "job", "task", 100),
    _LargeTable("script_versions", "job", "name", 100),
    _LargeTable("notes", "job", "rowid", 1000),
    _LargeTable("task_pages", "job", "page", 100),
)
_ROW_PAGES = _LargeTable("row_pages", "sweep_table", "first_row", 4)


class Pruner:
    """For one request. If the disk turns out to be full, it goes on in its smallest steps."""

    def __init__(self, transactions: Transactions, tables: SweepTables) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._tables = tables
        self._disk_is_full = False

    def old_jobs(self, ended_before: float, user: str | None) -> Iterator[list[int]]:
        """In pages that may be empty, newest first: so each comes before those it depends on."""
        query = """
            SELECT id, ended < ? AND user = coalesce(?, user) FROM jobs
            WHERE id < ? ORDER BY id DESC LIMIT ?
        """
        below = MAX_NUMBER
        while rows := self._transactions.read(query, ended_before, user, below, _JOBS_LOOKED_AT):
            yield [id for id, is_old in rows if is_old]
            below = rows[-1][0]

    def drop(
        self, jobs: list[int], ended_before: float, files: Mapping[int, bytes] | None = None
    ) -> Iterator[int]:
        """Yield each job that is dropped: all but those that another needs, or that run again.

        Its record in `files` is kept for `files_left`, unless the disk is full.
        """
        with self._noticing_a_full_disk():
            if not self._disk_is_full:
                yield from self._drop(jobs, ended_before, files or {})
                return
        for job in jobs:
            yield from self._drop([job], ended_before, {})

    def files_left(self, user: str | None) -> Iterator[list[tuple[int, bytes]]]:
        """The dropped jobs whose files may still be there, with their records, in pages."""
        query = """
            SELECT job, files FROM pruned_files WHERE job > ? AND user = coalesce(?, user)
            ORDER BY job LIMIT ?
        """
        above = 0
        while rows := self._transactions.read(query, above, user, _JOBS_LOOKED_AT):
            yield rows
            above = rows[-1][0]

    def forget_files(self, jobs: list[int]) -> Iterator[None]:
        """These jobs' files have been deleted. Yields after each commit."""
        statement = "DELETE FROM pruned_files WHERE job IN (SELECT value FROM json_each(?))"
        for start in range(0, len(jobs), _JOBS_LOOKED_AT):
            with suppress(UnavailableError):  # The next prune then finds that they are gone.
                self._transactions.execute(statement, str(jobs[start : start + _JOBS_LOOKED_AT]))
            yield

    def drop_bookings(self, ended_before: float, user: str | None) -> None:
        self._transactions.allow_reserve()
        self._transactions.execute(
            "DELETE FROM bookings WHERE ended < ?1 "
            "AND (?2 IS NULL OR json_extract(booking, '$.spec.user') = ?2)",
            ended_before,
            user,
        )

    def drop_past_work(self, ended_before: float, user: str | None) -> Iterator[None]:
        """Delete the calendar's bars, except those of jobs that stay. Yields after each commit."""
        query = """
            SELECT rowid, ended < ? AND user = coalesce(?, user)
                AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = past_work.job)
            FROM past_work WHERE rowid > ? ORDER BY rowid LIMIT ?
        """
        statement = """
            DELETE FROM past_work WHERE rowid IN (SELECT value FROM json_each(?)) AND ended < ?
        """
        above = 0
        while rows := self._transactions.read(query, ended_before, user, above, _BARS_AT_ONCE):
            if old := [rowid for rowid, is_old in rows if is_old]:
                self._transactions.allow_reserve()
                self._transactions.execute(statement, str(old), ended_before)
            above = rows[-1][0]
            yield

    def sweep(self) -> Iterator[None]:
        """Delete all that belongs to no job, and give its room back. Yields after each commit."""
        transactions = self._transactions
        while self._has_leftovers():
            with self._noticing_a_full_disk():
                step = self._delete_some if self._disk_is_full else self._delete_for_a_while
                transactions.run(step, may_spend=self._disk_is_full)
            yield
        ((unused,),) = transactions.read("PRAGMA freelist_count")
        while unused > 0:
            with self._noticing_a_full_disk():
                pages = _VACUUM_PAGES_ON_A_FULL_DISK if self._disk_is_full else _VACUUM_PAGES
                transactions.vacuum(pages, may_spend=self._disk_is_full)
                unused -= pages
            yield

    @contextmanager
    def _noticing_a_full_disk(self) -> Iterator[None]:
        """The first step that fails is no error. The later ones are small, and use the reserve."""
        try:
            yield
        except UnavailableError:
            if self._disk_is_full:
                raise
            self._disk_is_full = True
            self._transactions.allow_reserve()

    def _drop(self, jobs: list[int], ended_before: float, files: Mapping[int, bytes]) -> list[int]:
        def drop_each() -> list[int]:
            return [job for job in jobs if self._drop_one(job, files.get(job), ended_before)]

        self._database.execute("PRAGMA foreign_keys = OFF")  # Or all their rows would go at once.
        try:
            return self._transactions.run(drop_each, may_spend=self._disk_is_full)
        finally:
            self._database.execute("PRAGMA foreign_keys = ON")

    def _drop_one(self, job: int, files: bytes | None, ended_before: float) -> bool:
        execute = self._database.execute
        statement = """
            DELETE FROM jobs WHERE id = ?1 AND ended < ?2
            AND NOT EXISTS (SELECT 1 FROM dependencies WHERE dependency = ?1)
        """
        owner = execute("SELECT user FROM jobs WHERE id = ?", (job,)).fetchone()
        if not execute(statement, (job, ended_before)).rowcount:
            return False
        if files:
            execute("INSERT INTO pruned_files VALUES (?, ?, ?)", (job, *owner, files))
        execute("DELETE FROM definitions WHERE job = ?", (job,))
        execute("DELETE FROM dependencies WHERE job = ?", (job,))
        execute("UPDATE sweep_tables SET job = NULL WHERE job = ?", (job,))
        execute("INSERT INTO dropped_jobs VALUES (?)", (job,))
        return True

    def _has_leftovers(self) -> bool:
        return self._find_dropped() is not None or self._tables.find_abandoned() is not None

    def _find_dropped(self) -> int | None:
        job: int | None = self._transactions.read("SELECT max(job) FROM dropped_jobs")[0][0]
        return job

    def _delete_for_a_while(self) -> None:
        until = time.monotonic() + _STEP_SECONDS
        while self._delete_some() and time.monotonic() < until:
            pass

    def _delete_some(self) -> bool:
        """Returns False if nothing was left."""
        if (job := self._find_dropped()) is not None:
            if all(self._empty(table, job) for table in _OF_JOBS):
                self._database.execute("DELETE FROM dropped_jobs WHERE job = ?", (job,))
        elif (id := self._tables.find_abandoned()) is not None:
            if self._empty(_ROW_PAGES, id):
                self._database.execute("DELETE FROM sweep_tables WHERE id = ?", (id,))
        else:
            return False
        return True

    def _empty(self, table: _LargeTable, owner: int) -> bool:
        """Delete an owner's first few rows, and say whether those were its last."""
        rows = f"FROM {table.name} WHERE {table.owner} = ?1"
        first = f"SELECT {table.key} {rows} ORDER BY 1 LIMIT {table.rows}"
        deleted = self._database.execute(f"DELETE {rows} AND {table.key} IN ({first})", (owner,))
        return deleted.rowcount < table.rows
