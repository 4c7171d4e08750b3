"""What tasks really use, as opposed to what they hold. A figure that is not known is None."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import astuple

from headway.model.limits import MAX_NUMBER

# The bounds keep a worker's NaN or infinity out of sums that are stored.
Busy = Annotated[float, Meta(ge=0, le=MAX_NUMBER)]
Bytes = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]

N = TypeVar("N", int, float)


class Figures(Struct, frozen=True, array_like=True, gc=False):
    """`cpus` and `gpus` say how many are kept busy: 0.5 is one for half of the time."""

    cpus: Busy | None = None
    memory: Bytes | None = None
    gpus: Busy | None = None
    gpu_memory: Bytes | None = None

    @classmethod
    def rounded(
        cls, cpus: float | None, memory: float | None, gpus: float | None, gpu_memory: float | None
    ) -> "Figures":
        """A value that is out of bounds, as a driver's may be, becomes unknown."""
        return cls(_busy(cpus), _bytes(memory), _busy(gpus), _bytes(gpu_memory))


UNKNOWN = Figures()


class Measurements(Struct, frozen=True, array_like=True, gc=False):
    """What an attempt uses on one node. Its pauses count towards neither `mean` nor `peak`."""

    mean: Figures = UNKNOWN
    peak: Figures = UNKNOWN
    now: Figures = UNKNOWN
    """Known only while it runs or is paused."""


UNMEASURED = Measurements()


def total(figures: Iterable[Figures]) -> Figures:
    """The sum of each figure, over those that know it."""
    return _combine(figures, sum)


def average(parts: Sequence[tuple[Measurements, float]]) -> Measurements:
    """What is typical of several nodes or attempts, and the highest of their peaks.

    Each comes with the weight of its mean, and counts only towards the figures that it knows.
    """
    return Measurements(
        mean=_weighted_mean([(each.mean, weight) for each, weight in parts]),
        peak=_combine((each.peak for each, _ in parts), max),
        now=_weighted_mean([(each.now, 1.0) for each, _ in parts]),
    )


def scaled(figures: Figures, factor: float) -> Figures:
    return Figures.rounded(*(None if x is None else x * factor for x in astuple(figures)))


def sum_if_known(values: Iterable[N | None]) -> N | None:
    """The sum, or None if any of its terms is unknown."""
    terms = list(values)
    known = [term for term in terms if term is not None]
    return sum(known) if len(known) == len(terms) else None


def _busy(value: float | None) -> float | None:
    return round(value, 3) if value is not None and 0 <= value <= MAX_NUMBER else None


def _bytes(value: float | None) -> int | None:
    return round(value) if value is not None and 0 <= value <= MAX_NUMBER else None


def _combine(figures: Iterable[Figures], function: Callable[[list[float]], float]) -> Figures:
    columns = zip(astuple(UNKNOWN), *map(astuple, figures), strict=True)
    known = ([value for value in column if value is not None] for column in columns)
    return Figures.rounded(*(function(values) if values else None for values in known))


def _weighted_mean(parts: list[tuple[Figures, float]]) -> Figures:
    means = []
    for name in Figures.__struct_fields__:
        known = [(x, weight) for each, weight in parts if (x := getattr(each, name)) is not None]
        weights = sum(weight for _, weight in known)
        means.append(sum(x * weight for x, weight in known) / weights if weights else None)
    return Figures.rounded(*means)
