"""Forcing a booking, or a change to one, if that restarts only tasks that its user has named.

The check and the forced request are one event, so no other task can start between them.
"""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from headway.core.events import Accepted, Book, Rebook
from headway.core.reasons.refusals import RefusalError, victims_of

R = TypeVar("R", Book, Rebook)


def force_if_agreed(handle: Callable[[R], Accepted], request: R, now: float) -> Accepted:
    try:
        return handle(request)
    except RefusalError as error:
        tasks = {victim.task for victim in victims_of(error.reason)}
        if not (tasks and tasks <= request.may_restart):
            raise
    return handle(_forced(request, now))


def _forced(request: R, now: float) -> R:
    """What is restarted has its grace time first, so a start of now becomes the earliest start."""
    if isinstance(request, Book):
        start = None if _has_come(request.spec.start, now) else request.spec.start
        return replace(request, spec=replace(request.spec, force=True, start=start))
    if _has_come(request.start, now):
        return replace(request, force=True, start=None, earliest=True)
    return replace(request, force=True)


def _has_come(start: float | None, now: float) -> bool:
    return start is not None and start <= now
