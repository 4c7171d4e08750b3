"""Moving bookings out of the way of the leases that they would preempt.

A lease is spared altogether if it can be. Otherwise its preemption is put off, or its restart
becomes a pause. Each move improves one lease's schedule and worsens none, so none is ever undone
for another lease's sake.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from headway.core.calendar.availability import lesser
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Move
from headway.core.calendar.overlay import BackfillOverlay
from headway.core.calendar.replanning import replan
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.shuffling import Demand, Shuffler
from headway.core.calendar.timelines import Footprint
from headway.core.calendar.totals import total_of
from headway.core.passes.resuming import Resuming
from headway.core.promises.moves import BookingMover
from headway.core.reasons.moves import SparedJob
from headway.core.state.backfill import BackfillState
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster
from headway.core.state.sparing import SparingRound
from headway.core.state.timers import Subject, Timers
from headway.model.jobs import Preempt

MAX_EFFORT = 1000
"""Once a turn has looked at so many places, the other leases wait for the next."""
EFFORT_PER_SEARCH = 10
NEXT_TURN_SECONDS = 0.1
MAX_HORIZONS = 3


@dataclass(frozen=True)
class Sparing:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    queues: Queues
    bookings: Bookings
    roster: Roster
    backfill: BackfillState
    round: SparingRound
    mover: BookingMover
    resuming: Resuming

    def run(self) -> None:
        """Whenever anything has come free, each preempted lease is looked at again."""
        preempted, round = self.calendar.preempted, self.round
        if not (self.bookings.by_id and preempted):
            return
        round.add_freed(self.backfill.freed)
        shufflers: dict[bool, Shuffler] = {}
        effort = 0
        while effort < MAX_EFFORT and round.has_more and preempted:
            if round.is_over:
                round.begin(lease.id for lease in sorted(preempted.values(), key=_urgency))
            if (lease := preempted.get(round.take_next())) and not lease.lane:
                effort += self._try_to_spare(lease, shufflers)
        wake = self.clock.now + NEXT_TURN_SECONDS if round.has_more else inf
        self.timers.set(Subject.SPARING, 0, wake)

    def _try_to_spare(self, lease: Lease, shufflers: dict[bool, Shuffler]) -> int:
        """Returns the effort. The `shufflers` are made as needed, and last until a move."""
        restarts = lease.schedule.evicted and lease.preempt is not Preempt.CHECKPOINT
        effort = 1
        for demands in self._wishes(lease):
            if restarts not in shufflers:
                shufflers[restarts] = self._shuffler(outranks_queue=restarts)
            shuffler = shufflers[restarts]
            before = shuffler.effort
            moves = _moves_for(shuffler, demands)
            effort += EFFORT_PER_SEARCH + shuffler.effort - before
            if moves and self._spare(lease, moves):
                shufflers.clear()
                break
        return effort

    def move_out_of_the_way(self, lease: Lease) -> None:
        """Spare one lease a restart, if that can be done. The caller records the moves."""
        shuffler = self._shuffler(outranks_queue=True)
        for demands in self._wishes(lease):
            if (moves := _moves_for(shuffler, demands)) and self._move(lease, moves):
                return

    def _shuffler(self, outranks_queue: bool) -> Shuffler:
        """Only to save work from being lost may a move take room that is kept for a waiting job."""
        overlay = BackfillOverlay(self.calendar, self.calendar.timelines, self.clock.now, {})
        if not outranks_queue:
            for id, reservation in self.backfill.reservations.items():
                if (job := self.jobs.by_id.get(id)) and job in self.queues.main and job.startable:
                    overlay.restore(reservation)
        return self.mover.shuffler(overlay.unclaimed, near=self.round.freed)

    def _wishes(self, lease: Lease) -> Iterator[list[Demand]]:
        """What a lease lacks for a better schedule: first to run on, and then to stay paused."""
        now, schedule = self.clock.now, lease.schedule
        if not schedule.interrupted or lease.yields_to or lease.vacated or lease.cancelled:
            return
        if lease.is_pausing(now) or lease.is_being_evicted(now) or not self.roster.reaches(lease):
            return
        footprints = [x for x in self.calendar.footprints(lease) if not x.timeline.booked]
        if not (lease.paused or lease.paused_by_user):
            finish = lease.origin + lease.span
            for until in self._horizons(footprints, schedule.first_stop, finish):
                yield [x for each in footprints for x in _to_run(each, schedule, until)]
        if schedule.evicted and (lease.pausable or lease.paused or lease.paused_by_user):
            for until in self._horizons(footprints, schedule.end, inf):
                yield [
                    Demand(x.timeline, x.kept(0), max(schedule.end, x.start), until)
                    for x in footprints
                ]

    def _horizons(self, footprints: list[Footprint], stop: float, finish: float) -> list[float]:
        """Until when a lease might go on from `stop`: to its finish, or to a later promise."""
        timelines = [footprint.timeline for footprint in footprints]
        if not self.mover.in_the_way(timelines, stop, stop + 1):
            return []
        last = min(finish, *(timeline.traits.until for timeline in timelines))
        starts = {
            x.schedule.start for timeline in timelines for x in timeline.reservations.values()
        }
        later = sorted(start for start in starts if stop < start < last)
        return [last, *reversed(later[:MAX_HORIZONS])]

    def _spare(self, lease: Lease, moves: list[Move]) -> bool:
        if not self._move(lease, moves):
            return False
        self.mover.record(SparedJob(lease.job))
        self.resuming.improve_on(self.calendar.timelines[move.node.worker] for move in moves)
        return True

    def _move(self, lease: Lease, moves: list[Move]) -> bool:
        calendar, old = self.calendar, lease.schedule

        def gains(new: RunSchedule) -> bool:
            return old.worse_than(new) and self.resuming.is_better(lease, old, new)

        with calendar.trial() as trial:
            calendar.move(moves)
            trial.keep_if(replan(calendar, lease, self.clock.now, gains))
        return trial.kept


def _urgency(lease: Lease) -> tuple[bool, float, float, int]:
    """Evictions go before pauses, and the soonest first, since the others have more chances."""
    schedule = lease.schedule
    when = schedule.end if schedule.evicted else schedule.first_stop
    return not schedule.evicted, inf if when == -inf else when, lease.origin, lease.id


def _to_run(footprint: Footprint, schedule: RunSchedule, until: float) -> Iterator[Demand]:
    """What a schedule lacks on one worker, to run without a break until some time."""
    timeline, running = footprint.timeline, footprint.running
    kept = lesser(footprint.kept(schedule.kept_memory), running, timeline.layout.guards)
    breaks = [(start, end, running - kept) for start, end in schedule.gaps()]
    for start, end, amounts in (*breaks, (schedule.end, inf, running)):
        if (start := max(start, footprint.start)) < (end := min(end, until)):
            yield Demand(timeline, amounts, start, end)


def _moves_for(shuffler: Shuffler, demands: list[Demand]) -> list[Move]:
    totals: dict[tuple[float, float], int] = {}
    for timeline, amounts, start, end in demands:
        totals[start, end] = totals.get((start, end), 0) + total_of(timeline.layout, amounts)
    if any(shuffler.totals.until(start, total) < end for (start, end), total in totals.items()):
        return []
    shuffle = shuffler.clear(demands)
    return shuffle.moves if shuffle else []
