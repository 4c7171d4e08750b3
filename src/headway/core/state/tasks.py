"""The state of every task of a job, at five bytes a task and with no object for any of them.

A task's stage is its public state, with the distinctions that only the scheduler needs:

    BLOCKED ──▶ READY ──▶ QUEUED ──▶ RUNNING ──▶ SUCCEEDED
     │   ▲        ▲          │        │   ▲  ╲
     ▼   │        └──────────┴────────┤   │   ▶ FAILED
    SKIPPED     returned, lost, retry ▼   │
                                      PAUSED

Any unfinished task can also be CANCELLED by its user or ABANDONED at `--max-failures`, and `retry`
or `requeue` takes a task that has finished back to BLOCKED. `_NEXT` has every transition.
"""

import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from math import ceil
from typing import Protocol

from headway.model.indexes import Indexes
from headway.model.jobs import State

PAGE_TASKS = 2048
"""Tasks are stored in pages, so that a commit writes only those that changed."""


class Stage(IntEnum):
    """These numbers are stored: add to them, and change none."""

    BLOCKED = 0
    READY = 1
    QUEUED = 2
    RUNNING = 3
    PAUSED = 4
    SUCCEEDED = 5
    FAILED = 6
    CANCELLED = 7
    ABANDONED = 8
    SKIPPED = 9


STAGES = tuple(Stage)
UNSENT = (Stage.BLOCKED, Stage.READY)
SENT = (Stage.QUEUED, Stage.RUNNING, Stage.PAUSED)
UNFINISHED = (*UNSENT, *SENT)
UNSUCCESSFUL = (Stage.FAILED, Stage.CANCELLED, Stage.ABANDONED, Stage.SKIPPED)
STATE_OF = {
    Stage.BLOCKED: State.WAITING,
    Stage.READY: State.WAITING,
    Stage.QUEUED: State.WAITING,
    Stage.RUNNING: State.RUNNING,
    Stage.PAUSED: State.PAUSED,
    Stage.SUCCEEDED: State.SUCCEEDED,
    Stage.FAILED: State.FAILED,
    Stage.CANCELLED: State.CANCELLED,
    Stage.ABANDONED: State.CANCELLED,
    Stage.SKIPPED: State.SKIPPED,
}

_SAME_STAGE = re.compile(b"|".join(re.escape(bytes([stage])) + b"+" for stage in STAGES))
_TASKS_MOVED_AT_ONCE = 1 << 16
_DROPPED = {Stage.CANCELLED, Stage.ABANDONED}
_BACK_FROM_WORKER = {Stage.READY, Stage.SUCCEEDED, Stage.FAILED, *_DROPPED}
_NEXT: dict[Stage, set[Stage]] = {
    Stage.BLOCKED: {Stage.READY, Stage.SKIPPED, *_DROPPED},
    Stage.READY: {Stage.QUEUED, *_DROPPED},
    Stage.QUEUED: {Stage.RUNNING, *_BACK_FROM_WORKER},
    Stage.RUNNING: {Stage.PAUSED, *_BACK_FROM_WORKER},
    Stage.PAUSED: {Stage.RUNNING, *_BACK_FROM_WORKER},
    Stage.SUCCEEDED: {Stage.BLOCKED},
    Stage.FAILED: {Stage.BLOCKED},
    Stage.CANCELLED: {Stage.BLOCKED},
    Stage.ABANDONED: {Stage.BLOCKED},
    Stage.SKIPPED: {Stage.BLOCKED, Stage.READY, *_DROPPED},
}


def _each_moved(stages: bytearray, sources: Collection[Stage], targets: bytes) -> bytearray:
    """Each task's target if it is in one of these stages, and else its own, with no loop on tasks.

    A stage fits in four bits, so a task's two make one byte, which a table turns into the result.
    """
    table = bytes(new if old in sources else old for old in range(16) for new in range(16))
    moved = stages.copy()
    for start in range(0, len(stages), _TASKS_MOVED_AT_ONCE):
        part = slice(start, start + _TASKS_MOVED_AT_ONCE)
        old, new = stages[part], targets[part]
        if old != new:
            pairs = int.from_bytes(old) << 4 | int.from_bytes(new)
            moved[part] = pairs.to_bytes(len(old)).translate(table)
    return moved


