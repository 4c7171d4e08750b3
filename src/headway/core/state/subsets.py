"""Which tasks of each group wait, in a job that has several groups.

Groups may interleave in any way. So each task has its group's *slot*, and a group's next ready task
is found by searching those slots and the job's stages in turn. A group that the job was submitted
with has its number as its slot, and those whose memory was raised follow.

A job may have 100,000 groups, so their figures are kept by slot, with no object for any of them.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, compress, islice

from headway.core.state.tasks import PAGE_TASKS, UNSENT, Stage, Tasks
from headway.model.grouping import GroupId, Grouping

_READY = int(Stage.READY)
_SLOTS_IN_A_BYTE = 256
_SHORTEST_LINE = 32
"""Along shorter lines, counting is slower than task by task."""


class _Tally:
    """The figures of every group, by slot."""

    def __init__(self, counts: list[Counter[int]], first_ready: dict[int, int]) -> None:
        self.counts = counts
        """For each stage of `UNSENT`."""
        self.first_ready = first_ready
        """The position of each group's first ready task, if it has any."""
        self.firsts = sorted(first_ready.values())

    def enter(self, slot: int, first_ready: int) -> None:
        self.first_ready[slot] = first_ready
        insort(self.firsts, first_ready)

    def remove(self, slot: int) -> None:
        del self.firsts[bisect_left(self.firsts, self.first_ready.pop(slot))]


