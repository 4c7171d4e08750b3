"""Lasting changes to leases: beginning and ending them, and keeping track of their tasks.

Where and when a lease is belongs to the calendar, on which passes try changes out. A change that is
to last goes through here, so that it is stored and the indexes of leases stay right.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Final, Unpack

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, LeaseChanges, LeaseState
from headway.core.calendar.replanning import best_schedule
from headway.core.calendar.schedules import RunSchedule
from headway.core.reasons.story import Ending, Stolen
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.relays import Relays
from headway.core.state.tasks import Stage


class Leases:
    def __init__(self, clock: Clock, calendar: Calendar, jobs: Jobs, last_id: int) -> None:
        self._clock = clock
        self._calendar = calendar
        self._jobs = jobs
        self.last_id = last_id
        self._lanes: dict[int, Lease] = {}
        self.lanes: Final[Mapping[int, Lease]] = self._lanes
        """The lanes that are refilled."""
        self._yielding: dict[int, Lease] = {}
        self.yielding: Final[Mapping[int, Lease]] = self._yielding
        """The leases that started ahead of the head of the queue, and must give way to it."""
        self._newcomers: dict[int, Lease] = {}
        self.newcomers: Final[Mapping[int, Lease]] = self._newcomers
        """The leases that began as quick starts, and have not had their turn in the queue."""
        self.relays: Final = Relays()
        self._changed: dict[int, Lease | None] = {}
        self.changed: Final[Mapping[int, Lease | None]] = self._changed
        """None stands for one that has ended."""

    def on(self, worker: str) -> list[Lease]:
        """All that a worker has. Standbys come first, so that none that ends is given a slot."""
        standbys = self.relays.standbys_on(worker).values()
        return [*standbys, *self._calendar.timelines[worker].leases.values()]

    def find(self, worker: str, id: int) -> Lease | None:
        lease = self._calendar.timelines[worker].leases.get(id)
        return lease or self.relays.standbys_on(worker).get(id)

    # Beginning and ending

    def begin(self, lease: Lease, gated: bool = False) -> None:
        """Put a proposed lease on the calendar. A `gated` gang first awaits all its nodes."""
        self.last_id += 1
        lease.id = self.last_id
        if lease.relay:
            self._calendar.assign(lease, state=LeaseState.STANDBY)
        elif lease.gang and gated:
            lease.gang.unready = tuple(lease.gang.names)
            self._calendar.assign(lease, state=LeaseState.STAGING)
        else:
            self._calendar.assign(lease, state=LeaseState.RUNNING)
        self.load(lease)

    def load(self, lease: Lease) -> None:
        if not lease.is_standby:
            self._calendar.add(lease)
        if lease.relay:
            self.relays.add(lease)
        job = self._jobs[lease.job]
        job.leases[lease.id] = job.group(lease.group).leases[lease.id] = lease
        self._index(lease)

    def split(self, lane: Lease) -> list[Lease]:
        """Give each running task of a lane a lease of its own, which has yet to be granted."""
        self._end(lane)
        tasks = self._jobs[lane.job].tasks
        leases = [
            replace(
                lane,
                state=LeaseState.PROPOSED,
                schedule=replace(lane.schedule, kept_memory=0),
                width=1,
                lane=False,
                tasks={index: started},
                cancelled=lane.cancelled & {index},
                requeued=lane.requeued & {index},
                recalling=False,
                stolen={index: lane.stolen[index]} if index in lane.stolen else {},
                measured_memory=lane.measured_memory // len(lane.tasks),
                adopts=(index, tasks.attempt(index)),
                split_from=lane.id,
            )
            for index, started in lane.tasks.items()
        ]
        for lease in leases:
            self.begin(lease)
        return leases

    def fit_to_tasks(self, lease: Lease) -> None:
        """Free what a lease no longer needs. A worker cannot run tasks that it does not have."""
        if not lease.tasks:
            self._end(lease)
        elif len(lease.tasks) < lease.width:
            self.amend(lease, width=len(lease.tasks))
        else:
            self.mark_changed(lease)

    def amend(self, lease: Lease, **fields: Unpack[LeaseChanges]) -> None:
        """Change where or when a lease is. What it then holds must be free."""
        self._unindex(lease)
        self._calendar.amend(lease, **fields)
        self._index(lease)
        self.mark_changed(lease)

    def reindex(self, lease: Lease) -> None:
        """Bring the indexes, and a newcomer's place in the queue, up to date with a lease."""
        self._unindex(lease)
        self._index(lease)

    def join_relay(self, lease: Lease) -> None:
        """Make a lease a holder in its worker's relay. A new relay takes the next id of a lease."""
        if relay := self.relays.by_worker.get(lease.worker):
            lease.relay = relay.id
        else:
            self.last_id += 1
            lease.relay = self.last_id
        self.relays.add(lease)

    def leave_relay(self, lease: Lease) -> None:
        self.relays.remove(lease)
        lease.relay = 0
        self.mark_changed(lease)

    # Tasks. Whoever starts or removes any calls `fit_to_tasks` once it has dealt with them all.

    def start_task(self, lease: Lease, index: int, at: float) -> None:
        lease.tasks[index] = at
        self._jobs[lease.job].tasks.move(index, Stage.RUNNING)

    def remove_task(self, lease: Lease, index: int) -> None:
        del lease.tasks[index]
        lease.cancelled.discard(index)
        lease.requeued.discard(index)
        lease.stolen.pop(index, None)

    def cancel_tasks(self, lease: Lease, indexes: Collection[int]) -> None:
        lease.cancelled.update(indexes)
        lease.requeued.difference_update(indexes)
        self.mark_changed(lease)

    def requeue_tasks(self, lease: Lease, indexes: Collection[int]) -> None:
        lease.cancelled.update(indexes)
        lease.requeued.update(indexes)
        self.mark_changed(lease)

    def record_stolen(self, lease: Lease, index: int, stolen: Stolen) -> None:
        lease.stolen[index] = stolen

    def expect_inputs(self, lease: Lease, by: float) -> None:
        lease.staged_by = by

    # What workers have been told

    def revise(self, lease: Lease, new_tasks: Iterable[int]) -> None:
        """Record that a lease's terms are being sent, with these tasks."""
        lease.tasks.update(dict.fromkeys(new_tasks))
        lease.revision += 1
        lease.paused_workers = ()
        self._calendar.mark_schedule_sent(lease)
        self.mark_changed(lease)

    def begin_recall(self, lease: Lease) -> None:
        lease.recalling = True
        self.mark_changed(lease)

    def end_recall(self, lease: Lease) -> None:
        lease.recalling = False

    # Gangs

    def record_ready(self, lease: Lease, worker: str, address: str, port: int) -> bool:
        """One node could start. Says whether it was the last that the others waited for."""
        if not (lease.gang and worker in lease.gang.unready):
            return False
        lease.gang.addresses[worker] = address
        if worker == next(iter(lease.gang.names)):
            lease.gang.main_port = port
        lease.gang.unready = tuple(other for other in lease.gang.unready if other != worker)
        if not lease.gang.unready:
            self._calendar.assign(lease, state=LeaseState.RUNNING)
        return not lease.gang.unready

    def record_node_started(self, lease: Lease, worker: str) -> None:
        if lease.gang and worker not in lease.gang.started:
            lease.gang.started += (worker,)

    def record_never_started(self, lease: Lease) -> None:
        assert lease.gang
        lease.gang.never_started += 1

    def end_node(self, lease: Lease, worker: str, so_far: Ending, *, decides: bool) -> None:
        """One node has ended, and others have not."""
        assert lease.gang
        lease.gang.ending = so_far
        lease.gang.decided |= decides
        lease.gang.first_place = lease.gang.first_place or lease.places[0]
        self._calendar.drop_place(lease, worker)
        self.mark_changed(lease)

    # Pauses. The calendar changes the state, in the trial that finds the new schedule.

    def record_worker_paused(self, lease: Lease, worker: str, memory: int) -> bool:
        """Return whether all of the lease's workers have now stopped its processes."""
        lease.paused_workers += (worker,)
        lease.measured_memory = max(memory, lease.measured_memory) if lease.gang else memory
        return all(place.worker in lease.paused_workers for place in lease.places)

    def record_memory(self, lease: Lease, memory: int) -> None:
        lease.measured_memory = max(memory, lease.measured_memory)
        self.mark_changed(lease)

    def lend(self, lease: Lease, job: int, schedule: RunSchedule) -> None:
        """Give a lease a schedule on which it pauses for a job's quick start.

        One that gives way to the head of the queue does so again once it has gone on.
        """
        lease.lent_to = job
        overtook = lease.overtook or lease.yields_to
        self.amend(lease, schedule=schedule, yields_to=0, overtook=overtook)

    def record_entered(self, lease: Lease) -> None:
        lease.entered = True
        self.mark_changed(lease)

    def record_paused(self, lease: Lease) -> None:
        lease.paused_at = self._clock.now
        self.reindex(lease)
        self._move_tasks(lease, Stage.PAUSED)

    def record_resumed(self, lease: Lease) -> None:
        seconds = self._clock.now - lease.paused_at
        lease.paused_for += seconds
        if lease.lent_to:
            lease.lent_for += seconds
            lease.lent_to = 0
        self._move_tasks(lease, Stage.RUNNING)

    def shift(self, lease: Lease, seconds: float) -> None:
        """Move the times of a lease that is off the calendar, and put it back if it was on it."""
        lease.paused_at += seconds
        lease.staged_by += seconds
        lease.tasks = {index: at and at + seconds for index, at in lease.tasks.items()}
        self._calendar.assign(
            lease,
            origin=lease.origin + seconds,
            booked_until=lease.booked_until + seconds,
            quick_until=lease.quick_until + seconds,
            schedule=lease.schedule.shifted(seconds),
        )
        if not lease.is_standby:
            self._calendar.add(lease)
        self.mark_changed(lease)

    def mark_changed(self, lease: Lease) -> None:
        self._changed[lease.id] = lease
        self._jobs.mark_changed(self._jobs[lease.job])

    def take_changes(self) -> dict[int, Lease | None]:
        changed = self._changed.copy()
        self._changed.clear()
        return changed

    def _end(self, lease: Lease) -> None:
        if not lease.is_standby:
            self._calendar.remove(lease)
            if lease.relay:
                self._hand_on(lease)
        if lease.relay:
            self.relays.remove(lease)
        self._calendar.assign(lease, state=LeaseState.ENDED)
        job = self._jobs[lease.job]
        del job.leases[lease.id], job.group(lease.group).leases[lease.id]
        self._unindex(lease)
        self._changed[lease.id] = None

    def _hand_on(self, holder: Lease) -> None:
        """Give the slot of a holder that has ended to the next standby, as its worker does."""
        if lease := self.relays.by_worker[holder.worker].next_standby:
            self.relays.remove(lease)
            self._calendar.release_job(lease.job)  # A deadline may have had room kept for it.
            schedule = holder.schedule
            if schedule.interrupted:  # It may have been to pause for a reason of its own job's.
                in_slot, now = replace(lease, origin=holder.origin), self._clock.now
                schedule = best_schedule(self._calendar, in_slot, now, evict=False) or schedule
            self._calendar.add_standby(lease, holder.origin, schedule)
            self.relays.add(lease)
            job = self._jobs[lease.job]
            job.waiting_since = self._clock.now
            self._jobs.recheck_deadlines(job)
            self.mark_changed(lease)

    def _move_tasks(self, lease: Lease, stage: Stage) -> None:
        for index in lease.tasks:
            self._jobs[lease.job].tasks.move(index, stage)
        self.mark_changed(lease)

    def _index(self, lease: Lease) -> None:
        job = self._jobs[lease.job]
        job.width += lease.width
        if lease.refillable:
            group = job.group(lease.group)
            self._lanes[lease.id] = group.lanes[lease.worker] = lease
            job.with_lanes[group] = None
        if lease.yields_to:
            self._yielding[lease.id] = lease
        if lease.is_newcomer:
            self._newcomers[lease.id] = lease
            job.waiting_since = lease.queued_at
            if lease.paused:
                job.parked = lease

    def _unindex(self, lease: Lease) -> None:
        job = self._jobs[lease.job]
        job.width -= lease.width
        if lease.refillable:
            group = job.group(lease.group)
            del self._lanes[lease.id], group.lanes[lease.worker]
            if not group.lanes:
                del job.with_lanes[group]
        self._yielding.pop(lease.id, None)
        if self._newcomers.pop(lease.id, None) and job.parked:
            job.parked = None
            self._jobs.mark_changed(job)
