"""Storing the table of a sweep. A large one takes several commits, which come before its job's.

Until that last commit gives the table its job, nothing reads it. One that never gets a job, as when
the job is refused or the server dies, is deleted by `pruning`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from headway.model.commands import Definition
from headway.model.row_pages import RowPages
from headway.store.transactions import Transactions

STEP_BYTES = 2 << 20


class SweepTables:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._awaiting_job: set[int] = set()

    @contextmanager
    def staging(self) -> Iterator[int]:
        """The id of a new, empty table, which is kept for a job until the context ends."""
        table = self._transactions.run(self._create, may_spend=False)
        self._awaiting_job.add(table)
        try:
            yield table
        finally:
            self._awaiting_job.remove(table)

    def fill(self, table: int, pages: Mapping[int, bytes]) -> Iterator[None]:
        """Store the pages, and yield after each commit."""
        step, size = {}, 0
        for count, (first_row, page) in enumerate(pages.items(), 1):
            step[first_row] = page
            size += len(page)
            if size >= STEP_BYTES or count == len(pages):
                yield self._transactions.run(partial(self._insert, table, step), may_spend=False)
                step, size = {}, 0

    def enter(self, job: int, definition: Definition) -> None:
        """Give a new job its table, if it has one. Call it in the job's own transaction."""
        table = definition.staged_table
        if table is None:
            if not definition.table:
                return
            table = self._create()
            self._insert(table, RowPages.of(definition.table).pages)
        self._database.execute("UPDATE sweep_tables SET job = ? WHERE id = ?", (job, table))

    def find_abandoned(self) -> int | None:
        """A table that has no job, and will get none."""
        jobless = self._transactions.read(
            "SELECT id FROM sweep_tables WHERE job IS NULL LIMIT ?", len(self._awaiting_job) + 1
        )
        return next((id for (id,) in jobless if id not in self._awaiting_job), None)

    def _create(self) -> int:
        table = self._database.execute("INSERT INTO sweep_tables DEFAULT VALUES").lastrowid
        assert table is not None
        return table

    def _insert(self, table: int, pages: Mapping[int, bytes]) -> None:
        self._database.executemany(
            "INSERT INTO row_pages VALUES (?, ?, ?)",
            ((table, first_row, page) for first_row, page in pages.items()),
        )
