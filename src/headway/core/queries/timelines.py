"""The calendar in plain amounts: what each worker holds now, and from now on."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Literal

from msgspec import Struct

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Entry, Lease
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.reasons.base import Occupant
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Worker
from headway.model.messages import AttemptKey

StretchKind = Literal["running", "paused", "planned", "booked"]


class Stretch(Struct, frozen=True, kw_only=True):
    """What a job or a booking holds of one worker between two times. The end may be infinite."""

    kind: StretchKind
    job: int
    booking: int
    name: str | None
    user: str
    start: float
    end: float
    cpus: int
    memory: int
    gpus: tuple[str, ...]


class WorkerLoad(Struct, frozen=True, kw_only=True):
    free: dict[str, float]
    running: int
    gpu_occupants: dict[str, Occupant]
    """The job that has each GPU or, if none does, the booking."""
    bytes_fetched: int


class RunningTask(Struct, frozen=True):
    job: int
    started: float
    seconds_paused: float


@dataclass(frozen=True)
class Timelines:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    replicas: Replicas

    def load(self, worker: Worker) -> WorkerLoad:
        timeline = self.calendar.timelines[worker.identity]
        occupants = {}
        if worker.profile.offer.gpus:
            opened = (each for each in timeline.reservations.values() if each.is_open)
            entries: list[Entry] = [*opened, *timeline.leases.values()]
            occupants = {gpu: x.occupant for x in entries for gpu in timeline.place_of(x).gpus}
        return WorkerLoad(
            free=timeline.layout.amounts(timeline.free_now),
            running=timeline.running,
            gpu_occupants=occupants,
            bytes_fetched=self.replicas.bytes_fetched_by(worker.identity),
        )

    def attempts_on(self, worker: Worker) -> list[AttemptKey]:
        """The attempts that a worker has been granted, and has neither ended nor given back."""
        return [
            AttemptKey(lease.job, index, self.jobs[lease.job].tasks.attempt(index))
            for lease in self.calendar.timelines[worker.identity].leases.values()
            for index in lease.tasks
        ]

    def is_busy(self, worker: Worker) -> bool:
        return bool(self.calendar.timelines[worker.identity].leases)

    def jobs_on(self, worker: Worker) -> set[int]:
        """The jobs that have a lease on a worker."""
        return {lease.job for lease in self.calendar.timelines[worker.identity].leases.values()}

    def leased(self, worker: Worker) -> list[Stretch]:
        timeline = self.calendar.timelines[worker.identity]
        return [x for lease in timeline.leases.values() for x in self._stretches(timeline, lease)]

    def reserved(self, worker: Worker) -> list[Stretch]:
        timeline = self.calendar.timelines[worker.identity]
        reservations = timeline.reservations.values()
        return [x for each in reservations for x in self._stretches(timeline, each)]

    def free(self, worker: Worker) -> Iterator[tuple[float, dict[str, float]]]:
        """What is free from now, and from each time at which that changes."""
        timeline = self.calendar.timelines[worker.identity]
        time = self.clock.now
        while time < inf:
            yield time, timeline.layout.amounts(timeline.free.least(time, time))
            time = timeline.free.next_change(time)

    def running_tasks(self, now: float) -> Iterator[RunningTask]:
        for lease in self.calendar.leases.values():
            for started in lease.tasks.values():
                if started is not None:
                    yield RunningTask(lease.job, started, lease.time_paused(now))

    def longest_grace(self) -> float:
        return max((lease.grace for lease in self.calendar.leases.values()), default=0.0)

    def _stretches(self, timeline: WorkerTimeline, entry: Entry) -> Iterator[Stretch]:
        """An entry's stretches that have not ended, in order. One under way has its true start."""
        now, schedule, held = self.clock.now, entry.schedule, timeline.held_by(entry)
        spec = self.jobs[entry.job].spec if entry.job else self.bookings.by_id[entry.booking].spec
        parts: list[tuple[float, float, StretchKind, int]] = []
        for start, end in schedule.runs:
            if isinstance(entry, Lease) and start == -inf:
                parts.append(
                    (min([now, *filter(None, entry.tasks.values())]), end, "running", held)
                )
            elif entry.job:
                parts.append((start, end, "planned", held))
            else:
                began = self.bookings.by_id[entry.booking].start
                parts.append((began if start == -inf else start, end, "booked", held))
        if schedule.kept_memory is not None:
            kept = timeline.layout.kept(held, schedule.kept_memory)
            parts += ((max(start, now), end, "paused", kept) for start, end in schedule.gaps())
        for start, end, kind, vector in sorted(part for part in parts if part[1] > now):
            amounts = timeline.layout.room(vector)
            yield Stretch(
                kind=kind,
                job=entry.job,
                booking=entry.booking,
                name=spec.name,
                user=spec.user,
                start=start,
                end=end,
                cpus=amounts["cpus"],
                memory=amounts["memory"],
                gpus=timeline.place_of(entry).gpus,
            )
