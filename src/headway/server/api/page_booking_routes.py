"""The routes of the web page's list of bookings, and of its booking form."""

import time

from litestar import get, post
from msgspec import Struct

from headway.model.names import parse_booking
from headway.model.users import Caller
from headway.model.views import BookingInfo
from headway.server.services import booking_form
from headway.server.services.booking_form import FormAnswer, NewBooking, Terms
from headway.server.services.service import Service
from headway.server.views.calendar import booking_info


class BookableWorker(Struct, frozen=True):
    name: str
    gpus: tuple[str, ...]


class BookingList(Struct, frozen=True):
    """The bookings that are not over, earliest first, and what the form needs to make another."""

    bookings: list[BookingInfo]
    own: int
    total: int
    workers: list[BookableWorker]
    now: float


@get("/page/bookings", include_in_schema=False)
async def get_booking_list(service: Service, caller: Caller, everyone: bool = False) -> BookingList:
    queries = service.driver.queries
    bookings = sorted(queries.bookings.values(), key=lambda booking: (booking.start, booking.id))
    own = [booking for booking in bookings if booking.spec.user == caller.name]
    return BookingList(
        bookings=[booking_info(booking) for booking in (bookings if everyone else own)],
        own=len(own),
        total=len(bookings),
        workers=[BookableWorker(x.name, x.profile.offer.gpus) for x in queries.workers.values()],
        now=time.time(),
    )


@post("/page/bookings", status_code=200, include_in_schema=False)
async def book_by_form(service: Service, caller: Caller, data: NewBooking) -> FormAnswer:
    return await booking_form.book(service, caller, data)


@post("/page/bookings/{booking:str}", status_code=200, include_in_schema=False)
async def change_by_form(service: Service, caller: Caller, booking: str, data: Terms) -> FormAnswer:
    return await booking_form.change(service, caller, parse_booking(booking), data)


PAGE_BOOKING_ROUTES = [get_booking_list, book_by_form, change_by_form]
