"""Which tasks of each group wait, in a job that has several groups.

Groups may interleave in any way. So each task has a pointer to its group's subset, and a subset
finds its next ready task by searching those pointers and the job's stages in turn.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress, islice
from typing import Final

from headway.core.state.tasks import PAGE_TASKS, UNSENT, Stage, Tasks
from headway.model.grouping import GroupId, Grouping

_READY = int(Stage.READY)


class Subset:
    """One group's tasks. It answers as `Tasks` does, but only about those that are unsent."""

    __slots__ = ("_members", "_tasks", "counts", "first_ready", "id")

    def __init__(self, id: GroupId, tasks: Tasks, members: "list[Subset]") -> None:
        self.id = id
        self._tasks = tasks
        self._members = members
        self.counts = [0] * len(UNSENT)
        self.first_ready = 0
        """The position of its first ready task, while it has any."""

    def count(self, stages: Collection[Stage]) -> int:
        return sum(self.counts[stage] for stage in stages)

    def next_ready(self) -> int:
        return self._tasks.indexes[self.first_ready]

    def ready(self) -> Iterator[int]:
        position = self.first_ready - 1
        for _ in range(self.counts[_READY]):
            position = self.find_ready(position + 1)
            yield self._tasks.indexes[position]

    def send(self, count: int, chosen: Sequence[int] = ()) -> list[tuple[int, int]]:
        taken = set(chosen)
        others = (index for index in self.ready() if index not in taken)
        indexes = [*chosen[:count], *islice(others, max(count - len(chosen), 0))]
        return self._tasks.send(len(indexes), indexes)

    def find_ready(self, position: int) -> int:
        """The position of its first ready task from this one on. There must be one."""
        members, stages = self._members, self._tasks.stages
        while stages[position := members.index(self, position)] != _READY:
            position = stages.index(_READY, position)
        return position


class Subsets:
    """It follows every change of a task's stage."""

    def __init__(self, tasks: Tasks, grouping: Grouping, groups: int) -> None:
        self._tasks = tasks
        self._members: list[Subset] = []
        """By position."""
        declared = [Subset(GroupId(number), tasks, self._members) for number in range(groups)]
        self._declared = declared
        self._by_id = {subset.id: subset for subset in declared}
        self.by_id: Final[Mapping[GroupId, Subset]] = self._by_id
        self._firsts: list[int] = []
        """In order, the position of the first ready task of each subset that has any."""
        self._members += grouping.spread(declared, len(tasks))
        self._grouping = grouping
        self._sizes = grouping.sizes(len(tasks))
        for position in tasks.raised_memory:
            self.on_memory_raised(position)
        self.on_many_moved()

    def at(self, position: int) -> Subset:
        return self._members[position]

    def sizes_before(self, position: int) -> Counter[Subset]:
        """How many of the tasks before this one each subset has."""
        return Counter(islice(self._members, position))

    def with_tasks_in(self, stages: Collection[Stage]) -> set[Subset]:
        if sizes := self._sizes_if_all_in(stages):
            return set(sizes)
        masks = (self._tasks.mask(stage) for stage in stages if self._tasks.counts[stage])
        return {subset for mask in masks for subset in compress(self._members, mask)}

    def with_ready_tasks(self) -> Iterator[Subset]:
        """In the order of their first ready tasks. One may come again, if it is sent some."""
        position = -1
        while (place := bisect_left(self._firsts, position + 1)) < len(self._firsts):
            position = self._firsts[place]
            yield self._members[position]

    def on_moved(self, position: int, old: Stage, new: Stage) -> None:
        subset = self._members[position]
        if old in UNSENT:
            subset.counts[old] -= 1
        if new in UNSENT:
            subset.counts[new] += 1
        ready = subset.counts[_READY]
        if old is Stage.READY and position == subset.first_ready:
            self._unlist(subset)
            if ready:
                self._list(subset, subset.find_ready(position))
        elif new is Stage.READY and ready == 1:
            self._list(subset, position)
        elif new is Stage.READY and position < subset.first_ready:
            self._unlist(subset)
            self._list(subset, position)

    def on_many_moved(self) -> None:
        for stage in UNSENT:
            counts = self._count(stage)
            for subset in self._by_id.values():
                subset.counts[stage] = counts.get(subset, 0)
        firsts = self._find_firsts()
        for subset, position in firsts.items():
            subset.first_ready = position
        self._firsts = sorted(firsts.values())

    def _sizes_if_all_in(self, stages: Collection[Stage]) -> dict[Subset, int] | None:
        """If all tasks are in these stages, the grouping counts them with no look at any."""
        tasks = self._tasks
        if self._sizes is None or tasks.raised_memory or tasks.count(stages) < len(tasks):
            return None
        return {self._declared[number]: size for number, size in self._sizes.items()}

    def _count(self, stage: Stage) -> Mapping[Subset, int]:
        if not self._tasks.counts[stage]:
            return {}
        sizes = self._sizes_if_all_in([stage])
        return sizes or Counter(compress(self._members, self._tasks.mask(stage)))

    def _find_firsts(self) -> dict[Subset, int]:
        """The position of each subset's first ready task."""
        if self._sizes_if_all_in([Stage.READY]):
            positions = self._grouping.first_positions()
            return {self._declared[number]: position for number, position in positions.items()}
        wanted = sum(1 for subset in self._by_id.values() if subset.counts[_READY])
        firsts: dict[Subset, int] = {}
        ready = self._tasks.mask(Stage.READY) if wanted else b""
        for start in range(0, len(ready), PAGE_TASKS):
            page = slice(start, start + PAGE_TASKS)
            members, mask = self._members[page], ready[page]
            if not set(compress(members, mask)) <= firsts.keys():
                for position, subset in compress(enumerate(members, start), mask):
                    firsts.setdefault(subset, position)
                if len(firsts) == wanted:
                    break
        return firsts

    def on_memory_raised(self, position: int) -> None:
        """The task is on a worker, so no subset counts it."""
        id = GroupId(self._members[position].id.number, self._tasks.raised_memory[position])
        if id not in self._by_id:
            self._by_id[id] = Subset(id, self._tasks, self._members)
        self._members[position] = self._by_id[id]

    def _list(self, subset: Subset, first_ready: int) -> None:
        subset.first_ready = first_ready
        insort(self._firsts, first_ready)

    def _unlist(self, subset: Subset) -> None:
        del self._firsts[bisect_left(self._firsts, subset.first_ready)]
