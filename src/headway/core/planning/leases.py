"""The entries of the calendar: leases that have begun, and leases that are planned.

Each holds the same amounts at one or more *places*, along a *course* through time:

    start                                                          end
      ├── run ──────────┤          ├── run ───┤        ├── run ─────┤
      everything         paused: all but its CPUs

A lease that has begun starts at the beginning of time. So one that outlasts its course goes on
counting until its worker reports it gone, and nothing has to be trimmed as time passes.
"""

from math import inf

from msgspec import Struct, field

from headway.model.jobs import Outcome, Preempt
from headway.model.messages import AttemptId
from headway.model.resources import Needs

Interval = tuple[float, float]

LATE_SECONDS = 2.0
"""A lease that begins this soon after its time, as news of its forerunner travels, is on time."""


class Place(Struct, frozen=True, array_like=True):
    """One worker's part in a lease: the needs of each of its slots, and the GPUs of them all."""

    worker: str
    needs: Needs
    gpus: tuple[str, ...] = ()


class Course(Struct, frozen=True, array_like=True):
    start: float
    end: float
    runs: tuple[Interval, ...]
    evicted: bool = False
    """Its tasks must be gone by the end, finished or not."""
    kept_memory: int | None = 0
    """The least that it holds at each place between its runs. With None it holds nothing then."""

    @classmethod
    def unbroken(cls, start: float, end: float) -> "Course":
        return cls(start, end, ((start, end),))

    @property
    def broken(self) -> bool:
        return self.evicted or self.runs != ((self.start, self.end),)

    @property
    def first_stop(self) -> float:
        """When it first ceases to hold everything."""
        return self.runs[0][1] if self.runs and self.runs[0][0] == self.start else self.start

    @property
    def pause_at(self) -> float:
        return stop if (stop := self.first_stop) < self.end else inf

    @property
    def evict_by(self) -> float:
        return self.end if self.evicted else inf

    @property
    def next_run(self) -> float:
        """When it goes on after its first stop."""
        return next((start for start, _ in self.runs if start > self.start), inf)

    @property
    def completes(self) -> bool:
        """Whether it has room for its tasks to run to their limit."""
        return self.end < inf and not self.evicted

    def worse_than(self, other: "Course") -> bool:
        """Whether it cuts its tasks off, or pauses them, sooner than the other would."""
        if self.evicted and not (other.evicted and other.end <= self.end):
            return True
        return self.broken and self.first_stop < other.first_stop

    def without(self, start: float, end: float) -> "Course":
        """The same, but paused over this interval, with only what it declared."""
        pieces = (((a, min(b, start)), (max(a, end), b)) for a, b in self.runs)
        runs = tuple((a, b) for pair in pieces for a, b in pair if a < b)
        return Course(self.start, self.end, runs, self.evicted)

    def cut_at(self, end: float) -> "Course":
        runs = tuple((a, min(b, end)) for a, b in self.runs if a < end)
        return Course(self.start, end, runs, True, self.kept_memory)

    def shifted(self, seconds: float) -> "Course":
        runs = tuple((a + seconds, b + seconds) for a, b in self.runs)
        start, end = self.start + seconds, self.end + seconds
        return Course(start, end, runs, self.evicted, self.kept_memory)

    def gaps(self) -> list[Interval]:
        edges = [self.start, *(edge for run in self.runs for edge in run), self.end]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]


class Planned(Struct, frozen=True, omit_defaults=True):
    """A lease that backs a promise.

    A booking has a *seat* on each of its workers. A job has *rows*: each is `width` slots side by
    side, and each slot is long enough for the same whole number of its tasks, one after another.
    """

    id: int
    places: tuple[Place, ...]
    course: Course
    job: int = 0
    booking: int = 0
    width: int = 1
    tasks: int = 0

    @property
    def worker(self) -> str:
        return self.places[0].worker

    @property
    def rounds(self) -> int:
        return self.tasks // self.width

    @property
    def round_seconds(self) -> float:
        """For how long one task of a row has its slot at a stretch."""
        return (self.course.first_stop - self.course.start) / self.rounds


class Lease(Struct, omit_defaults=True, eq=False):
    """Resources that workers hold for a task, or for a lane of them. Stored as it stands.

    What bears on the calendar may be changed only through `Calendar.amend`.
    """

    id: int
    job: int
    user: str
    places: tuple[Place, ...]
    """Those of its nodes that have not ended."""
    time: float | None
    grace: float
    span: float
    """The longest that one task can hold its slot."""
    origin: float
    """The latest moment from which one of its tasks counts its time limit."""
    course: Course
    preempt: Preempt = Preempt.AUTO
    notice: float = 0.0
    """How long before an eviction its tasks are told to go."""
    width: int = 1
    lane: bool = False
    pledged: bool = False
    """It has room for every task that it was given, and is given no more."""
    booking: int = 0
    booked_until: float = -inf
    """Until then it is inside its booking's lease, and takes nothing from anyone else."""
    tasks: dict[int, float | None] = field(default_factory=dict)
    """The index of each task sent to the worker, and when it started, if it has."""
    cancelled: set[int] = field(default_factory=set)
    recalling: bool = False
    revision: int = 0
    """Counts the times that its terms were sent, so that answers to older terms are known."""
    suspended: bool = False
    """Its job's user has paused it."""
    paused: bool = False
    """Its workers have said that its processes are stopped."""
    ran: float = 0.0
    """How much of its time it had used when it paused."""
    paused_at: float = 0.0
    paused_for: float = 0.0
    """In all, before its latest pause."""
    measured_memory: int = 0
    yields_to: int = 0
    """The head of the queue, if it was started ahead of that job on condition of giving way."""
    adopts: AttemptId | None = None
    """An attempt that it took over from a lane."""
    nodes: dict[str, str] = field(default_factory=dict)
    """The name of each worker that it began on, in order of rank, if there are several."""
    stopped_nodes: tuple[str, ...] = ()
    verdict: Outcome | None = None
    """How its task has fared on the nodes that have ended."""
    unbegun: int = 0
    """On how many of those it is known never to have started."""
    why: str = ""
    """Why its tasks were put where they are."""
    moves: dict[int, str] = field(default_factory=dict)
    """How each came here, of those that were stolen."""
    staging: float = 0.0
    """The part of its span that is for fetching inputs."""
    staged_by: float = -inf
    """When they are expected."""
    unready: tuple[str, ...] = ()
    """The workers for whose inputs its other nodes wait."""
    vacated: Place | None = None
    """What it held, once its task has exited and only sends its outputs."""

    @property
    def worker(self) -> str:
        return self.places[0].worker

    @property
    def refilled(self) -> bool:
        return self.lane and not self.pledged

    @property
    def pausable(self) -> bool:
        return self.preempt is Preempt.AUTO or self.preempt is Preempt.PAUSE

    @property
    def evictable(self) -> bool:
        """Whether its tasks may be ended early, to run again later."""
        if self.preempt is Preempt.AUTO:
            return self.time is None or self.course.evicted
        return self.preempt is Preempt.CHECKPOINT or self.preempt is Preempt.RESTART

    def time_paused(self, now: float) -> float:
        return self.paused_for + (max(now - self.paused_at, 0.0) if self.paused else 0.0)

    def pausing(self, now: float) -> bool:
        """Whether its time to pause has come, and its workers have yet to say that it has."""
        return not self.paused and self.course.pause_at <= now

    def going(self, now: float) -> bool:
        """Whether its tasks have been told to go."""
        return self.course.evicted and self.course.end - self.notice <= now
