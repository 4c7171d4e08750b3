"""A simulated worker's files: a cache with no bound, and a link that brings one file at a time.

It stands in for the stager. All holders are equally near, and outputs take no time to return.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import inf

from headway.core.calendar.availability import on_grid
from headway.model.files import UNKNOWN, Input, Name, Reads, Route
from headway.model.messages import AttemptKey, InventoryUpdate, Transfer
from headway.sim.traces import File, Record
from headway.worker.state.events import Staged, Workspace

Sizes = Mapping[Name, int]


class Link:
    def __init__(self, bandwidth: float) -> None:
        self.held: set[Name] = set()
        self.bandwidth = bandwidth
        self._coming: deque[tuple[float, Name, Transfer]] = deque()
        self._waiting: dict[AttemptKey, set[Name]] = {}

    def next_wake(self) -> float:
        return self._coming[0][0] if self._coming else inf

    def fetch(self, files: Sizes, now: float, key: AttemptKey | None = None) -> int:
        """Fetch files for the attempt `key`, or prefetch them. Returns how many bytes move."""
        moved = 0
        coming = {name for _, name, _ in self._coming}
        for name, size in files.items():
            if name not in self.held and name not in coming:
                seconds = on_grid(size / self.bandwidth)
                busy_until = self._coming[-1][0] if self._coming else now
                arrival = max(busy_until, now) + seconds
                transfer = Transfer(route=Route.SERVER, size=size, seconds=seconds)
                self._coming.append((arrival, name, transfer))
                moved += size
        if key:
            self._waiting[key] = set(files)
        return moved

    def abandon(self, key: AttemptKey) -> None:
        self._waiting.pop(key, None)

    def keep(self, outputs: Sizes) -> InventoryUpdate:
        self.held.update(outputs)
        return InventoryUpdate(dict(outputs), made=True)

    def advance(self, now: float) -> list[Staged | InventoryUpdate]:
        events: list[Staged | InventoryUpdate] = []
        while self.next_wake() <= now:
            _, name, transfer = self._coming.popleft()
            self.held.add(name)
            events.append(InventoryUpdate({name: transfer.size}, transfers=(transfer,)))
        for key in [key for key, names in self._waiting.items() if names <= self.held]:
            del self._waiting[key]
            events.append(Staged(key, Workspace()))
        return events


def sizes_of(record: Record, files: Iterable[File]) -> dict[Name, int]:
    """The sizes of a record's files, by the names that the scheduler knows them by."""
    # Disk images are known by their ids alone, and a workflow's files only within it.
    scope = record.step.workflow if record.step else -1
    return {_name(scope, file.id): file.size for file in files}


def reads_of(records: Sequence[Record]) -> tuple[Reads, ...]:
    """The inputs of a sweep's tasks, as if its first `--input` named the first of each."""
    tasks = [[*sizes_of(record, record.inputs).items()] for record in records]
    reads = []
    for place in range(max(map(len, tasks))):
        column = [task[place] if place < len(task) else (UNKNOWN, 0) for task in tasks]
        if len(set(column)) == 1:  # All tasks share this input.
            column = column[:1]
        names, sizes = zip(*column, strict=True)
        reads.append(Reads(rooted=False, names=names, sizes=sizes))
    return tuple(reads)


@lru_cache(maxsize=1 << 16)
def _name(scope: int, id: str) -> Name:
    return Input("", id.encode(errors="backslashreplace").hex().encode()).name(b"%d" % scope)
