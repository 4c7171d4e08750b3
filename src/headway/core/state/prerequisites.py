"""What a job waits for, and what each of those things said when it was last looked at."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, IntEnum, auto

from msgspec import Struct

from headway.model.jobs import Condition, JobSpec


class Gate(IntEnum):
    """What one dependency says. Of several, the greatest holds."""

    OPEN = 0
    WAIT = 1
    NEVER = 2


class Topic(Enum):
    ANY_TASK = auto()
    ALL_STARTED = auto()
    """A change in whether all of a job's tasks have started."""


Watched = int | Topic
"""A task's index, or news of the job as a whole."""


class Prerequisite(Struct, frozen=True):
    """What all of a job's tasks wait for: of one task of another job, or for None of all."""

    job: int
    index: int | None
    condition: Condition


class Prerequisites:
    """A job's prerequisites, with a tally of their gates.

    With the tally, news of one dependency costs the same however many others there are. It is not
    stored, and it only says when the job's gate is worth working out again.
    """

    __slots__ = (
        "_all",
        "_by_job",
        "_counts",
        "_gates",
        "_paired",
        "_paired_order",
        "_watches_tasks",
        "starts",
    )

    def __init__(self, spec: JobSpec) -> None:
        whole = (
            (Condition.SUCCESS, spec.after),
            (Condition.END, spec.after_any),
            (Condition.FAILURE, spec.after_failure),
            (Condition.START, spec.after_start),
        )
        self._all = (
            *(Prerequisite(id, None, condition) for condition, ids in whole for id in ids),
            *(Prerequisite(x.job, x.index, x.condition) for x in spec.after_tasks),
        )
        self.starts = [each for each in self._all if each.condition is Condition.START]
        self._watches_tasks = bool(spec.after_start or spec.after_tasks)
        self._by_job: dict[int, dict[int | None, list[Prerequisite]]] = {}
        for each in self._all:
            self._by_job.setdefault(each.job, {}).setdefault(each.index, []).append(each)
        self._paired = dict.fromkeys(spec.after_each)
        self._paired_order = deque(spec.after_each) if spec.after_each else None
        self._gates: dict[Prerequisite, Gate] = {}
        self._counts: list[int] | None = None

    def __iter__(self) -> Iterator[Prerequisite]:
        return iter(self._all)

    def on(self, job: int, indexes: Collection[int] | None) -> Iterator[Prerequisite]:
        """Those that news of these tasks of a job, or of any, may affect."""
        by_index = self._by_job.get(job, {})
        for index in by_index if indexes is None else (None, *by_index.keys() & indexes):
            yield from by_index.get(index, ())

    def watched(self, job: int) -> list[Watched]:
        """The news of a job that matters before it has ended."""
        if self.is_paired_with(job):
            return [Topic.ANY_TASK]
        if not self._watches_tasks:
            return []
        by_index = self._by_job.get(job, {})
        watched: list[Watched] = [index for index in by_index if index is not None]
        if any(x.condition is Condition.START for x in by_index.get(None, ())):
            watched.append(Topic.ALL_STARTED)
        return watched

    def is_paired_with(self, job: int) -> bool:
        return job in self._paired

    def paired_in_turn(self) -> Iterator[int]:
        """Each job of `after_each` once, beginning where the last such search stopped.

        The job that held a task back last time most likely still does.
        """
        if order := self._paired_order:
            for _ in range(len(order)):
                yield order[0]
                order.rotate(-1)

    # The tally

    @property
    def tallied(self) -> Gate | None:
        """The greatest of the gates, or None if there is no tally."""
        if self._counts is None:
            return None
        if self._counts[Gate.NEVER]:
            return Gate.NEVER
        return Gate.WAIT if self._counts[Gate.WAIT] else Gate.OPEN

    def start_tally(self, gates: Iterable[Gate]) -> None:
        """The gates are in the order of the prerequisites."""
        self._gates = dict(zip(self._all, gates, strict=True))
        self._counts = [0] * len(Gate)
        for gate in self._gates.values():
            self._counts[gate] += 1

    def record(self, prerequisite: Prerequisite, gate: Gate) -> None:
        assert self._counts is not None
        self._counts[self._gates[prerequisite]] -= 1
        self._counts[gate] += 1
        self._gates[prerequisite] = gate

    def drop_tally(self) -> None:
        self._counts = None
