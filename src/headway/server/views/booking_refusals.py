"""Why the web page's booking form is refused, in the form's words, and what it can offer."""

from datetime import datetime
from functools import partial
from typing import Literal

from msgspec import Struct

from headway import text
from headway.core.reasons import fit, obstacles, refusals
from headway.model.resources import describe_amount, describe_room
from headway.model.sentences import Sentence
from headway.model.units import format_duration, listed
from headway.model.views import instant
from headway.text.obstacles import describe_obstacle, name_victim

LEAST_EXTENSION_OFFERED_SECONDS = 60

Field = Literal["from", "until", "worker", "cpus", "gpus", "memory"]
_FIELD_OF_KIND: dict[str, Field] = {"cpus": "cpus", "gpus": "gpus", "memory": "memory"}


class Offer(Struct, frozen=True, omit_defaults=True):
    """Other terms that would be accepted. What it leaves out stays as it was asked for."""

    start: datetime | Literal["now"] | None = None
    end: datetime | None = None
    worker: str | None = None
    gpu_ids: tuple[str, ...] = ()


class Restart(Struct, frozen=True):
    task: obstacles.VictimTask
    name: str
    """Such as `job 7` or `task 8.1`."""
    user: str
    ran_for: str


class FormRefusal(Struct, frozen=True):
    parts: Sentence
    field: Field | None
    """The one to correct, if there is one."""
    offers: list[Offer]
    restarts: list[Restart]
    """What would be restarted, if the request lacks nothing but leave to do that."""


def form_refusal(refusal: refusals.Refusal, start: float, end: float) -> FormRefusal:
    """`start` and `end` are those that were asked for."""
    return FormRefusal(
        parts=text.in_parts(partial(_describe, refusal)),
        field=_field(refusal),
        offers=_offers(refusal, start, end),
        restarts=[_restart(victim) for victim in refusals.victims_of(refusal)],
    )


def _restart(victim: obstacles.Victim) -> Restart:
    return Restart(
        task=victim.task,
        name=name_victim(victim),
        user=victim.user,
        ran_for=format_duration(victim.ran_seconds),
    )


def _offers(refusal: refusals.Refusal, start: float, end: float) -> list[Offer]:
    offers = []
    match refusal:
        case refusals.TimeHasPassed():
            offers.append(Offer(start="now"))
        case refusals.CannotBook(earliest=earliest, vacancy=vacancy):
            if earliest is not None:
                offers.append(Offer(start=instant(earliest), end=instant(earliest + end - start)))
            if vacancy and len(vacancy.workers) == 1:
                offers.append(Offer(worker=vacancy.workers[0], gpu_ids=vacancy.gpus))
        case refusals.CannotExtend(obstacle, instead):
            if (
                isinstance(obstacle, obstacles.PromisedAfterBooking)
                and obstacle.free_seconds >= LEAST_EXTENSION_OFFERED_SECONDS
            ):
                offers.append(Offer(end=instant(obstacle.start)))
            if instead and instead.rebooks and len(instead.workers) == 1:
                offers.append(Offer(worker=instead.workers[0]))
    return offers


def _field(refusal: refusals.Refusal) -> Field | None:
    match refusal:
        case refusals.TimeHasPassed() | refusals.BookingHasBegun():
            return "from"
        case (
            refusals.EndsBeforeStart()
            | refusals.EndHasPassed()
            | refusals.BookingTooLong()
            | refusals.TooFarAhead()
        ):
            return "until"
        case refusals.TooLarge(fit.NoneHasEnough(kind)):
            return _FIELD_OF_KIND.get(kind)
        case refusals.TooLarge(fit.UnknownTarget()) | refusals.JobCannotFollow():
            return "worker"
        case refusals.UnknownGpuId() | refusals.GpuWillNotDo() | refusals.WrongNumberOfGpuIds():
            return "gpus"
        case _:
            return None


def _describe(refusal: refusals.Refusal, time: text.TimeWriter) -> str:
    """The usual sentence serves, unless its remedy is one of the form's fields or offers."""
    match refusal:
        case refusals.CannotBook(obstacle, earliest=None) if not refusals.victims_of(refusal):
            return f"{_describe_obstacle(obstacle, time)} No later start is free either."
        case refusals.CannotExtend(obstacle, place) if place and not place.rebooks:
            return (
                f"{_describe_obstacle(obstacle, time)} A second booking would fit on "
                f"{listed(place.workers, 5)}, from {time(place.start)}."
            )
        case refusals.CannotBook(obstacle) | refusals.CannotExtend(obstacle):
            return _describe_obstacle(obstacle, time)
        case refusals.TooLarge(fit.UnknownTarget(targets)):
            return f"There is no worker {' or '.join(targets)} any more. Choose another."
        case refusals.TooLarge(fit.NoneHasEnough(kind, needed, most, largest, providers, each_gpu)):
            worker = largest if providers.only_targets else f"the largest worker, {largest},"
            return (
                f"That is {describe_amount(kind, needed, each_gpu)}, and {worker} has "
                f"{describe_room(kind, most, each_gpu)}. Ask for less."
            )
        case refusals.TimeHasPassed(at=at):
            return f"From is {time(at)}, which has passed. Choose a later time, or Now."
        case refusals.EndsBeforeStart(start):
            return f"Until must be later than the start, which is {time(start)}."
        case refusals.EndHasPassed(at=at):
            return f"Until is {time(at)}, which has passed. To end the booking now, cancel it."
        case refusals.BookingHasBegun(booking):
            return f"b{booking} has begun, so only Until can change."
        case refusals.GpuIdsNeedOneWorker(workers):
            return f"That name stands for {listed(workers, 5)}. Choose no particular GPUs."
        case refusals.GpuWillNotDo(worker, gpu):
            return f"GPU {gpu} of {worker} is not of the kind that was booked. Choose another."
        case refusals.WrongNumberOfGpuIds(booking, gpus, nodes):
            if nodes > 1:
                return f"b{booking} is on {nodes} workers, so its GPUs cannot be chosen."
            return f"b{booking} has {describe_amount('gpus', gpus)}. Choose as many, or none."
        case refusals.BookedWorkerTakesNoMore(booking):
            return f"The worker of b{booking} takes no new bookings now. Choose another worker."
        case refusals.JobCannotFollow(job, booking):
            return (
                f"Job {job} waits in b{booking}, and could not run there. "
                "Choose another worker, or cancel the job first."
            )
        case refusals.BookingHoldsDeadline(_, job, deadline, restarts) if restarts:
            return (
                f"To keep the deadline of job {job}, {time(deadline)}, "
                "this change would restart running work."
            )
        case _:
            return text.describe_refusal(refusal, time)


def _describe_obstacle(obstacle: obstacles.Obstacle, time: text.TimeWriter) -> str:
    if isinstance(obstacle, obstacles.NeedsForce):
        return "Running work is in the way, and would have to be restarted."
    return describe_obstacle(obstacle, time)
