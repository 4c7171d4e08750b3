"""Carrying out what the web page's booking form asks for.

The form states its times in full, so a request that is sent twice has the effect of one. It gives
leave to restart only the tasks that it names, which are those that its user was shown.
"""

import time
from collections.abc import Awaitable, Callable
from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import replace

from headway.core.queries import Booking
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
from headway.server.views.booking_refusals import FormRefusal, form_refusal, restarts_for

SAME_TIME_SECONDS = 0.01
"""A browser rounds times, so one that is this near to a booking's own stands for that."""


class Terms(Body, frozen=True, kw_only=True):
    """Without a `start`, it is from now. Without a `worker`, a change keeps the booking's place."""

    key: Key
    start: Moment | None = None
    end: Moment
    worker: Name | None = None
    gpu_ids: Names = field(default_factory=list)
    may_restart: list[str] = field(default_factory=list)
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

    async def send(force: bool) -> BookingInfo:
        return await service.bookings.book(caller, _request(terms, force), dry_run=False)

    return replace(await _answer(terms, send), is_repeat=is_repeat)


async def change(service: Service, caller: Caller, id: int, terms: Terms) -> FormAnswer:
    booking = service.reader.booking(id)

    async def send(force: bool) -> BookingInfo:
        return await service.bookings.rebook(caller, id, _rebooking(booking, terms, force))

    return await _answer(terms, send)


async def _answer(terms: Terms, send: Callable[[bool], Awaitable[BookingInfo]]) -> FormAnswer:
    """Send a request without force, and again with it if that restarts only what was agreed."""
    outcome = await _outcome(send(False))
    if not isinstance(outcome, BookingInfo):
        tasks = {restart.task for restart in restarts_for(outcome)}
        if tasks and tasks.issubset(terms.may_restart):
            outcome = await _outcome(send(True))
    if isinstance(outcome, BookingInfo):
        return FormAnswer(booking=outcome)
    start = terms.start.timestamp() if terms.start else time.time()
    return FormAnswer(refusal=form_refusal(outcome, start, terms.end.timestamp()))


async def _outcome(answer: Awaitable[BookingInfo]) -> BookingInfo | Refusal:
    try:
        return await answer
    except HeadwayError as error:
        if isinstance(error.refusal, Refusal):
            return error.refusal
        raise


def _request(terms: NewBooking, force: bool) -> BookingRequest:
    return BookingRequest(
        start=_start(terms, force),
        end=terms.end,
        cpus=terms.cpus,
        memory=terms.memory,
        gpus=terms.gpus,
        gpu_ids=terms.gpu_ids,
        on=terms.on,
        name=terms.name,
        force=force,
        key=terms.key,
    )


def _rebooking(booking: Booking, terms: Terms, force: bool) -> Rebooking:
    """A start that stays is left out, since a booking that has begun may not be given one."""
    request = Rebooking(on=terms.on, gpu_ids=terms.gpu_ids, force=force, key=terms.key)
    if not _is_at(terms.start, booking.start):
        start = _start(terms, force)
        return replace(request, start=start, earliest=start is None, end=terms.end)
    if _is_at(terms.end, booking.end):
        return replace(request, duration=booking.end - booking.start)
    return replace(request, end=terms.end)


def _start(terms: Terms, force: bool) -> datetime | None:
    """What is restarted has its grace time first, so with force "now" is the earliest start."""
    now = instant(time.time())
    start = terms.start or now
    return None if force and start <= now else start


def _is_at(moment: datetime | None, seconds: float) -> bool:
    return moment is not None and abs(moment.timestamp() - seconds) < SAME_TIME_SECONDS
