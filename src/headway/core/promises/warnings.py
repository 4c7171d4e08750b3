"""What a request's answer says of restarts, once the turn's passes have planned them.

Until then it is not known where a new task starts, nor whom a moved booking spares.
"""

from dataclasses import dataclass
from heapq import nsmallest
from math import inf

from msgspec.structs import replace

from headway.core.calendar.availability import TICK_SECONDS
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import AMPLE_CPUS, with_cpus
from headway.core.calendar.leases import Lease
from headway.core.calendar.preemption import Anywhere
from headway.core.events import Accepted, Answer, Rebook, Request, Submit
from headway.core.execution.pauses import displacer_of
from headway.core.policies import HostPolicy
from headway.core.promises.moves import BookingMover
from headway.core.promises.obstacles import Obstacles
from headway.core.reasons import notices
from headway.core.reasons.base import Occupant
from headway.core.reasons.notices import Notice
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.model.jobs import Preempt
from headway.model.resources import Needs

MAX_PROMISES_LOOKED_AT = 100


@dataclass(frozen=True)
class RestartWarnings:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    mover: BookingMover
    obstacles: Obstacles
    host_policy: HostPolicy

    def revise(self, request: Request, answer: Answer) -> Answer:
        if not isinstance(answer, Accepted):
            return answer
        found = [*map(self._if_still_true, answer.warnings)]
        if isinstance(request, Submit) and request.spec.time is None:
            found.append(self._without_a_limit(self.jobs[answer.job]))
        if isinstance(request, Rebook) and (request.start is not None or request.earliest):
            found += self._restarts_put_off(answer, found)
        return replace(answer, warnings=[notice for notice in found if notice])

    def _restarts_put_off(self, answer: Accepted, found: list[Notice | None]) -> list[Notice]:
        """A booking that moves to a later time plans no new restart, but may still need one."""
        if answer.booking is None or any(isinstance(x, notices.WillRestart) for x in found):
            return []
        return self.obstacles.warn_of_restarts_for(answer.booking)

    def _if_still_true(self, notice: Notice) -> Notice | None:
        if not isinstance(notice, notices.WillRestart):
            return notice
        victims, times = [], []
        for victim in notice.victims:
            leases = self.jobs[victim.job].leases.values()
            own = (x for x in leases if victim.index is None or victim.index in x.tasks)
            if (time := min(map(_restart_time, own), default=inf)) < inf:
                victims.append(victim)
                times.append(time)
        return notices.WillRestart(victims, min(times)) if victims else None

    def _without_a_limit(self, job: Job) -> Notice | None:
        """What the lack of a time limit costs a new job."""
        if job.preempt is Preempt.CHECKPOINT or not self.calendar.reservations:
            return None
        largest = max(job.largest_groups(), key=lambda group: group.size)
        if job.preempt is Preempt.PAUSE:
            return self._promise_ahead(largest) if job.startable else None
        if job.leases:
            return self._planned_restart(job)
        booking = self.bookings.of(job)
        if booking and not self._has_room_after(largest, booking):
            return self._promise_ahead(largest)
        return None

    def _planned_restart(self, job: Job) -> Notice | None:
        lease = min(job.leases.values(), key=_restart_time)
        if (time := _restart_time(lease)) == inf:
            return None
        displacer = displacer_of(self.calendar, lease, lease.schedule.end)
        if displacer is None or displacer.kind not in ("booking", "job"):
            return None
        promise = Occupant(
            "booking" if displacer.kind == "booking" else "reservation", displacer.id
        )
        return notices.PromiseAhead(job.preempt, promise, time)

    def _has_room_after(self, group: Group, booking: Booking) -> bool:
        """Whether a task could outlast its booking, if the later ones moved."""
        nodes = self.calendar.reservations_of_booking(booking.id)
        timelines = [self.calendar.timelines[node.worker] for node in nodes]
        request = Anywhere(group.shape, timelines, self.host_policy)
        pauses_at = inf if group.job.preempt is Preempt.RESTART else booking.end
        return self.mover.shuffler().make_room(request, booking.end, inf, pauses_at) is not None

    def _promise_ahead(self, group: Group) -> Notice | None:
        """The first promise that a task without a time limit could not merely pause for."""
        needs, pauses = group.needs, group.job.preempt is not Preempt.RESTART
        if pauses and needs == Needs(needs.cpus):
            return None
        booking = self.bookings.of(group.job)
        after = booking.end - TICK_SECONDS if booking else self.clock.now
        reservations = self.calendar.reservations.values()
        ahead = [x for x in reservations if x.schedule.start > after and not x.inside]
        for reservation in nsmallest(MAX_PROMISES_LOOKED_AT, ahead, key=lambda x: x.schedule.start):
            timeline = self.calendar.timelines[reservation.worker]
            if reservation.job == group.job.id or timeline.traits.bars(group.shape):
                continue
            left = timeline.capacity - timeline.held_by(reservation)
            if pauses:
                left = with_cpus(left, AMPLE_CPUS)
            side_by_side = min(
                timeline.layout.slots(timeline.capacity, needs), len(group.job.tasks)
            )
            if timeline.layout.slots(left, needs) < side_by_side:
                start = reservation.schedule.start
                return notices.PromiseAhead(group.job.preempt, reservation.occupant, start)
        return None


def _restart_time(lease: Lease) -> float:
    return lease.schedule.evict_by - lease.notice
