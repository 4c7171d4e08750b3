"""Moving a deadline's reservation up to now, if it would pause ordinary work anyway.

Tasks seldom take their whole limit, so those that are planned one behind another leave gaps. The
work that they paused would go on in each gap, and the next deadline would wait for its planned
time. It pauses that work at once instead, as it would have if it had been submitted now.
"""

from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Place, Reservation
from headway.core.calendar.preemption import Exactly, Preemptor
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.policies import Policies
from headway.core.promises.coverage import waits_only_for_room
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster

RESERVATIONS_TRIED = 4
"""The next so many are tried, on each worker where something has come free."""


@dataclass(frozen=True)
class MovingUp:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    policies: Policies

    def run(self) -> list[Job]:
        """Returns the jobs whose reservations are now due."""
        moved: list[Job] = []
        for timeline in dict.fromkeys(self.calendar.freed):
            if timeline.free_cpus and not timeline.traits.closed:
                upcoming = timeline.first_for_jobs(RESERVATIONS_TRIED)
                moved += (self.jobs[x.job] for x in upcoming if self._move_up(x, timeline))
        return moved

    def _move_up(self, reservation: Reservation, timeline: WorkerTimeline) -> bool:
        calendar, now, old = self.calendar, self.clock.now, reservation.schedule
        victims = [lease for lease in timeline.leases.values() if self.may_preempt(lease)]
        if old.start <= now or not any(_is_paused_at(lease, old.start) for lease in victims):
            return False
        if old.interrupted or len(reservation.places) > 1 or not self._is_ready(reservation):
            return False
        (place,) = reservation.places
        needs = place.needs * reservation.width
        running = (timeline.place_of(x).needs.cpus * x.width for x in victims if not x.paused)
        if timeline.free_cpus + sum(running) < needs.cpus:
            return False
        new = old.shifted(now - old.start)
        request = Exactly(
            calendar, (Place(place.worker, needs, place.devices),), reservation.inside
        )
        with calendar.trial() as trial:
            calendar.release(reservation)
            trial.keep_if(
                Preemptor(calendar, now, self.policies, self).reserve(
                    request,
                    new.start,
                    new.end,
                    enter=lambda _: calendar.restore(replace(reservation, schedule=new)),
                )
            )
        return trial.kept

    def _is_ready(self, reservation: Reservation) -> bool:
        """Whether all of a reservation's tasks could start now, given room."""
        job = self.jobs[reservation.job]
        return (
            bool(job.deadline_jobs)
            and not job.progress.paused
            and job.spec.max_parallel is None
            and self.clock.now >= (job.spec.not_before or -inf)
            and waits_only_for_room(job)
        )

    # The preemption rules

    def may_preempt(self, lease: Lease) -> bool:
        """Only what is to be paused in any case, and has no end that it could miss."""
        if lease.lent_to or lease.is_newcomer:  # Its pause is for a quick start, and no promise.
            return False
        schedule = lease.schedule
        is_open_ended = schedule.interrupted and schedule.end == inf
        return is_open_ended and self.jobs.can_wait(lease) and self.roster.reaches(lease)

    def may_evict(self, lease: Lease) -> bool:
        return False

    def priority(self, lease: Lease) -> int:
        return self.jobs[lease.job].spec.priority

    def keeps_promises(self, lease: Lease) -> bool:
        return True


def _is_paused_at(lease: Lease, time: float) -> bool:
    """Whether a lease is paused then for want of room, and is planned to go on later."""
    return any(start <= time < end < inf for start, end in lease.schedule.gaps())
