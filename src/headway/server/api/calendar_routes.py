"""The routes for bookings and the calendar. Their docstrings are OpenAPI descriptions."""

from typing import Annotated

from litestar import get, post
from litestar.params import Parameter

from headway.model.limits import MAX_NUMBER
from headway.model.names import parse_booking
from headway.model.requests import (
    BookingRequest,
    Extension,
    Rebooking,
)
from headway.model.users import Caller
from headway.model.views import (
    BookingInfo,
    Plan,
)
from headway.server.services.service import Service
from headway.server.views.calendar import booking_info, plan

BookingPath = Annotated[str, Parameter(description="A booking, such as `b3`.")]


@post("/bookings")
async def book(service: Service, caller: Caller, data: BookingRequest) -> BookingInfo:
    """Book resources. A refusal says what stands in the way, and has the `earliest` start."""
    return await service.bookings.book(caller, data, dry_run=False)


@post("/bookings/dry-run", status_code=200)
async def dry_run_booking(service: Service, caller: Caller, data: BookingRequest) -> BookingInfo:
    """The booking that a request would make. Nothing is stored."""
    return await service.bookings.book(caller, data, dry_run=True)


@get("/bookings")
async def list_bookings(
    service: Service, finished: Annotated[int | None, Parameter(ge=0, le=MAX_NUMBER)] = None
) -> list[BookingInfo]:
    """Bookings, oldest first. `finished` keeps only so many of those that are over: the latest."""
    return [booking_info(booking) for booking in service.reader.bookings(finished)]


@get("/bookings/{booking:str}")
async def get_booking(service: Service, booking: BookingPath) -> BookingInfo:
    """A booking, with its workers and GPU ids."""
    return booking_info(service.reader.booking(parse_booking(booking)))


@post("/bookings/{booking:str}/extend", status_code=200)
async def extend_booking(
    service: Service, caller: Caller, booking: BookingPath, data: Extension
) -> BookingInfo:
    """Make a booking end later, on the same workers and GPUs."""
    return await service.bookings.extend(caller, parse_booking(booking), data)


@post("/bookings/{booking:str}/rebook", status_code=200)
async def rebook(
    service: Service, caller: Caller, booking: BookingPath, data: Rebooking
) -> BookingInfo:
    """Move, shorten or extend a booking. If that is refused, it stays as it was."""
    return await service.bookings.rebook(caller, parse_booking(booking), data)


@post("/bookings/{booking:str}/keep-alive", status_code=200)
async def keep_booking_alive(service: Service, caller: Caller, booking: BookingPath) -> BookingInfo:
    """Say that a booking is in use by hand. It does not count as idle for the next 40 s or more."""
    return await service.bookings.keep_alive(caller, parse_booking(booking))


@post("/bookings/{booking:str}/cancel", status_code=200)
async def cancel_booking(service: Service, caller: Caller, booking: BookingPath) -> BookingInfo:
    """Give a booking up. The jobs in it become ordinary work."""
    return await service.bookings.cancel(caller, parse_booking(booking))


@get("/plan")
async def get_plan(service: Service) -> Plan:
    """Each worker's calendar: what runs, what is planned and booked, and what is free."""
    return plan(service.driver.queries)


CALENDAR_ROUTES = [
    book,
    dry_run_booking,
    list_bookings,
    get_booking,
    extend_booking,
    rebook,
    keep_booking_alive,
    cancel_booking,
    get_plan,
]
