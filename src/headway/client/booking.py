"""Asking for a booking, and a handle on one. Every question goes to the server."""

import os
from collections.abc import Iterable, Mapping
from typing import TypedDict

from headway.client import keywords, submission
from headway.client.environment import working_folder
from headway.client.keywords import Duration, Size, Time
from headway.client.transport import Transport
from headway.model.errors import BadInputError
from headway.model.jobs import BookingState
from headway.model.requests import BookingRequest, Extension, Rebooking, Text, to_text
from headway.model.views import BookingInfo

EARLIEST = "earliest"

GpuIds = str | int | Iterable[str | int]


class BookingOptions(TypedDict, total=False):
    for_: Duration | None
    until: Time | None
    cpus: int | None
    memory: Size | None
    gpus: float | str | None
    gpu_memory: Size | None
    gpu_model: str | Iterable[str] | None
    gpu_ids: GpuIds | None
    resource: Mapping[str, int] | None
    nodes: int | None
    on: str | Iterable[str] | None
    prefer: str | Iterable[str] | None
    name: str | None
    force: bool


def build_booking(from_: Time, options: BookingOptions) -> BookingRequest:
    given = keywords.given_of(options, BookingOptions)
    start = None if from_ == EARLIEST else keywords.point(from_)
    duration = _length(given.pop("for_"), "--for") if "for_" in given else None
    resources = keywords.mapping(given, "resource")
    given.pop("resource", None)
    return BookingRequest(
        start=start,
        end=keywords.point(given.pop("until"), start) if "until" in given else None,
        duration=duration,
        resources=resources,
        on=keywords.words(given.pop("on", None)),
        prefer=keywords.words(given.pop("prefer", None)),
        gpu_ids=_gpu_ids(given.pop("gpu_ids", None)),
        cwd=_here(),
        key=submission.new_key(),
        **submission.limits({"memory": given.pop("memory", None)}),
        **submission.take_gpu_options(given),
        **given,
    )


class Booking:
    """Made by `Client.book` and `Client.booking`. Give it as `in_` to run a job in it."""

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._transport = transport
        self._path = f"/bookings/{id}"

    def __repr__(self) -> str:
        return f"<headway.Booking {self.id}>"

    @property
    def state(self) -> BookingState:
        return self.show().state

    def show(self) -> BookingInfo:
        return self._transport.call("GET", self._path, BookingInfo)

    def extend(self, by: Duration, *, force: bool = False) -> BookingInfo:
        body = Extension(by=_length(by, "--by"), force=force, key=submission.new_key())
        return self._transport.call("POST", f"{self._path}/extend", BookingInfo, body)

    def rebook(
        self,
        from_: Time | None = None,
        *,
        for_: Duration | None = None,
        until: Time | None = None,
        on: str | Iterable[str] | None = None,
        gpu_ids: GpuIds | None = None,
        force: bool = False,
    ) -> BookingInfo:
        """Move, shorten or extend it. Keywords mirror `headway rebook`."""
        start = None if from_ is None or from_ == EARLIEST else keywords.point(from_)
        end = None
        if until is not None:
            after = start
            if from_ is None and (info := self.show()).state is BookingState.PLANNED:
                after = info.start
            end = keywords.point(until, after)
        body = Rebooking(
            start=start,
            earliest=from_ == EARLIEST,
            end=end,
            duration=None if for_ is None else _length(for_, "--for"),
            on=keywords.words(on),
            gpu_ids=_gpu_ids(gpu_ids),
            force=force,
            key=submission.new_key(),
        )
        return self._transport.call("POST", f"{self._path}/rebook", BookingInfo, body)

    def keep_alive(self) -> BookingInfo:
        """Say that it is in use by hand. Say so twice a minute, and it never counts as idle."""
        return self._transport.call("POST", f"{self._path}/keep-alive", BookingInfo)

    def cancel(self) -> BookingInfo:
        return self._transport.call("POST", f"{self._path}/cancel", BookingInfo)


def _length(duration: Duration, option: str) -> float:
    if (seconds := keywords.seconds(duration)) <= 0:
        raise BadInputError(f"{option} must be more than 0.")
    return seconds


def _gpu_ids(given: GpuIds | None) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str | int):
        given = str(given).split(",")
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        raise BadInputError(f"{given!r} names no GPU. Give an id, or a list of them.")
    if not (ids := [str(id).strip() for id in given]):
        raise BadInputError("The list of GPU ids is empty. Name a GPU, or leave it out.")
    return ids


def _here() -> Text | None:
    try:
        return to_text(os.fsencode(working_folder()))
    except FileNotFoundError:
        return None
