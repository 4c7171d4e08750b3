"""Times in sentences, and the phrases that several kinds of sentence contain."""

from collections.abc import Callable, Iterable
from typing import Protocol, assert_never

from headway.core.reasons import base
from headway.model.jobs import Amendment
from headway.model.sentences import Sentence, Time, utc_text
from headway.model.units import format_duration, format_size, listed
from headway.model.views import instant
from headway.model.wording import worded

# A lone surrogate, which no text that has been through JSON or MessagePack can contain.
_TIME_GOES_HERE = "\ud800"


class TimeWriter(Protocol):
    def __call__(self, seconds: float, /, *, typed: bool = False) -> str:
        """A time that is `typed` is the value of an option, which the reader may copy."""


def in_utc(seconds: float, /, *, typed: bool = False) -> str:
    return utc_text(instant(seconds))


def in_parts(write: Callable[[TimeWriter], str]) -> Sentence:
    """A sentence with its times left as values. `write` must ask for them in their order in it."""
    times = []

    def keep(seconds: float, /, *, typed: bool = False) -> str:
        times.append(Time(instant(seconds // 1), typed))
        return _TIME_GOES_HERE

    first, *others = write(keep).split(_TIME_GOES_HERE)
    parts: Sentence = [first]
    for time, text in zip(times, others, strict=True):
        parts += (time, text)
    return parts


def joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def only(amount: int) -> str:
    """The word before an amount that falls short, unless that is nothing at all."""
    return "only " if amount else ""


def time_option() -> str:
    return worded("--time", page="time limit")


def command_hint(sentence: str) -> str:
    """A sentence about what to type, with its leading space. The web page leaves it out."""
    return worded(f" {sentence}", page="")


def name_jobs(ids: list[int]) -> str:
    return f"{'jobs' if len(ids) > 1 else 'job'} {listed([str(id) for id in ids], 5)}"


def describe_occupant(occupant: base.Occupant) -> str:
    match occupant.kind:
        case "job":
            return f"job {occupant.id}"
        case "booking":
            return f"b{occupant.id}"
        case "reservation":
            return f"the plan for job {occupant.id}"


def list_occupants(occupants: Iterable[base.Occupant]) -> str:
    return listed([*map(describe_occupant, occupants)], 5)


def for_whom(displacer: base.Displacer | None) -> str:
    """The end of a sentence such as "It was paused", with its leading space."""
    if displacer is None:
        return ""
    match displacer.kind:
        case "booking":
            return f" for b{displacer.id}"
        case "job":
            return f" for job {displacer.id}"
        case "overtaken":
            return f" for job {displacer.id}, which it had overtaken"
        case "quick_start":
            return f" for the quick start of job {displacer.id}"
        case "end_of_quick_start":
            return " as its quick start ends"
        case "lifetime":
            return f" as the lifetime of {displacer.worker} ends"


def describe_holders(holders: Iterable[base.GpuHolder]) -> list[str]:
    return [f"GPU {holder.gpu} is held by {holder.process}" for holder in holders]


def describe_amendment(amendment: Amendment) -> str:
    """As the options that would make it."""
    values = _amended_values(amendment).items()
    options = [f"--{field.replace('_', '-')} {value}" for field, value in values]
    if amendment.force:
        options.append("--force")
    return " ".join(options)


def describe_changes(amendment: Amendment) -> str:
    """In words that name no option."""
    names = {
        "time": "time limit",
        "memory": "memory",
        "max_memory": "maximum memory",
        "gpu_memory": "GPU memory",
        "priority": "priority",
        "max_parallel": "tasks at a time",
    }
    changes = [f"{names[field]} {value}" for field, value in _amended_values(amendment).items()]
    if amendment.force:
        changes.append("leave to restart other tasks")
    return ", ".join(changes)


def _amended_values(amendment: Amendment) -> dict[str, object]:
    """The values that an amendment gives, formatted, by the name of their field."""
    values = {
        "time": amendment.time and format_duration(amendment.time),
        "memory": amendment.memory and format_size(amendment.memory),
        "max_memory": amendment.max_memory and format_size(amendment.max_memory),
        "gpu_memory": amendment.gpu_memory and format_size(amendment.gpu_memory),
        "priority": amendment.priority,
        "max_parallel": amendment.max_parallel,
    }
    return {field: value for field, value in values.items() if value is not None}


def describe_release(release: base.ReleasedIdle) -> str:
    idle = format_duration(release.idle_seconds)
    return f"It was released after being idle for {idle}, under the administrator's limit."


def describe_risk(risk: base.BookingRisk) -> str:
    match risk:
        case base.NoRoomLeft():
            return "It has lost its place, and no worker has room for it."
        case base.BookedWorkerGone(worker, has_left):
            return f"{worker} has left." if has_left else f"{worker} is out of contact."
        case base.BookedGpusTaken(worker, holders):
            return f"On {worker}, {'; '.join(describe_holders(holders))}."
        case base.NotYetVacated(worker):
            return f"What ran on {worker} has not yet made way."
        case base.Quoted(text):
            return text
        case _:
            assert_never(risk)
