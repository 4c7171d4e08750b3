"""The CPUs and memory that a booking of GPUs holds without having asked for them.

A booking is admitted for what it asked. It then takes *extras*, up to its GPUs' share of each of
its workers, from what is free and from CPUs that pausing frees. They are part of its reservations,
but are no promise: they shrink as far as is needed to accept another promise or to spare a task.
What the jobs in a booking have asked for is *firm*, as what the booking asked for is.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import cpus_in, memory_in
from headway.core.calendar.leases import Lease, Place, Reservation
from headway.core.calendar.preemption import Exactly, Preemptor
from headway.core.policies import Policies
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.model.gpus import WHOLE_DEVICE
from headway.model.resources import Needs

MEMORY_STEP = 1 << 20


@dataclass(frozen=True)
class Extras:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    policies: Policies

    # Taking

    def take(self, booking: Booking) -> None:
        """Grow each of a booking's reservations towards its GPUs' share of the worker."""
        if not booking.spec.unstated:
            return
        for reservation in self.calendar.reservations_of_booking(booking.id):
            if self.roster[reservation.worker].ready:
                self._grow(reservation.id, self._full_size(booking, reservation))
        self._record(booking)

    def share_of_cpus(self, booking: Booking) -> int:
        """The most CPUs that a booking would take on any of its workers, if nothing limited it."""
        held = self.calendar.reservations_of_booking(booking.id)
        return max((self._share(booking, each).cpus for each in held), default=0)

    def limit_cpus(self, booking: Booking, most: int | None) -> None:
        """Hold a booking to so many CPUs on each worker, from now on. What is firm stays."""
        if "cpus" not in booking.spec.unstated:
            return
        self.bookings.set_cpu_limit(booking, most)
        for reservation in self.calendar.reservations_of_booking(booking.id):
            needs = reservation.places[0].needs
            if most is not None and needs.cpus > most:
                (firm,) = self._firm_sizes([reservation])
                self.calendar.resize(reservation, replace(needs, cpus=max(most, firm.cpus)))
        self._record(booking)

    # Giving way

    def firm(self, booking: Booking, needs: Needs) -> Needs:
        """One node's needs, with only the CPUs and memory that the booking cannot do without."""
        if not booking.spec.unstated:
            return needs
        held = self.calendar.reservations_of_booking(booking.id)
        return _largest(booking.spec.without_extras(needs), self._firm_sizes(held))

    @contextmanager
    def withdrawn(self) -> Iterator[None]:
        """See the calendar as it would be with no extras. All that is done within is undone."""
        with self.calendar.trial():
            self._withdraw(self._held(self.bookings.by_id.values()))
            yield

    def give_way(
        self,
        attempt: Callable[[], bool],
        *,
        own: Booking | None = None,
        but: Booking | None = None,
        brief_attempt: Callable[[], bool] | None = None,
    ) -> bool:
        """Make an attempt on the calendar, taking extras only if it fails or evicts without them.

        The extras of a booking that is itself being changed, its `own`, are taken in any case,
        and those of `but` in none. This changes the bookings' records, so it must not be called
        in a trial that is undone. A `brief_attempt` is made in place of a costly one for as long
        as there are extras left to take.
        """
        if not (everyones := self._held(x for x in self.bookings.by_id.values() if x is not but)):
            return attempt()
        its_own = self._held([own]) if own else []
        before = self.calendar.evictions()
        evicted = inf

        first_attempt = brief_attempt or attempt

        def attempt_without(
            reservations: list[Reservation], attempt: Callable[[], bool], fewer_than: float
        ) -> bool:
            nonlocal evicted
            with self.calendar.trial() as trial:
                self._withdraw(reservations)
                if attempt():
                    after = self.calendar.evictions().items()
                    evicted = sum(time < before.get(id, inf) for id, time in after)
                    trial.keep_if(evicted < fewer_than)
            if trial.kept:
                self._take_back(reservations)
                self._record_all(reservations)
            return trial.kept

        if attempt_without(its_own, first_attempt, fewer_than=1):
            return True
        beside_extras = evicted
        if attempt_without(everyones, attempt, fewer_than=beside_extras):
            return True
        return beside_extras < inf and attempt_without(its_own, first_attempt, fewer_than=inf)

    def admit(
        self,
        admission: Callable[[], None],
        *,
        but: Booking | None = None,
        brief_attempt: Callable[[], bool] | None = None,
    ) -> None:
        """The same as `give_way`, for an attempt that fails by raising its refusal."""
        refusals = []

        def attempt() -> bool:
            try:
                admission()
            except RefusalError as refusal:
                refusals.append(refusal)
                return False
            return True

        if not self.give_way(attempt, but=but, brief_attempt=brief_attempt):
            raise refusals[-1]

    def attempt_without(self, attempt: Callable[[], bool], still_holds: Callable[[], bool]) -> bool:
        """Make an attempt with no extras, and keep it if it holds once they are taken back."""
        everyones = self._held(self.bookings.by_id.values())
        with self.calendar.trial() as trial:
            self._withdraw(everyones)
            if attempt():
                self._take_back(everyones)
                trial.keep_if(still_holds())
        if trial.kept:
            self._record_all(everyones)
        return trial.kept

    def workers(self) -> set[str]:
        """The workers on which any are held."""
        return {reservation.worker for reservation in self._held(self.bookings.by_id.values())}

    def _withdraw(self, reservations: list[Reservation]) -> None:
        for reservation, firm in zip(reservations, self._firm_sizes(reservations), strict=True):
            self.calendar.resize(reservation, firm)

    def _take_back(self, former: list[Reservation]) -> None:
        """Each gets a CPU for each of its GPUs before any gets more, and the oldest goes first."""
        standing = [each for each in former if each.id in self.calendar.reservations]
        for reservation in standing:
            (place,) = reservation.places
            self._grow(reservation.id, Needs(cpus=min(len(place.devices), place.needs.cpus)))
        for reservation in standing:
            self._grow(reservation.id, reservation.places[0].needs)

    # Sizes

    def _held(self, bookings: Iterable[Booking]) -> list[Reservation]:
        """The reservations of these bookings that hold more than was asked for."""
        return [
            reservation
            for booking in bookings
            if booking.spec.unstated
            for reservation in self.calendar.reservations_of_booking(booking.id)
            if (needs := reservation.places[0].needs) != booking.spec.without_extras(needs)
        ]

    def _full_size(self, booking: Booking, reservation: Reservation) -> Needs:
        share = self._share(booking, reservation)
        return replace(share, cpus=min(share.cpus, booking.cpu_limit or share.cpus))

    def _share(self, booking: Booking, reservation: Reservation) -> Needs:
        (place,), offer = reservation.places, self.roster[reservation.worker].profile.offer
        booked, of = sum(gpu.amount for gpu in place.devices), len(offer.gpus) * WHOLE_DEVICE
        needs = place.needs
        if "cpus" in booking.spec.unstated:
            needs = replace(needs, cpus=offer.cpus * booked // of)
        if "memory" in booking.spec.unstated:
            needs = replace(needs, memory=offer.memory * booked // of // MEMORY_STEP * MEMORY_STEP)
        return needs

    def _firm_sizes(self, reservations: list[Reservation]) -> list[Needs]:
        """What each asked for, or more if one task of a job in it or all that it runs need more."""
        sizes = []
        for reservation in reservations:
            held = reservation.places[0].needs
            asked = self.bookings.by_id[reservation.booking].spec.without_extras(held)
            jobs = self.jobs.submitted_into(reservation.booking)
            groups = (group for job in jobs for group in job.unfinished_groups())
            tasks = (needs for group in groups for needs, _ in group.shape.nodes)
            firm = _largest(asked, [*tasks, self._in_use(reservation)])
            cpus, memory = min(firm.cpus, held.cpus), min(firm.memory, held.memory)
            sizes.append(replace(held, cpus=cpus, memory=memory))
        return sizes

    def _in_use(self, reservation: Reservation) -> Needs:
        """The most that is running or planned inside a reservation at any one time."""
        if (inner := self.calendar.inside(reservation)) is None:
            return Needs(cpus=0)
        used = inner.capacity - inner.free.least(-inf, inf)
        return Needs(cpus=cpus_in(used), memory=memory_in(used))

    # Growing

    def _grow(self, id: int, wanted: Needs) -> None:
        """CPUs go first, since the tasks that pause for them keep their memory."""
        self._add_cpus(self.calendar.reservations[id], wanted.cpus)
        reservation = self.calendar.reservations[id]
        needs, schedule = reservation.places[0].needs, reservation.schedule
        free = self.calendar.timelines[reservation.worker].free.least(schedule.start, schedule.end)
        most = (needs.memory + memory_in(free)) // MEMORY_STEP * MEMORY_STEP
        if (memory := min(wanted.memory, most)) > needs.memory:
            self.calendar.resize(reservation, replace(needs, memory=memory))

    def _add_cpus(self, reservation: Reservation, wanted: int) -> None:
        timeline, schedule = self.calendar.timelines[reservation.worker], reservation.schedule
        now = self.clock.now
        at_best = timeline.reclaimable.least(max(schedule.start, now), schedule.end)
        most = min(wanted - reservation.places[0].needs.cpus, cpus_in(at_best))
        if schedule.start < now:  # It holds them at once, before any task could pause.
            most = min(most, cpus_in(timeline.free.least(schedule.start, now)))
        add = partial(self._try_to_add_cpus, reservation)
        if most <= 0 or add(most):
            return
        enough, too_many = 0, most
        while too_many - enough > 1:
            middle = (enough + too_many) // 2
            with self.calendar.trial():
                fits = add(middle)
            enough, too_many = (middle, too_many) if fits else (enough, middle)
        if enough:
            add(enough)

    def _try_to_add_cpus(self, reservation: Reservation, cpus: int) -> bool:
        now, needs, schedule = self.clock.now, reservation.places[0].needs, reservation.schedule
        preemptor = Preemptor(self.calendar, now, self.policies, _CheapPauses(self))
        return preemptor.reserve(
            Exactly(self.calendar, (Place(reservation.worker, Needs(cpus=cpus)),)),
            max(schedule.start, now),
            schedule.end,
            lambda _: self.calendar.resize(reservation, replace(needs, cpus=needs.cpus + cpus)),
        )

    def _record_all(self, reservations: list[Reservation]) -> None:
        for id in sorted({reservation.booking for reservation in reservations}):
            self._record(self.bookings.by_id[id])

    def _record(self, booking: Booking) -> None:
        for reservation in self.calendar.reservations_of_booking(booking.id):
            name = self.roster[reservation.worker].name
            self.bookings.resize_node(booking, name, reservation.places[0].needs)


@dataclass(frozen=True)
class _CheapPauses:
    """The preemption rules for extras, which are worth no restart, idle GPU or late deadline."""

    extras: Extras

    def may_preempt(self, lease: Lease) -> bool:
        has_gpus = any(place.devices for place in lease.places)
        has_deadline = self.extras.jobs[lease.job].deadline_jobs
        return not (has_gpus or has_deadline) and self.extras.roster.reaches(lease)

    def may_evict(self, lease: Lease) -> bool:
        return False

    def priority(self, lease: Lease) -> int:
        return self.extras.jobs[lease.job].spec.priority

    def keeps_promises(self, lease: Lease) -> bool:
        return True


def _largest(needs: Needs, others: Iterable[Needs]) -> Needs:
    """The same needs, with the most CPUs and the most memory that any of these has."""
    every = [needs, *others]
    return replace(needs, cpus=max(x.cpus for x in every), memory=max(x.memory for x in every))
