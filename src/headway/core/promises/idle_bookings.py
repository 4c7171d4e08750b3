"""Since when each active booking has been idle, and releasing those that were forgotten.

A booking is in use while a task is in it, a process of its owner's is on one of its GPUs, or its
owner keeps it alive, as `headway shell` does. One that is at risk does not count as idle: its
owner may be unable to use it, or may be using it under another account.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.policies import IdlePolicy
from headway.core.promises.bookings import BookingReconciler
from headway.core.reasons.base import ReleasedIdle
from headway.core.state.bookings import Booking, Bookings, Idle
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster, Worker
from headway.core.state.timers import Subject, Timers
from headway.model.jobs import BookingState

KEEP_ALIVE_SECONDS = 60.0
"""For how long a booking counts as in use after its owner has said that it is."""
RENEW_SECONDS = 20.0
"""Saying so again within this time changes nothing, and so costs no commit."""
WATCH_SECONDS = 300.0
"""Nothing is released sooner than this after its workers return, or its last waiting job goes."""


@dataclass(frozen=True)
class IdleBookings:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    reconciler: BookingReconciler
    policy: IdlePolicy

    def keep_alive(self, booking: Booking) -> None:
        until = self.clock.now + KEEP_ALIVE_SECONDS
        if until >= (booking.alive_until or -inf) + RENEW_SECONDS:
            self.bookings.keep_alive(booking, until)

    def release_forgotten(self) -> None:
        now = self.clock.now
        for booking in [*self.bookings.active.values()]:
            if not (booking.idle and (booking.idle.release_at or inf) <= now):
                continue
            self._observe(booking)  # This turn's events may have shown it to be in use.
            if (idle := booking.idle) and (idle.release_at or inf) <= now:
                self.bookings.set_release(booking, ReleasedIdle(now - idle.since))
                self.reconciler.close(booking, BookingState.CANCELLED)

    def observe(self) -> None:
        """Bring each active booking's record up to date, and wake when time alone changes one."""
        now, times = self.clock.now, [inf]
        for booking in self.bookings.active.values():
            self._observe(booking)
            if (booking.alive_until or -inf) > now:
                times.append(booking.alive_until or inf)
            if booking.idle and booking.idle.release_at is not None:
                times.append(booking.idle.release_at)
        self.timers.set(Subject.IDLE_BOOKINGS, 0, min(times))

    def _observe(self, booking: Booking) -> None:
        now = self.clock.now
        held = self.calendar.reservations_of_booking(booking.id)
        gpus = {self.roster[each.worker]: each.places[0].gpus for each in held}
        if booking.risk or self._is_in_use(booking, gpus):
            self.bookings.set_idle(booking, None)
            return
        if not all(worker.ready for worker in gpus):  # The server has just restarted.
            if booking.idle:
                self.bookings.set_idle(booking, replace(booking.idle, release_at=None))
            return
        watched = all(_watches(worker, ids) for worker, ids in gpus.items())
        idle = booking.idle or Idle(now, watched)
        if watched and not idle.watched:  # It may have been in use until this moment.
            idle = Idle(now, watched)
        release_at = self._release_time(booking, replace(idle, watched=watched), gpus)
        self.bookings.set_idle(booking, Idle(idle.since, watched, release_at))

    def _release_time(
        self, booking: Booking, idle: Idle, workers: Iterable[Worker]
    ) -> float | None:
        """A booking that a job waits for is not forgotten."""
        after = self.policy.release_after
        if after is None or not (idle.watched or self.policy.release_unwatched):
            return None
        if self.jobs.submitted_into(booking.id):
            return None
        notice = min(after, WATCH_SECONDS)
        back_at = max(worker.back_at for worker in workers)
        announced = idle.release_at or self.clock.now + notice
        return max(idle.since + after, back_at + notice, announced)

    def _is_in_use(self, booking: Booking, gpus: dict[Worker, tuple[str, ...]]) -> bool:
        partition = self.calendar.partitions.get(booking.id)
        if partition and any(timeline.leases for timeline in partition.timelines.values()):
            return True
        holders = (worker.gpu_holders.get(id) for worker, ids in gpus.items() for id in ids)
        if any(holder and booking.spec.account in holder.accounts for holder in holders):
            return True
        return self.clock.now < (booking.alive_until or -inf)


def _watches(worker: Worker, gpus: tuple[str, ...]) -> bool:
    """Whether a worker would see that its part of a booking is used by hand."""
    return bool(gpus) and worker.gpu_problems.unwatched.keys().isdisjoint(gpus)
