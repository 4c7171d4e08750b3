"""Keeping a booking: its reservations open at its start, move if a worker is lost, and close.

A reservation opens once the leases that it displaces have been reported gone. From then it counts
from minus infinity, like a lease, and the booking's partition has a timeline on that worker.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Place, Places, Reservation
from headway.core.calendar.preemption import Anywhere, Exactly, PlacementRequest
from headway.core.calendar.schedules import LATE_SECONDS, RunSchedule
from headway.core.execution.eligibility import Eligibility
from headway.core.membership.suitability import Suitability
from headway.core.policies import HostPolicy
from headway.core.promises.booked_deadlines import BookedDeadlines
from headway.core.promises.booking_search import preferring_usable
from headway.core.promises.deadlines import REVIEW_SECONDS
from headway.core.promises.extras import Extras
from headway.core.promises.moves import BookingMover
from headway.core.promises.planner import Planning
from headway.core.reasons import base, moves, story
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster, Worker
from headway.core.state.timers import Subject, Timers
from headway.model.bookings import BookedNode
from headway.model.jobs import BookingState


@dataclass(frozen=True)
class BookingReconciler:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    queues: Queues
    bookings: Bookings
    roster: Roster
    eligibility: Eligibility
    suitability: Suitability
    planning: Planning
    mover: BookingMover
    extras: Extras
    booked_deadlines: BookedDeadlines
    host_policy: HostPolicy

    def reconcile(self) -> None:
        for booking in self.bookings.take_dirty():
            self._review(booking)

    def close(self, booking: Booking, state: BookingState) -> None:
        """End a booking. What is still in it becomes ordinary work."""
        nodes = self.calendar.reservations_of_booking(booking.id)
        for reservation in nodes:
            self.calendar.release(reservation)
        for lease in self.calendar.leases_in(booking.id):
            schedule = replace(lease.schedule, kept_memory=0)
            self.leases.amend(lease, booking=0, booked_until=-inf, schedule=schedule)
        self.calendar.close_partition(booking.id)
        for reservation in nodes:
            self.suitability.withhold_used_gpus(self.roster[reservation.worker])
        self.bookings.close(booking, state, self.clock.now)
        promised = [job for job in self.jobs.submitted_into(booking.id) if job.deadline_jobs]
        for job in dict.fromkeys([*self.queues.close(booking.id), *promised]):
            self.jobs.note(job, story.LeftBooking(booking.id))
            self.jobs.recheck_deadlines(job)
        self.timers.set(Subject.BOOKING, booking.id, inf)

    def hand_over(self, old: Worker, new: Worker) -> None:
        """Move what is promised on a worker to its successor, as far as that offers the same."""
        timeline = self.calendar.timelines[new.identity]
        for reservation in [*self.calendar.timelines[old.identity].reservations.values()]:
            self._release(reservation)
            schedule = reservation.schedule
            if booking := self.bookings.by_id.get(reservation.booking):
                schedule = RunSchedule.continuous(booking.start, schedule.end)
            shape = booking.spec.shape if booking else self.jobs[reservation.job].where
            places = tuple(
                replace(place, worker=new.identity) if place.worker == old.identity else place
                for place in reservation.places
            )
            moved = replace(reservation, places=places, schedule=schedule)
            if (
                timeline.offers(timeline.place_of(moved))
                and not timeline.traits.bars(shape)
                and timeline.free.until(schedule.start, timeline.held_by(moved)) >= schedule.end
            ):
                self.calendar.restore(moved)

    def _review(self, booking: Booking) -> None:
        now = self.clock.now
        if not self.roster.shutting_down:
            with self.bookings.planning(booking):
                self._relocate(booking)
            self.mover.leave_withheld_gpus(booking)
            self.extras.take(booking)
        held = self.calendar.reservations_of_booking(booking.id)
        unopened = []
        if now >= booking.start:
            self.bookings.activate(booking)
            unopened = [reservation for reservation in held if not self._open(reservation)]
            for reservation in held:
                self.suitability.withhold_used_gpus(self.roster[reservation.worker])
        self.bookings.set_risk(booking, self._risk(booking, held, unopened))
        self.booked_deadlines.recheck(booking)

        if unopened:
            self.bookings.mark_dirty(booking.id)
        times = [booking.start, booking.end, *(x.schedule.start + LATE_SECONDS for x in unopened)]
        if booking.risk:
            times.append(now + REVIEW_SECONDS)
        self.timers.set(Subject.BOOKING, booking.id, min(time for time in times if time > now))

    def _risk(
        self, booking: Booking, held: list[Reservation], unopened: list[Reservation]
    ) -> base.BookingRisk | None:
        if len(held) < len(booking.nodes):
            return base.NoRoomLeft()
        for reservation in held:
            if not (worker := self.roster[reservation.worker]).trusted(self.clock.now):
                return base.BookedWorkerGone(worker.name, has_left=worker.leaving)
        for reservation in held:
            worker = self.roster[reservation.worker]
            withheld = self.calendar.timelines[worker.identity].layout.withheld
            taken = sorted(withheld & {*reservation.places[0].gpus})
            if booking.state is BookingState.ACTIVE:
                taken = [x for x in taken if not worker.is_used_only_by(booking.spec.account, x)]
            if holders := worker.holders_of(taken):
                return base.BookedGpusTaken(worker.name, holders)
        for reservation in unopened:
            if self.clock.now >= reservation.schedule.start + LATE_SECONDS:
                return base.NotYetVacated(self.roster[reservation.worker].name)
        return None

    def _open(self, reservation: Reservation) -> bool:
        """Open a reservation if all that it displaces is gone. Says whether it is open."""
        if reservation.is_open:
            return True
        timeline = self.calendar.timelines[reservation.worker]
        if timeline.free.until(-inf, timeline.held_by(reservation)) < reservation.schedule.start:
            return False
        schedule = RunSchedule.continuous(-inf, reservation.schedule.end)
        self.calendar.open_partition(self.calendar.reschedule(reservation, schedule))
        return True

    def _release(self, reservation: Reservation) -> None:
        if reservation.booking:
            self.calendar.remove_node(reservation)
        else:
            self.calendar.release(reservation)

    def _relocate(self, booking: Booking) -> None:
        """Find room for each node that has lost its worker, and move displaced nodes back."""
        reservations = self.calendar.reservations_of_booking
        held = {self.roster[each.worker].name: each for each in reservations(booking.id)}
        on_record = {node.worker for node in booking.nodes}
        moved: dict[moves.MoveCause, dict[BookedNode, BookedNode]] = defaultdict(dict)
        # Going back is not worth undoing the plan of a deadline.
        is_free_to_return = not (
            self.clock.now >= booking.start or self.calendar.reservations_in(booking.id)
        )
        for node, first in zip(booking.nodes, booking.first_nodes, strict=True):
            old = held.get(node.worker)
            is_lost = old is None or self.roster[old.worker].lost
            may_return = node.worker != first.worker and is_free_to_return
            if not (is_lost or may_return) or (old and self._is_in_use(old)):
                continue
            # Another node that has lost its place keeps its worker's name until it has a new one.
            taken = held.keys() | on_record - {node.worker}
            requests = self._alternatives(booking, [first, node], taken, anywhere=is_lost)
            if any(self._reserve(booking, request, preempts=is_lost) for request in requests):
                if old:
                    self._release(held.pop(node.worker))
                new = reservations(booking.id)[-1]
                held[self.roster[new.worker].name] = new
                on_record.discard(node.worker)
                self.mover.record(moves.MadeWayForPromise(new.occupant))
                if (there := self.mover.node_of(new)) != node:
                    moved[moves.LostItsPlace() if is_lost else moves.WentBack()][node] = there
        for cause, nodes in moved.items():
            self.bookings.move_nodes(booking, nodes, cause, self.clock.now)

    def _is_in_use(self, reservation: Reservation) -> bool:
        """A node of a booking stays on a lost worker while a task in it is awaited there."""
        partition = self.calendar.partitions.get(reservation.booking)
        timeline = partition and partition.timelines.get(reservation.worker)
        return bool(timeline and timeline.leases)

    def _alternatives(
        self, booking: Booking, known: list[BookedNode], taken: set[str], anywhere: bool
    ) -> list[PlacementRequest]:
        """The owner may have noted the worker and the GPUs, so the `known` ones are tried first."""
        needs = booking.spec.without_extras(known[-1].needs)
        shape = replace(booking.spec.shape, nodes=((needs, 1),))
        timelines = [x for x in self.eligibility.usable(shape) if x.name not in taken]
        requests: list[PlacementRequest] = []
        for node in dict.fromkeys(known):
            for timeline in (x for x in timelines if x.name == node.worker):
                if timeline.offers(place := Place(timeline.worker, needs, node.devices)):
                    requests.append(Exactly(self.calendar, (place,)))
        if anywhere and not booking.spec.gpu_ids:
            shape = preferring_usable(shape, booking.spec, timelines)
            requests.append(Anywhere(shape, timelines, self.host_policy))
        return requests

    def _reserve(self, booking: Booking, request: PlacementRequest, *, preempts: bool) -> bool:
        planner = self.planning.planner(force=booking.spec.force, preempts=preempts)
        schedule = RunSchedule.continuous(max(booking.start, self.clock.now), booking.end)

        def enter(places: Places) -> None:
            self.calendar.reserve(places, schedule, booking=booking.id)

        attempt = partial(planner.reserve, request, schedule.start, schedule.end, enter)
        return self.extras.give_way(attempt, but=booking) if preempts else attempt()
