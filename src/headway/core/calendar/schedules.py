"""When a lease or a reservation holds its resources.

    start                                                          end
      ├── run ──────────┤          ├── run ───┤        ├── run ─────┤
      everything         paused: all but its CPUs

The schedule of a lease starts at minus infinity. So a lease that outlasts its schedule goes on
counting until its worker reports it gone, and nothing has to be trimmed as time passes.
"""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

Interval = tuple[float, float]

LATE_SECONDS = 2.0
"""A lease that begins this soon after its time is on time: news of the last one has to travel."""
MIN_SLICE_SECONDS = 1.0


def shortest_slice(suspend_and_resume: float) -> float:
    """The shortest run that is worth beginning, if it costs this much to interrupt."""
    return max(2 * suspend_and_resume, MIN_SLICE_SECONDS)


class RunSchedule(Struct, frozen=True, array_like=True):
    start: float
    end: float
    runs: tuple[Interval, ...]
    evicted: bool = False
    """Whether the tasks must be gone by the end, finished or not."""
    kept_memory: int | None = 0
    """The least memory that is held on each worker between runs. With None, nothing at all is."""

    @classmethod
    def continuous(cls, start: float, end: float) -> "RunSchedule":
        return cls(start, end, ((start, end),))

    @property
    def interrupted(self) -> bool:
        return self.evicted or self.runs != ((self.start, self.end),)

    @property
    def first_stop(self) -> float:
        """When the first run ends, or the start if the schedule begins with a pause."""
        return self.runs[0][1] if self.runs and self.runs[0][0] == self.start else self.start

    @property
    def pause_at(self) -> float:
        return stop if (stop := self.first_stop) < self.end else inf

    @property
    def evict_by(self) -> float:
        return self.end if self.evicted else inf

    @property
    def next_run(self) -> float:
        """When the run after the first stop begins."""
        return next((start for start, _ in self.runs if start > self.start), inf)

    @property
    def pauses_indefinitely(self) -> bool:
        return self.pause_at < inf and self.next_run == inf

    @property
    def completes(self) -> bool:
        """Whether the tasks have room to run to their time limit."""
        return self.end < inf and not self.evicted

    def worse_than(self, other: "RunSchedule") -> bool:
        """Whether this schedule evicts or pauses the tasks sooner than the other."""
        if self.evicted and not (other.evicted and other.end <= self.end):
            return True
        return self.interrupted and self.first_stop < other.first_stop

    def without(self, start: float, end: float) -> "RunSchedule":
        """The same schedule, paused over this interval and keeping only declared memory."""
        pieces = (((a, min(b, start)), (max(a, end), b)) for a, b in self.runs)
        runs = tuple((a, b) for pair in pieces for a, b in pair if a < b)
        return replace(self, runs=runs, kept_memory=0)

    def cut_at(self, end: float) -> "RunSchedule":
        runs = tuple((a, min(b, end)) for a, b in self.runs if a < end)
        return replace(self, end=end, runs=runs, evicted=True)

    def evicting_by(self, end: float, notice: float, now: float) -> "RunSchedule":
        """Cut at `end`, or at a pause that would fall in the notice, if there is time for that.

        A task that has been told to go runs on through a pause, on CPUs that are another's.
        """
        stop = self.first_stop
        if end - notice <= stop < end and stop - notice >= now:
            return self.cut_at(stop)
        return self.cut_at(end)

    def shifted(self, seconds: float) -> "RunSchedule":
        runs = tuple((a + seconds, b + seconds) for a, b in self.runs)
        return replace(self, start=self.start + seconds, end=self.end + seconds, runs=runs)

    def gaps(self) -> list[Interval]:
        edges = [self.start, *(edge for run in self.runs for edge in run), self.end]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
