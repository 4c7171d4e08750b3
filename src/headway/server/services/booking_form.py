"""Carrying out what the web page's booking form asks for.

The form states its times in full, so a request that is sent twice has the effect of one. It gives
leave to restart only the tasks that it names, which are those that its user was shown.
"""

import time
from collections.abc import Awaitable
from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import replace

from headway.core.queries import Booking
from headway.core.reasons.obstacles import VictimTask
from headway.core.reasons.refusals import Refusal
from headway.model.errors import HeadwayError
from headway.model.jobs import Positive
from headway.model.requests import (
    Body,
    BookingRequest,
    Key,
    Moment,
    Name,
    Names,
    Quantity,
    Rebooking,
)
from headway.model.users import Caller
from headway.model.views import BookingInfo, instant
from headway.server.services.service import Service
from headway.server.views.booking_refusals import FormRefusal, form_refusal

SAME_TIME_SECONDS = 0.01
"""A browser rounds times, so one that is this near to a booking's own stands for that."""


class Terms(Body, frozen=True, kw_only=True):
    """Without a `start`, it is from now. Without a `worker`, a change keeps the booking's place."""

    key: Key
    start: Moment | None = None
    end: Moment
    worker: Name | None = None
    gpu_ids: Names = field(default_factory=list)
    may_restart: frozenset[VictimTask] = frozenset()
    """The `task` of each `Restart` that the user has agreed to."""

    @property
    def on(self) -> list[str]:
        return [self.worker] if self.worker else []


class NewBooking(Terms, frozen=True, kw_only=True):
    cpus: Positive | None = None
    memory: Positive | None = None
    gpus: Quantity | None = None
    name: Name | None = None


class FormAnswer(Struct, frozen=True):
    booking: BookingInfo | None = None
    refusal: FormRefusal | None = None
    is_repeat: bool = False
    """Whether an earlier request with the same key had made the booking, on its own terms."""


async def book(service: Service, caller: Caller, terms: NewBooking) -> FormAnswer:
    specs = (booking.spec for booking in service.driver.queries.bookings.values())
    is_repeat = any((spec.user, spec.key) == (caller.name, terms.key) for spec in specs)
    booked = service.bookings.book(
        caller, _request(terms), dry_run=False, may_restart=terms.may_restart
    )
    return replace(await _answer(terms, booked), is_repeat=is_repeat)


async def change(service: Service, caller: Caller, id: int, terms: Terms) -> FormAnswer:
    request = _rebooking(service.reader.booking(id), terms)
    return await _answer(terms, service.bookings.rebook(caller, id, request, terms.may_restart))


async def _answer(terms: Terms, booked: Awaitable[BookingInfo]) -> FormAnswer:
    try:
        return FormAnswer(booking=await booked)
    except HeadwayError as error:
        if not isinstance(error.refusal, Refusal):
            raise
        start, end = _start(terms).timestamp(), terms.end.timestamp()
        return FormAnswer(refusal=form_refusal(error.refusal, start, end))


def _request(terms: NewBooking) -> BookingRequest:
    return BookingRequest(
        start=_start(terms),
        end=terms.end,
        cpus=terms.cpus,
        memory=terms.memory,
        gpus=terms.gpus,
        gpu_ids=terms.gpu_ids,
        on=terms.on,
        name=terms.name,
        key=terms.key,
    )


def _rebooking(booking: Booking, terms: Terms) -> Rebooking:
    """A start that stays is left out, since a booking that has begun may not be given one."""
    request = Rebooking(on=terms.on, gpu_ids=terms.gpu_ids, key=terms.key)
    if not _is_at(terms.start, booking.start):
        return replace(request, start=_start(terms), end=terms.end)
    if _is_at(terms.end, booking.end):
        return replace(request, duration=booking.end - booking.start)
    return replace(request, end=terms.end)


def _start(terms: Terms) -> datetime:
    return terms.start or instant(time.time())


def _is_at(moment: datetime | None, seconds: float) -> bool:
    return moment is not None and abs(moment.timestamp() - seconds) < SAME_TIME_SECONDS