class Subsets:
    """It follows every change of a task's stage."""

    def __init__(self, tasks: Tasks, grouping: Grouping, groups: int) -> None:
        self.tasks = tasks
        self._grouping = grouping
        self._declared = groups
        self._raised: list[GroupId] = []
        self._raised_slots: dict[GroupId, int] = {}
        self._slots: bytearray | list[int] = (
            grouping.spread(bytearray(grouping.table), len(tasks))
            if groups <= _SLOTS_IN_A_BYTE
            else grouping.spread([*grouping.table], len(tasks))
        )
        """By position."""
        self._tally: _Tally | None = None
        """After many tasks have moved, they are counted only once that is needed."""
        for position in tasks.raised_memory:
            self.on_memory_raised(position)

    def __len__(self) -> int:
        return self._declared + len(self._raised)

    @property
    def tally(self) -> _Tally:
        if self._tally is None:
            counts = [self._count([stage]) for stage in UNSENT]
            self._tally = _Tally(counts, self._find_first_ready(len(counts[_READY])))
        return self._tally

    def subset(self, id: GroupId) -> "Subset":
        return Subset(self, self._raised_slots[id] if id.raised_memory else id.number)

    def group_at(self, position: int) -> GroupId:
        return self._id_of(self._slots[position])

    def sizes_before(self, position: int) -> dict[GroupId, int]:
        """How many of the tasks before this one each group has."""
        sizes = Counter(islice(self._slots, position))
        return {self._id_of(slot): size for slot, size in sizes.items()}

    def numbers_with_tasks_in(self, stages: Collection[Stage]) -> Sequence[int]:
        """The numbers of those groups, in order."""
        if self.tasks.count(stages) == len(self.tasks):
            return range(self._declared)
        slots = self._count(stages)
        return sorted({x if x < self._declared else self._id_of(x).number for x in slots})

    def with_unsent_tasks(self) -> set[GroupId]:
        return {self._id_of(slot) for counts in self.tally.counts for slot in +counts}

    def with_ready_tasks(self) -> Iterator[GroupId]:
        """In the order of their first ready tasks. One may come again, if it is sent some."""
        position = -1
        while (place := bisect_left(firsts := self.tally.firsts, position + 1)) < len(firsts):
            position = firsts[place]
            yield self.group_at(position)

    def ready_among(self, numbers: Sequence[int]) -> Iterator[GroupId]:
        """Those of these groups that have ready tasks, and then any whose memory was raised."""
        slots = chain(numbers, range(self._declared, len(self)))
        return map(self._id_of, filter(self.tally.first_ready.__contains__, slots))

    def find_ready(self, slot: int, position: int) -> int:
        """The position of a group's first ready task from this one on. There must be one."""
        slots, stages = self._slots, self.tasks.stages
        while stages[position := slots.index(slot, position)] != _READY:
            position = stages.index(_READY, position)
        return position

    def on_moved(self, position: int, old: Stage, new: Stage) -> None:
        if (tally := self._tally) is None:
            return
        slot = self._slots[position]
        if old in UNSENT:
            tally.counts[old][slot] -= 1
        if new in UNSENT:
            tally.counts[new][slot] += 1
        first = tally.first_ready.get(slot)
        if old is Stage.READY and position == first:
            tally.remove(slot)
            if tally.counts[_READY][slot]:
                tally.enter(slot, self.find_ready(slot, position))
        elif new is Stage.READY and first is None:
            tally.enter(slot, position)
        elif new is Stage.READY and first is not None and position < first:
            tally.remove(slot)
            tally.enter(slot, position)

    def on_many_moved(self) -> None:
        self._tally = None

    def on_memory_raised(self, position: int) -> None:
        """The task is on a worker, so no group counts it."""
        id = GroupId(self.group_at(position).number, self.tasks.raised_memory[position])
        if id not in self._raised_slots:
            if len(self) == _SLOTS_IN_A_BYTE:
                self._slots = [*self._slots]
            self._raised_slots[id] = len(self)
            self._raised.append(id)
        self._slots[position] = self._raised_slots[id]

    def _id_of(self, slot: int) -> GroupId:
        return GroupId(slot) if slot < self._declared else self._raised[slot - self._declared]

    def _count(self, stages: Collection[Stage]) -> Counter[int]:
        """How many tasks in these stages each slot has, if it has any."""
        if not self.tasks.count(stages):
            return Counter()
        mask = self.tasks.mask(stages)
        if (lines := self._lines()) is None:
            return Counter(compress(self._slots, mask))
        counts: Counter[int] = Counter()
        for line in lines:
            if count := mask[line].count(1):
                counts[self._slots[line.start]] += count
        return counts

    def _find_first_ready(self, groups: int) -> dict[int, int]:
        """For so many groups, which are all that have a ready task."""
        firsts: dict[int, int] = {}
        ready = self.tasks.mask([Stage.READY]) if groups else bytearray()
        for start in range(0, len(ready), PAGE_TASKS):
            page = slice(start, start + PAGE_TASKS)
            slots, mask = self._slots[page], ready[page]
            if slots.count(slots[0]) == len(slots):  # As on most pages, where groups are long.
                if 1 in mask:
                    firsts.setdefault(slots[0], start + mask.index(1))
            elif not set(compress(slots, mask)) <= firsts.keys():
                for position, slot in compress(enumerate(slots, start), mask):
                    firsts.setdefault(slot, position)
            if len(firsts) == groups:
                break
        return firsts

    def _lines(self) -> Iterator[slice] | None:
        """Slices that part the tasks, each within one group, if there are such that are long."""
        line = self._grouping.longest_free_axis(len(self.tasks))
        if self._raised or line.size < _SHORTEST_LINE:
            return None
        span = line.stride * line.size
        return (
            slice(start, block + span, line.stride)
            for block in range(0, len(self.tasks), span)
            for start in range(block, block + line.stride)
        )


class Subset:
    """One group's tasks. It answers as `Tasks` does, but only about those that are unsent."""

    __slots__ = ("_all", "_slot", "_tasks")

    def __init__(self, subsets: Subsets, slot: int) -> None:
        self._all = subsets
        self._slot = slot
        self._tasks = subsets.tasks

    @property
    def counts(self) -> tuple[int, int]:
        blocked, ready = self._all.tally.counts
        return blocked.get(self._slot, 0), ready.get(self._slot, 0)

    def count(self, stages: Collection[Stage]) -> int:
        return sum(self.counts[stage] for stage in stages)

    def next_ready(self) -> int:
        return self._tasks.indexes[self._all.tally.first_ready[self._slot]]

    def ready(self) -> Iterator[int]:
        position = self._all.tally.first_ready.get(self._slot, 0) - 1
        for _ in range(self.counts[_READY]):
            position = self._all.find_ready(self._slot, position + 1)
            yield self._tasks.indexes[position]

    def send(self, count: int, chosen: Sequence[int] = ()) -> list[tuple[int, int]]:
        taken = set(chosen)
        others = (index for index in self.ready() if index not in taken)
        indexes = [*chosen[:count], *islice(others, max(count - len(chosen), 0))]
        return self._tasks.send(len(indexes), indexes)
