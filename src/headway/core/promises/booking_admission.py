"""Accepting a booking's times and place, or refusing them with what would work instead."""

from dataclasses import dataclass

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.availability import on_grid
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Place, Places
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.eligibility import Eligibility
from headway.core.promises.allowances import Allowances
from headway.core.promises.booked_deadlines import BookedDeadlines
from headway.core.promises.booking_search import BookingSearch, preferring_usable
from headway.core.promises.extras import Extras
from headway.core.promises.obstacles import Obstacles
from headway.core.promises.planner import Planning
from headway.core.promises.rearranging import Rearranger
from headway.core.reasons import refusals
from headway.core.reasons.obstacles import Obstacle, Vacancy
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Booking
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.model.bookings import BookingSpec
from headway.model.gpus import Allocation
from headway.model.limits import MAX_SECONDS
from headway.model.resources import Shape
from headway.model.users import Allowance

JUST_NOW_SECONDS = 60.0
"""A start that is no further back than this is taken to mean now."""


@dataclass(frozen=True)
class BookingAdmission:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    eligibility: Eligibility
    planning: Planning
    obstacles: Obstacles
    extras: Extras
    allowances: Allowances
    booked_deadlines: BookedDeadlines

    def admit(
        self, id: int, spec: BookingSpec, allowance: Allowance, replaces: Booking | None = None
    ) -> tuple[float, float]:
        """Reserve room and return the start and the end, or refuse and change nothing.

        A booking that it `replaces` has the same id, has not begun, and gives up its own room.
        """
        start, end = interval_of(spec, self.clock.now)
        search = self._search(id, spec, replaces)
        holdings = self.allowances.held_by(spec.user, allowance)
        if spec.start is None:
            with self.extras.withdrawn():
                search.release()
                if spec.duration is None:
                    start = search.earliest_until(end)
                elif (first := search.earliest(start, end - start)) is not None:
                    start, end = first, first + (end - start)
        nodes = [needs for needs, count in search.shape.nodes for _ in range(count)]
        holdings.check(nodes, start, end, replaces)

        def attempt() -> bool:
            with self.calendar.trial() as trial:
                search.release()
                if search.reserve(search.planner, start, end):
                    # A part of a GPU that is asked for by its memory has a size only by now.
                    held = self.calendar.reservations_of_booking(id)
                    holdings.check((x.places[0].granted for x in held), start, end, replaces)
                    if replaces:
                        self.booked_deadlines.keep(replaces, force=spec.force)
                    trial.keep_if(True)
            return trial.kept

        rearranger = Rearranger(self.planning, search.planner)
        if self.extras.give_way(lambda: rearranger.attempt(attempt, (start, end))):
            return start, end
        with self.extras.withdrawn():
            search.release()
            raise RefusalError(self._refusal(spec, search, start, end))

    def vacancy(
        self, spec: BookingSpec, shape: Shape, start: float, end: float, rather_not: set[str]
    ) -> Vacancy | None:
        """Workers that the owner can use and that are free, whatever the shape's `on` says."""
        anywhere, owners = replace(shape, on=()), replace(spec.owners_shape, on=())
        usable = (x for x in self.eligibility.usable(anywhere) if not x.traits.bars(owners))
        timelines = sorted(usable, key=lambda timeline: timeline.name in rather_not)
        places = packing.pack(anywhere, ((x, x.free.least(start, end)) for x in timelines))
        if places is None:
            return None
        return Vacancy([self.roster[place.worker].name for place in places], places[0].gpus)

    def _search(self, id: int, spec: BookingSpec, replaces: Booking | None) -> BookingSearch:
        shape = spec.shape
        if replaces and spec.unstated:
            ((needs, count),) = shape.nodes
            shape = replace(shape, nodes=((self.extras.firm(replaces, needs), count),))
        self.eligibility.check_size(shape, is_booking=True)
        timelines = self.eligibility.usable(shape)
        named = (
            self._named_gpus(spec.gpu_ids, shape) if spec.gpu_ids and self.roster.workers else ()
        )
        if not timelines:
            nowhere = self.eligibility.why_nowhere(shape)
            raise RefusalError(refusals.NoWorkerToPromise("booking", nowhere))
        present: Places = ()
        if replaces:
            timelines = self._that_jobs_can_use(replaces, timelines)
            present = self._present_places(replaces, shape, timelines)
            if not (spec.movable or named or present):
                raise RefusalError(refusals.BookedWorkerTakesNoMore(id))
        return BookingSearch(
            now=self.clock.now,
            calendar=self.calendar,
            planner=self.planning.planner(force=spec.force),
            booking=id,
            shape=preferring_usable(shape, spec, timelines),
            timelines=timelines,
            preferred=named or present,
            is_fixed=bool(named or (present and not spec.movable)),
        )

    def _named_gpus(self, ids: tuple[str, ...], shape: Shape) -> Places:
        workers = [*self.roster.matching(shape.on)]
        if len(workers) > 1:
            raise RefusalError(refusals.GpuIdsNeedOneWorker(sorted(x.name for x in workers)))
        (worker,), (needs, _) = workers, shape.nodes[0]
        offer = worker.profile.offer
        devices = []
        for id in ids:
            if id not in offer.gpus:
                raise RefusalError(refusals.UnknownGpuId(worker.name, id, offer.gpus))
            if not (amount := needs.each_gpu.amount_of(offer.spec_of(id))):
                raise RefusalError(refusals.GpuWillNotDo(worker.name, id, offer.spec_of(id)))
            devices.append(Allocation(id, amount))
        return (Place(worker.identity, needs, tuple(devices)),)

    def _that_jobs_can_use(
        self, booking: Booking, timelines: list[WorkerTimeline]
    ) -> list[WorkerTimeline]:
        """A booking's own workers, and the others on which each of its jobs could run."""
        own = {node.worker for node in booking.nodes}
        for job in self.jobs.submitted_into(booking.id):
            timelines = [x for x in timelines if x.name in own or not x.traits.bars(job.where)]
            if not timelines:
                raise RefusalError(refusals.JobCannotFollow(job.id, booking.id))
        return timelines

    def _present_places(
        self, booking: Booking, shape: Shape, timelines: list[WorkerTimeline]
    ) -> Places:
        """A booking's workers and GPUs, if they are all among those that it may have."""
        by_name = {timeline.name: timeline for timeline in timelines}
        places = []
        for node in booking.nodes:
            if (timeline := by_name.get(node.worker)) is None:
                return ()
            needs = shape.nodes[0][0] if booking.spec.unstated else node.needs
            if not timeline.offers(place := Place(timeline.worker, needs, node.devices)):
                return ()
            places.append(place)
        return tuple(places)

    def _refusal(
        self, spec: BookingSpec, search: BookingSearch, start: float, end: float
    ) -> refusals.CannotBook:
        obstacle: Obstacle | None = None
        if not spec.force:
            obstacle = self.obstacles.needs_force_over(search.reserve, start, end)
        if obstacle is None and search.is_fixed:
            obstacle = self.obstacles.find_at(search.planner, search.preferred, start, end)
        if obstacle is None:
            obstacle = self.obstacles.find(
                search.planner, search.shape, search.timelines, start, end
            )
        vacancy = self.vacancy(spec, search.shape, start, end, {x.name for x in search.timelines})
        if vacancy and not spec.gpu_ids:
            vacancy = replace(vacancy, gpus=())
        first = None if spec.start is None else search.earliest(start, end - start, rounded=True)
        later_end = first + (end - start) if first is not None and spec.duration is None else None
        return refusals.CannotBook(obstacle, earliest=first, end=later_end, vacancy=vacancy)


def interval_of(spec: BookingSpec, now: float) -> tuple[float, float]:
    """The start and the end that are asked for. A request for the earliest start begins now."""
    if spec.start is not None and spec.start < now - JUST_NOW_SECONDS:
        raise RefusalError(refusals.TimeHasPassed("start", spec.start))
    start = max(on_grid(spec.start or now), now)
    return start, end_of(start, spec.end, spec.duration)


def end_of(start: float, end: float | None, duration: float | None) -> float:
    if duration is not None:
        end = start + on_grid(duration)
    assert end is not None
    if end <= start:
        raise RefusalError(refusals.EndsBeforeStart(start, end))
    if end - start > MAX_SECONDS:
        raise RefusalError(refusals.BookingTooLong(MAX_SECONDS))
    return on_grid(end)