class Watcher(Protocol):
    """Is told of each change to a job's tasks, once it has been made."""

    def on_moved(self, position: int, old: Stage, new: Stage) -> None: ...

    def on_many_moved(self) -> None: ...

    def on_memory_raised(self, position: int) -> None: ...


class Tasks:
    """`stages`, `attempts` and `raised_memory` are by position; methods take and give indexes."""

    __slots__ = (
        "_changed_pages",
        "_first_ready",
        "_watcher",
        "attempts",
        "counts",
        "indexes",
        "raised_memory",
        "stages",
    )

    def __init__(
        self,
        indexes: Indexes,
        stored: "tuple[bytearray, array[int]] | None" = None,
        raised_memory: dict[int, int] | None = None,
    ) -> None:
        self.indexes = indexes
        self.stages, self.attempts = stored or (
            bytearray(len(indexes)),
            array("I", [0]) * len(indexes),
        )
        self.raised_memory = raised_memory or {}
        """What each task that has run out of memory is to have. See `GroupId`."""
        self.counts = self.recount()
        self._watcher: Watcher | None = None
        self._changed_pages = set() if stored else set(range(ceil(len(indexes) / PAGE_TASKS)))
        self._first_ready = 0

    def __len__(self) -> int:
        return len(self.stages)

    def watch(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def stage(self, index: int) -> Stage:
        return STAGES[self.stages[self.indexes.position(index)]]

    def attempt(self, index: int) -> int:
        """The number of the task's latest attempt, or 0 if it has had none."""
        return self.attempts[self.indexes.position(index)]

    def count(self, stages: Collection[Stage]) -> int:
        return sum(self.counts[stage] for stage in stages)

    def count_among(self, index: int | None, stages: Collection[Stage]) -> int:
        """How many tasks are in these stages, of all or of the one with this index."""
        if index is None:
            return self.count(stages)
        return 1 if self.stage(index) in stages else 0

    def recount(self) -> list[int]:
        """Finding that a stage is absent is many times quicker than counting it."""
        return [self.stages.count(stage) if stage in self.stages else 0 for stage in STAGES]

    def mask(self, stages: Collection[Stage]) -> bytearray:
        """By position, 1 for each task in these stages and 0 for the others."""
        return self.stages.translate(bytes(each in stages for each in range(256)))

    def find(self, stages: Collection[Stage], first: int = 0) -> Iterator[int]:
        """The indexes in any of these stages, from `first` upwards."""
        for start in range(self.indexes.count_below(first), len(self), PAGE_TASKS):
            page = self.stages[start : start + PAGE_TASKS]
            if any(stage in page for stage in stages):
                for position, stage in enumerate(page, start):
                    if stage in stages:
                        yield self.indexes[position]

    def runs_in(self, stages: Collection[Stage], among: range | None = None) -> list[range]:
        """The positions of the tasks in any of these stages, of all or of consecutive ones."""
        among = among or range(len(self))
        if (count := self.count(stages)) in (0, len(self)):
            return [among] if count else []
        pattern = re.compile(b"[%b]+" % re.escape(bytes(stages)))
        return [range(*x.span()) for x in pattern.finditer(self.stages, among.start, among.stop)]

    def runs_of_stages(self, positions: range) -> Iterator[tuple[Stage, range]]:
        """Cut consecutive positions wherever the stage changes."""
        for match in _SAME_STAGE.finditer(self.stages, positions.start, positions.stop):
            yield STAGES[self.stages[match.start()]], range(*match.span())

    def move(self, index: int, stage: Stage) -> None:
        self._move(self.indexes.position(index), stage)

    def next_ready(self) -> int:
        """The task that `send` would queue first. There must be one."""
        return self.indexes[self.stages.index(Stage.READY, self._first_ready)]

    def ready(self) -> Iterator[int]:
        """The ready tasks, in order. None may be sent while this is read."""
        if not self.counts[Stage.READY]:
            return
        self._first_ready = self.stages.index(Stage.READY, self._first_ready)
        position = self._first_ready - 1
        while (position := self.stages.find(Stage.READY, position + 1)) >= 0:
            yield self.indexes[position]

    def send(self, count: int, chosen: Sequence[int] = ()) -> list[tuple[int, int]]:
        """Queue the chosen tasks and then the first ready ones. Returns indexes and attempts."""
        sent = []
        for number in range(min(count, self.counts[Stage.READY])):
            if number < len(chosen):
                position = self.indexes.position(chosen[number])
            else:
                position = self._first_ready = self.stages.index(Stage.READY, self._first_ready)
            self._move(position, Stage.QUEUED)
            self.attempts[position] += 1
            sent.append((self.indexes[position], self.attempts[position]))
        return sent

    def resend(self, index: int) -> None:
        """Queue a task under the number of its latest attempt, which was given up too soon."""
        if self.stage(index) in UNSUCCESSFUL:
            self.move(index, Stage.BLOCKED)
        if self.stage(index) is Stage.BLOCKED:
            self.move(index, Stage.READY)
        self.move(index, Stage.QUEUED)

    def unsend(self, index: int) -> None:
        """Take back the number of an attempt that is known never to have started."""
        self.attempts[self.indexes.position(index)] -= 1

    def raise_memory(self, index: int, memory: int) -> None:
        position = self.indexes.position(index)
        assert self._watcher and self.stages[position] in SENT
        self.raised_memory[position] = memory
        self._changed_pages.add(position // PAGE_TASKS)
        self._watcher.on_memory_raised(position)

    def move_all(self, sources: Collection[Stage], target: Stage | bytes) -> bool:
        """Move every task in these stages to one stage, or each to its own. Says if any moved."""
        if not self.count(sources):
            return False
        if isinstance(target, Stage):
            assert all(target is source or target in _NEXT[source] for source in sources)
            table = bytes.maketrans(bytes(sources), bytes([target]) * len(sources))
            stages = self.stages.translate(table)
        elif self.count(sources) == len(self):
            stages = bytearray(target)
        else:
            stages = _each_moved(self.stages, sources, target)
        assert len(stages) == len(self)
        if stages == self.stages:
            return False
        for start in range(0, len(stages), PAGE_TASKS):
            if stages[start : start + PAGE_TASKS] != self.stages[start : start + PAGE_TASKS]:
                self._changed_pages.add(start // PAGE_TASKS)
        self.stages, self._first_ready = stages, 0
        self.counts = self.recount()
        if self._watcher:
            self._watcher.on_many_moved()
        return True

    def with_some(self, chosen: Indexes, stage: Stage) -> bytes:
        """Every task's stage, were the chosen ones that exist in this one. It is for `move_all`."""
        stages = self.stages.copy()
        for run in chosen.runs:
            for span in self.indexes.positions_among(run):
                stages[span.start : span.stop : span.step] = bytes([stage]) * len(span)
        return bytes(stages)

    def take_changed_pages(self) -> set[int]:
        pages, self._changed_pages = self._changed_pages, set()
        return pages

    def is_current(self, index: int, attempt: int) -> bool:
        """Whether this is a task's latest attempt, and has not ended."""
        return self.attempt(index) == attempt and self.stage(index) in SENT

    def _move(self, position: int, stage: Stage) -> None:
        old = STAGES[self.stages[position]]
        assert stage in _NEXT[old], f"task {self.indexes[position]}: {old.name} to {stage.name}"
        self.stages[position] = stage
        self.counts[old] -= 1
        self.counts[stage] += 1
        self._changed_pages.add(position // PAGE_TASKS)
        if position < self._first_ready and stage is Stage.READY:
            self._first_ready = position
        if self._watcher:
            self._watcher.on_moved(position, old, stage)
