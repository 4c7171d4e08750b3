"""Going through a whole job for a few columns, and again only where it has changed.

A scan reads the job in blocks of consecutive tasks. Of each it keeps the tasks that match, with
only the cells that were asked for. A later pass reads a block again only if one of its tasks runs,
or has changed its stage or its attempt. A pass goes on for as long as someone asks for it.
"""

import asyncio
import time
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from msgspec import Struct

from headway.core.queries import Job, Stage
from headway.model.cells import as_text, finite_number
from headway.model.jobs import State
from headway.model.limits import MAX_RESULT_COLUMNS
from headway.server.pacing import paced
from headway.server.views.job_page.columns import Batch, Column, TaskSource
from headway.server.views.job_page.filters import Term, matching_places
from headway.server.views.task_table import stages_in

BLOCK_TASKS = 100
_BLOCK_BYTES = 4 << 20
"""Blocks of very wide rows have fewer tasks."""
_LONGEST_TEXT = 300
"""Texts are sorted and plotted by so many characters."""
TASKS_PER_SECOND_OF_REST = 20_000
"""After a pass, a scan rests in proportion to its job: 5 s for 100,000 tasks."""


@dataclass(frozen=True)
class Question:
    """What a scan is for. Callers with the same question share it."""

    job: int
    is_owner: bool
    states: frozenset[State]
    terms: tuple[Term, ...] = ()
    columns: tuple[Column, ...] = ()


class Block(Struct, frozen=True):
    indexes: Sequence[int]
    cells: tuple[list[Any], ...]
    """A list for each of the question's columns."""


class Matches(Struct, frozen=True):
    """What a whole pass has found."""

    blocks: tuple[Block, ...]

    def count(self) -> int:
        return sum(len(block.indexes) for block in self.blocks)

    def indexes(self) -> "array[int]":
        return array("q", chain.from_iterable(block.indexes for block in self.blocks))

    def cells(self, column_number: int) -> list[Any]:
        return list(chain.from_iterable(block.cells[column_number] for block in self.blocks))


class Scan:
    def __init__(self, question: Question, job: Job) -> None:
        self.matches: Matches | None = None
        """It stays the same object until a pass finds something else."""
        self.checked_at = 0.0
        """When the latest whole pass began."""
        self.result_keys: dict[str, bool] = {}
        """Those that a question without columns has met, each with whether it held a number."""
        self.rest_seconds = len(job.tasks) / TASKS_PER_SECOND_OF_REST
        self._question = question
        self._lock = asyncio.Lock()
        self._block_tasks = max(1, min(BLOCK_TASKS, _BLOCK_BYTES // max(job.spec.row_bytes, 1)))
        self._starts = range(0, len(job.tasks), self._block_tasks)
        self._blocks: dict[int, Block] = {}
        self._fingerprints: dict[int, int] = {}
        self._passed = 0
        """How many blocks the present pass has been through."""
        self._has_news = False
        self._began = 0.0
        self._job_ended: float | None = None
        self._rests_until = 0.0

    @property
    def progress(self) -> float:
        return self._passed / len(self._starts)

    async def advance(self, source: TaskSource, seconds: float) -> None:
        """Go on with a pass for about this long, or begin one unless it is time to rest."""
        deadline = time.monotonic() + seconds
        async with self._lock:
            if self._passed == 0:
                ended = source.job.progress.ended
                if ended == self._job_ended and time.monotonic() < self._rests_until:
                    return
                self._began = time.time()
                self._job_ended = ended
            async for start in paced(self._starts[self._passed :]):
                source = source.renewed()
                self._update_block(source, start)
                self._passed += 1
                if time.monotonic() > deadline:
                    break
            if self._passed == len(self._starts):
                self._end_pass()

    def _end_pass(self) -> None:
        if self._has_news:
            self.matches = Matches(tuple(self._blocks.values()))
        self.checked_at = self._began
        self._has_news = False
        self._passed = 0
        self._rests_until = time.monotonic() + self.rest_seconds

    def _update_block(self, source: TaskSource, start: int) -> None:
        job, tasks = source.job, source.job.tasks
        stop = min(start + self._block_tasks, len(tasks))
        stages = bytes(tasks.stages[start:stop])
        fingerprint = hash((stages, tasks.attempts[start:stop].tobytes(), job.progress.paused))
        runs = Stage.RUNNING in stages or Stage.PAUSED in stages
        if self._fingerprints.get(start) == fingerprint and not runs:
            return
        wanted = tasks.runs_in(stages_in(job, self._question.states), range(start, stop))
        indexes = [tasks.indexes[position] for position in chain.from_iterable(wanted)]
        block = self._read(Batch(source, indexes))
        self._fingerprints[start] = fingerprint
        if block != self._blocks.get(start):
            self._blocks[start] = block
            self._has_news = True

    def _read(self, batch: Batch) -> Block:
        columns = self._question.columns
        places = matching_places(batch, self._question.terms)
        if not places:
            return Block((), tuple([] for _ in columns))
        if not columns:
            self._note_result_keys(batch)
        kept = ([_kept(cells[place]) for place in places] for cells in map(batch.cells, columns))
        return Block(array("q", (batch.indexes[place] for place in places)), tuple(kept))

    def _note_result_keys(self, batch: Batch) -> None:
        keys = self.result_keys
        for result in batch.results:
            for key, cell in result.items():
                if not keys.get(key) and (key in keys or len(keys) < MAX_RESULT_COLUMNS):
                    keys[key] = finite_number(cell) is not None


def _kept(cell: object) -> object:
    """A result's cell may be a list of thousands of numbers, which counts as text."""
    if cell is None or isinstance(cell, int | float | State):
        return cell
    return as_text(cell)[:_LONGEST_TEXT]
