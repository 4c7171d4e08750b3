"""What the server can be asked to do with bookings."""

import os

from msgspec.structs import asdict, replace

from headway.core import events
from headway.core.events import Accepted
from headway.model.bookings import Booking
from headway.model.requests import (
    BookingRequest,
    Extension,
    to_bytes,
)
from headway.model.resources import Shape
from headway.model.units import listed
from headway.model.users import Caller
from headway.model.views import (
    BookingInfo,
)
from headway.server.calendar_views import booking_info
from headway.server.directory import Directory
from headway.server.driver import Driver
from headway.server.intake import readable, take_in_booking
from headway.server.prover import Prover


class BookingService:
    def __init__(self, driver: Driver, directory: Directory, prover: Prover) -> None:
        self._driver = driver
        self._directory = directory
        self._prover = prover

    async def book(self, caller: Caller, request: BookingRequest, dry_run: bool) -> BookingInfo:
        spec, cwd = take_in_booking(request, caller), to_bytes(request.cwd or "")
        strangers = (
            await self._strangers_to(spec.shape, caller, cwd) if os.path.isabs(cwd) else set()
        )
        if strangers and not spec.shape.prefer:
            others = tuple(sorted(self._driver.world.roster.by_name.keys() - strangers))
            spec = replace(spec, shape=replace(spec.shape, prefer=others))
        event = events.Book(spec, self._directory.allowance(caller.name))
        info = _booked(
            self._driver.rehearse(event)[1] if dry_run else await self._driver.ask(event)
        )
        if apart := [seat.name for seat in info.workers if seat.name in strangers]:
            info.warnings.append(f"Jobs from {readable(cwd)} cannot run on {listed(apart, 5)}.")
        return info

    async def extend(self, caller: Caller, id: int, extension: Extension) -> BookingInfo:
        self._own(caller, id)
        allowance = self._directory.allowance(caller.name)
        return _booked(
            await self._driver.ask(events.Extend(id, **asdict(extension), allowance=allowance))
        )

    async def cancel(self, caller: Caller, id: int) -> BookingInfo:
        if (booking := self._own(caller, id)).ended is not None:
            return booking_info(booking, [f"{booking.label} is over already ({booking.state})."])
        return _booked(await self._driver.ask(events.CancelBooking(id)))

    async def _strangers_to(self, shape: Shape, caller: Caller, cwd: bytes) -> set[str]:
        """The workers on which the caller's jobs from this folder could not run."""
        shape = replace(shape, folders=(cwd.partition(b"\0")[0],), account=caller.account)
        await self._prover.settle(shape)
        workers = self._driver.world.roster.matching(shape.on)
        return {worker.profile.name for worker in workers if worker.traits.bars(shape)}

    def _own(self, caller: Caller, id: int) -> Booking:
        booking = self._driver.reader.booking(id)
        caller.check_owner(booking.label, booking.spec.user, "change it")
        return booking


def _booked(accepted: Accepted) -> BookingInfo:
    assert accepted.booking is not None
    return booking_info(accepted.booking, accepted.warnings)
