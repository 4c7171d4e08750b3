"""Moving, shortening and extending a booking. A change that is refused leaves it as it was."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Places, Reservation
from headway.core.calendar.preemption import Exactly
from headway.core.calendar.replanning import replan
from headway.core.calendar.schedules import RunSchedule
from headway.core.events import Accepted, Extend, Rebook
from headway.core.promises.allowances import Allowances
from headway.core.promises.booked_deadlines import BookedDeadlines
from headway.core.promises.booking_admission import BookingAdmission, end_of
from headway.core.promises.extras import Extras
from headway.core.promises.moves import BookingMover
from headway.core.promises.obstacles import Obstacles
from headway.core.promises.planner import Planner, Planning
from headway.core.promises.rearranging import Rearranger
from headway.core.reasons import notices, refusals
from headway.core.reasons.notices import Notice
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.tasks import UNSENT
from headway.model.bookings import BookingSpec
from headway.model.jobs import BookingState
from headway.model.users import Allowance


@dataclass(frozen=True)
class BookingChanges:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    bookings: Bookings
    planning: Planning
    obstacles: Obstacles
    extras: Extras
    allowances: Allowances
    admission: BookingAdmission
    mover: BookingMover
    booked_deadlines: BookedDeadlines

    def on_extend(self, request: Extend) -> Accepted:
        booking = self.bookings.find(request.booking)
        if request.key and request.key == booking.extension_key:
            return Accepted(booking=booking)
        before = self.calendar.evictions()
        end = end_of(booking.start, None, booking.end - booking.start + request.by)
        self._extend(booking, end, request.force, request.allowance)
        self.bookings.set_change_key(booking, request.key)
        return Accepted(booking=booking, warnings=self.obstacles.warn_of_restarts(before))

    def on_rebook(self, request: Rebook) -> Accepted:
        booking = self.bookings.find(request.booking)
        if request.key and request.key == booking.extension_key:
            return Accepted(booking=booking)
        has_begun = booking.state is BookingState.ACTIVE
        moves = request.start is not None or request.earliest or request.on or request.gpu_ids
        if moves and has_begun:
            raise RefusalError(refusals.BookingHasBegun(booking.id))

        before, old = self.calendar.evictions(), (booking.start, booking.end)
        if moves:
            self._move(booking, request)
        elif (end := end_of(booking.start, request.end, request.duration)) <= booking.end:
            self._shorten(booking, end, request.force)
        elif booking.spec.movable and not has_begun:
            self._move(booking, request)
        else:
            self._extend(booking, end, request.force, request.allowance)
        self.bookings.set_change_key(booking, request.key)
        warnings = self.obstacles.warn_of_restarts(before) + self._warn_of_overruns(booking, *old)
        return Accepted(booking=booking, warnings=warnings)

    # Moving

    def _move(self, booking: Booking, request: Rebook) -> None:
        spec = _rebooked(booking, request)
        start, end = self.admission.admit(booking.id, spec, request.allowance, replaces=booking)
        held = self.calendar.reservations_of_booking(booking.id)
        nodes = tuple(map(self.mover.node_of, held))
        kept = replace(spec, force=spec.force or booking.spec.force)
        self.bookings.rebook(booking, kept, start, end, nodes)
        self.allowances.give_extras(booking, request.allowance)

    # Shortening

    def _shorten(self, booking: Booking, end: float, force: bool) -> None:
        """The tasks in it keep their schedules, in the room that it gives up.

        What was paused for it goes on in the rest of that room, as after a cancellation.
        """
        if end <= self.clock.now:
            raise RefusalError(refusals.EndHasPassed(booking.id, end))
        if end == booking.end:
            return
        inside = self.calendar.leases_in(booking.id)
        with self.calendar.trial() as trial:
            self.booked_deadlines.release(booking, after=end)
            self._set_end(self.calendar.reservations_of_booking(booking.id), end)
            for lease in inside:
                schedule = replace(lease.schedule, kept_memory=0)
                self.calendar.amend(lease, booked_until=end, schedule=schedule)
            self.booked_deadlines.keep(booking, force=force)
            trial.keep_if(True)
        for lease in inside:
            self.leases.mark_changed(lease)
        self.bookings.set_end(booking, end)

    def _warn_of_overruns(self, booking: Booking, old_start: float, old_end: float) -> list[Notice]:
        """The jobs in a booking that has lost time, and that may now not end within it."""
        now = self.clock.now
        start = max(booking.start, now)
        if booking.end - start >= old_end - max(old_start, now):
            return []
        late = []
        for job in self.jobs.submitted_into(booking.id):
            ends = [lease.schedule.end for lease in job.leases.values()]
            ends += (start + x.span for x in job.unfinished_groups() if x.tasks.count(UNSENT))
            if max(ends, default=now) > booking.end:
                late.append(job.id)
        return [notices.MayOutlastBooking(booking.id, booking.end, sorted(late))] if late else []

    # Extending

    def _extend(self, booking: Booking, end: float, force: bool, allowance: Allowance) -> None:
        firm = [self.extras.firm(booking, node.granted) for node in booking.nodes]
        holdings = self.allowances.held_by(booking.spec.user, allowance)
        holdings.check(firm, booking.start, end, replaces=booking)
        if booking.risk:
            raise RefusalError(refusals.BookingAtRisk(booking.id, booking.risk))

        planner = self.planning.planner(force=force)
        lengthen = partial(self._lengthen, planner, booking, end)
        attempt = partial(Rearranger(self.planning, planner).attempt, lengthen, (booking.end, end))
        if not self.extras.give_way(attempt, own=booking):
            with self.extras.withdrawn():
                raise RefusalError(self._cannot_extend(planner, booking, end))
        self.bookings.set_end(booking, end)
        for lease in self.calendar.leases_in(booking.id):
            self.leases.mark_changed(lease)
        self.allowances.give_extras(booking, allowance)

    def _lengthen(self, planner: Planner, booking: Booking, end: float) -> bool:
        calendar = self.calendar
        held = calendar.reservations_of_booking(booking.id)

        def enter(_: Places) -> None:
            self._set_end(held, end)

        with calendar.trial() as trial, self.bookings.planning(booking):
            inside = calendar.leases_in(booking.id)
            for lease in inside:
                schedule = lease.schedule
                if lease.paused:  # It may have counted on more room than the booking has.
                    schedule = schedule.without(booking.end, end)
                calendar.amend(lease, booked_until=end, schedule=schedule)
            request = Exactly(calendar, tuple(each.places[0] for each in held))
            if not planner.reserve(request, booking.end, end, enter):
                return False
            for lease in inside:
                if lease.paused:
                    replan(calendar, lease, self.clock.now, last_resort=True)
            self.booked_deadlines.keep(booking, force=False)
            trial.keep_if(True)
        return True

    def _cannot_extend(
        self, planner: Planner, booking: Booking, end: float
    ) -> refusals.CannotExtend:
        """One that has not begun could move as a whole. Any other needs a second booking.

        Call it in a trial that is undone.
        """
        held = self.calendar.reservations_of_booking(booking.id)
        obstacle = self.obstacles.needs_force(
            lambda forced: self._lengthen(forced, booking, end)
        ) or self.obstacles.find_after(planner, held, end)
        has_begun = booking.state is BookingState.ACTIVE
        start = booking.end if has_begun else booking.start
        shape = replace(booking.spec.shape, nodes=((held[0].places[0].needs, len(held)),))
        if not has_begun:
            for reservation in held:
                self.calendar.release(reservation)
        own = {node.worker for node in booking.nodes}
        vacancy = self.admission.vacancy(booking.spec, shape, start, end, own)
        if vacancy is None:
            return refusals.CannotExtend(obstacle)
        instead = refusals.OtherPlace(
            vacancy.workers, start, end, rebooks=0 if has_begun else booking.id
        )
        return refusals.CannotExtend(obstacle, instead)

    def _set_end(self, held: list[Reservation], end: float) -> None:
        for each in held:
            self.calendar.reschedule(each, RunSchedule.continuous(each.schedule.start, end))


def _rebooked(booking: Booking, request: Rebook) -> BookingSpec:
    """What is not stated stays. A new start alone keeps the length, and a new worker frees ids."""
    spec = replace(
        booking.spec,
        start=booking.start if request.start is None else request.start,
        end=request.end,
        duration=request.duration,
        force=request.force,
    )
    if request.earliest:
        spec = replace(spec, start=None)
    if request.end is None and request.duration is None:
        spec = replace(spec, duration=booking.end - booking.start)
    if request.gpu_ids:
        booked = sum(len(node.devices) for node in booking.nodes)
        if len(booking.nodes) > 1 or len(request.gpu_ids) != booked:
            raise RefusalError(refusals.WrongNumberOfGpuIds(booking.id, booked, len(booking.nodes)))
    if request.on or request.gpu_ids:
        shape = replace(spec.shape, on=request.on or (booking.nodes[0].worker,))
        spec = replace(spec, shape=shape, gpu_ids=request.gpu_ids, movable=not request.gpu_ids)
    return spec
