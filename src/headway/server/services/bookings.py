"""What the server can be asked to do with bookings."""

from msgspec.structs import asdict, replace

from headway.core import events
from headway.core.events import Accepted
from headway.core.queries import Booking
from headway.core.reasons.obstacles import VictimTask
from headway.model.gpus import GpuSpec, describe_spec
from headway.model.jobs import BookingState
from headway.model.requests import (
    BookingRequest,
    Extension,
    Rebooking,
)
from headway.model.resources import Shape
from headway.model.text import readable
from headway.model.units import listed
from headway.model.users import Caller
from headway.model.views import (
    BookingInfo,
)
from headway.server.background.folder_probes import FolderProber
from headway.server.driver import Driver
from headway.server.services.users import UserService
from headway.server.submission.intake import parse_booking_request, parse_rebooking
from headway.server.views.answers import timed_warnings_of, warnings_of
from headway.server.views.calendar import booking_info


class BookingService:
    def __init__(
        self, driver: Driver, user_service: UserService, folder_prober: FolderProber
    ) -> None:
        self._driver = driver
        self._user_service = user_service
        self._folder_prober = folder_prober

    async def book(
        self,
        caller: Caller,
        request: BookingRequest,
        dry_run: bool,
        may_restart: frozenset[VictimTask] = frozenset(),
    ) -> BookingInfo:
        spec = parse_booking_request(request, caller)
        not_sharing = await self._workers_not_sharing(spec.owners_shape)
        event = events.Book(spec, self._user_service.allowance(caller.name), may_restart)
        if dry_run:
            accepted, _ = await self._driver.dry_run(event, lambda *_: None)
        else:
            accepted = await self._driver.ask(event)
        return _warn_of_folder(_booked(accepted), spec.folder, not_sharing)

    async def extend(self, caller: Caller, id: int, extension: Extension) -> BookingInfo:
        self._own(caller, id)
        allowance = self._user_service.allowance(caller.name)
        return _booked(
            await self._driver.ask(events.Extend(id, **asdict(extension), allowance=allowance))
        )

    async def rebook(
        self,
        caller: Caller,
        id: int,
        request: Rebooking,
        may_restart: frozenset[VictimTask] = frozenset(),
    ) -> BookingInfo:
        booking = self._own(caller, id)
        event = parse_rebooking(id, request, self._user_service.allowance(caller.name))
        not_sharing: set[str] = set()
        if booking.state is BookingState.PLANNED:
            shape = booking.spec.owners_shape
            not_sharing = await self._workers_not_sharing(replace(shape, on=event.on or shape.on))
        former = self._kinds_of_gpu(booking)
        accepted = await self._driver.ask(replace(event, may_restart=may_restart))
        assert accepted.booking is not None
        info = _warn_of_other_gpus(_booked(accepted), former, self._kinds_of_gpu(accepted.booking))
        return _warn_of_folder(info, booking.spec.folder, not_sharing)

    async def keep_alive(self, caller: Caller, id: int) -> BookingInfo:
        self._own(caller, id)
        return _booked(await self._driver.ask(events.KeepAlive(id)))

    async def cancel(self, caller: Caller, id: int) -> BookingInfo:
        if (booking := self._own(caller, id)).ended is not None:
            warning = f"{booking.label} is over already ({booking.state})."
            return replace(booking_info(booking), warnings=[warning])
        return _booked(await self._driver.ask(events.CancelBooking(id)))

    async def _workers_not_sharing(self, shape: Shape) -> set[str]:
        """The workers on which the owner's jobs from the booking's folder could not run."""
        if not shape.folders:
            return set()
        await self._folder_prober.probe_folders(shape)
        workers = self._driver.queries.workers_among(shape.on)
        return {worker.profile.name for worker in workers if worker.traits.bars(shape)}

    def _kinds_of_gpu(self, booking: Booking) -> set[GpuSpec]:
        workers = self._driver.queries.workers_by_name
        return {
            workers[node.worker].profile.offer.spec_of(id)
            for node in booking.nodes
            if node.worker in workers
            for id in node.gpus
        }

    def _own(self, caller: Caller, id: int) -> Booking:
        booking = self._driver.reader.booking(id)
        caller.check_owner(booking.label, booking.spec.user, "change it")
        return booking


def _booked(accepted: Accepted) -> BookingInfo:
    assert accepted.booking is not None
    return replace(
        booking_info(accepted.booking),
        warnings=warnings_of(accepted),
        timed_warnings=timed_warnings_of(accepted),
    )


def _warn_of_folder(info: BookingInfo, folder: bytes, not_sharing: set[str]) -> BookingInfo:
    if not (names := [node.name for node in info.workers if node.name in not_sharing]):
        return info
    warning = f"Jobs from {readable(folder)} cannot run on {listed(names, 5)}."
    return replace(info, warnings=[*info.warnings, warning])


def _warn_of_other_gpus(info: BookingInfo, before: set[GpuSpec], now: set[GpuSpec]) -> BookingInfo:
    if not before or now <= before:
        return info
    has, had = (listed(sorted(map(describe_spec, kinds)), 5) for kinds in (now, before))
    warning = f"Its GPUs are now {has}, and were {had}."
    return replace(info, warnings=[*info.warnings, warning])
