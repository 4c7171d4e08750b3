"""The calendar in plain amounts: what each worker holds now, and from now on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Literal

from msgspec import Struct

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Entry, Lease, Place
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.reasons.base import Occupant
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Worker
from headway.model.bookings import BookingSpec
from headway.model.gpus import Allocation, total_gpus
from headway.model.jobs import JobSpec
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
    devices: tuple[Allocation, ...]

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.device for each in self.devices))

    @property
    def gpu_amount(self) -> float:
        return total_gpus(self.devices)


class GpuClaim(Struct, frozen=True):
    """So many thousandths of one GPU, and the job or the booking that has them."""

    occupant: Occupant
    user: str
    amount: int
    booking: int
    """If a job has them within a booking, the booking's id."""


class WorkerLoad(Struct, frozen=True, kw_only=True):
    free: dict[str, float]
    running: int
    free_gpus: dict[str, int]
    """The thousandths of each that nothing holds."""
    gpu_claims: dict[str, list[GpuClaim]]
    """Those of tasks first, and then those of reservations."""
    bytes_fetched: int


class RunningTask(Struct, frozen=True):
    key: AttemptKey
    started: float
    seconds_paused: float
    time: float | None
    place: Place
    """What it was given on its first node."""
    workers: tuple[str, ...]


@dataclass(frozen=True)
class Timelines:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    bookings: Bookings
    replicas: Replicas

    def load(self, worker: Worker) -> WorkerLoad:
        timeline = self.calendar.timelines[worker.identity]
        claims: dict[str, list[GpuClaim]] = {}
        if worker.profile.offer.gpus:
            opened = (each for each in timeline.reservations.values() if each.is_open)
            entries: list[Entry] = [*timeline.leases.values(), *opened]
            for entry in entries:
                user = self._spec_of(entry).user
                within = entry.booking if entry.job else 0
                for device in timeline.place_of(entry).devices:
                    claim = GpuClaim(entry.occupant, user, device.amount, within)
                    claims.setdefault(device.device, []).append(claim)
        return WorkerLoad(
            free=timeline.layout.amounts(timeline.free_now),
            running=timeline.running,
            free_gpus={
                gpu: timeline.layout.share_in(timeline.free_now, gpu)
                for gpu in worker.profile.offer.gpus
            },
            gpu_claims=claims,
            bytes_fetched=self.replicas.bytes_fetched_by(worker.identity),
        )

    def attempts_on(self, worker: Worker) -> list[AttemptKey]:
        """The attempts that a worker has been granted, and has neither ended nor given back."""
        return [
            AttemptKey(lease.job, index, self.jobs[lease.job].tasks.attempt(index))
            for lease in self.leases.on(worker.identity)
            for index in lease.tasks
        ]

    def is_busy(self, worker: Worker) -> bool:
        return bool(self.calendar.timelines[worker.identity].leases)

    def jobs_on(self, worker: Worker) -> set[int]:
        """The jobs that have a lease on a worker."""
        return {lease.job for lease in self.leases.on(worker.identity)}

    def leased(self, worker: Worker) -> list[Stretch]:
        timeline = self.calendar.timelines[worker.identity]
        return [x for lease in timeline.leases.values() for x in self._stretches(timeline, lease)]

    def reserved(self, worker: Worker) -> list[Stretch]:
        timeline = self.calendar.timelines[worker.identity]
        reservations = [*timeline.reservations.values()]
        for inner in filter(None, map(self.calendar.inside, timeline.reservations.values())):
            reservations += inner.reservations.values()
        return [x for each in reservations for x in self._stretches(timeline, each)]

    def free(self, worker: Worker) -> Iterator[tuple[float, dict[str, float]]]:
        """What is free from now, and from each time at which that changes."""
        timeline = self.calendar.timelines[worker.identity]
        time = self.clock.now
        while time < inf:
            yield time, timeline.layout.amounts(timeline.free.least(time, time))
            time = timeline.free.next_change(time)

    def running_tasks(self, now: float) -> Iterator[RunningTask]:
        return self._running_in(self.calendar.leases.values(), now)

    def running_tasks_of(self, job: Job, now: float) -> Iterator[RunningTask]:
        return self._running_in(job.leases.values(), now)

    def workers_by_rank(self, job: Job, index: int) -> dict[int, str] | None:
        """The identities of the workers that have a task and have not ended it, if any has it."""
        for lease in job.leases.values():
            if index in lease.tasks:
                present = [place.worker for place in lease.places]
                ranked = enumerate(lease.gang.names if lease.gang else present)
                return {rank: worker for rank, worker in ranked if worker in present}
        return None

    def longest_grace(self) -> float:
        return max((lease.grace for lease in self.calendar.leases.values()), default=0.0)

    def _spec_of(self, entry: Entry) -> JobSpec | BookingSpec:
        return self.jobs[entry.job].spec if entry.job else self.bookings.by_id[entry.booking].spec

    def _running_in(self, leases: Iterable[Lease], now: float) -> Iterator[RunningTask]:
        for lease in leases:
            for index, started in lease.tasks.items():
                if started is not None:
                    yield RunningTask(
                        key=AttemptKey(lease.job, index, self.jobs[lease.job].tasks.attempt(index)),
                        started=started,
                        seconds_paused=lease.time_paused(now),
                        time=lease.time,
                        place=lease.vacated or lease.places[0],
                        workers=tuple(place.worker for place in lease.places),
                    )

    def _stretches(self, timeline: WorkerTimeline, entry: Entry) -> Iterator[Stretch]:
        """An entry's stretches that have not ended, in order. One under way has its true start."""
        now, schedule, held = self.clock.now, entry.schedule, timeline.held_by(entry)
        spec = self._spec_of(entry)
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
                booking=entry.booking
                if isinstance(entry, Lease)
                else entry.booking or entry.inside,
                name=spec.name,
                user=spec.user,
                start=start,
                end=end,
                cpus=amounts["cpus"],
                memory=amounts["memory"],
                devices=timeline.place_of(entry).devices,
            )
