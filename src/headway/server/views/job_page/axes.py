"""Where numbers and texts lie along the plot's axes, from 0 at one end to 1 at the other."""

import math
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Literal

from msgspec import Struct

from headway.model.cells import sorted_places
from headway.server.views.job_page.columns import SIZE, Column

Scale = Literal["linear", "log", "steps"]
"""With `steps`, the settings stand in their order at even distances."""
ScaleChoice = Literal["auto", "linear", "log"]
Setting = float | str

MOST_STEPS = 40
_MOST_SETTINGS_MARKED = 12
"""Up to so many settings each get a tick, labelled as they were typed."""
_TICKS = 6
_LOG_SETTINGS_FROM_RATIO = 7
"""Below 8, so that batch sizes from 16 to 128 count."""
_LOG_RESULTS_FROM_RATIO = 100
_LOG_MARGIN = 0.1
_CROWDED = 0.02
"""If half of the numbers lie within this part of a linear axis, they cannot be told apart on it."""


class Tick(Struct, frozen=True):
    at: float
    label: str


class Axis(Struct, frozen=True):
    title: str
    scale: Scale
    ticks: list[Tick]


class Steps:
    """A place for each of the first settings, in the order of `tasks --sort`."""

    def __init__(self, column: Column, labels: Mapping[Setting, str]) -> None:
        settings = list(islice(in_order(labels), MOST_STEPS))
        self._places = {x: (number + 0.5) / len(settings) for number, x in enumerate(settings)}
        ticks = [Tick(at, labels[setting]) for setting, at in self._places.items()]
        self.axis = Axis(column.title, "steps", ticks)

    def place(self, setting: Setting) -> float | None:
        return self._places.get(setting)


class NumberLine:
    """A linear or logarithmic axis. Text has no place on it, nor has 0 or less on the second."""

    def __init__(
        self,
        column: Column,
        numbers: Collection[float],
        is_log: bool,
        labels: Mapping[Setting, str] | None = None,
    ) -> None:
        self._is_log = is_log
        placed = [number for number in numbers if number > 0 or not is_log]
        least, most = min(placed, default=1.0), max(placed, default=1.0)
        self._start, self._end = self._stretched(least), self._stretched(most)
        if not placed:
            marks = {}
        elif labels and len(placed) <= _MOST_SETTINGS_MARKED:
            marks = {number: labels[number] for number in sorted(placed)}
        else:
            marks = {x: _tick_label(column, x) for x in _round_numbers(column, least, most, is_log)}
        ticks = [Tick(self._at(number), label) for number, label in marks.items()]
        self.axis = Axis(column.title, "log" if is_log else "linear", ticks)

    def place(self, setting: Setting) -> float | None:
        if isinstance(setting, str) or (self._is_log and setting <= 0):
            return None
        return self._at(setting)

    def _at(self, number: float) -> float:
        if self._start == self._end:
            return 0.5
        return (self._stretched(number) - self._start) / (self._end - self._start)

    def _stretched(self, number: float) -> float:
        # The difference of two halves cannot overflow.
        return math.log10(number) if self._is_log else number / 2


def in_order(settings: Collection[Setting]) -> list[Setting]:
    cells = list(settings)
    return [cells[place] for place in sorted_places(range(len(cells)), cells, descending=False)]


def setting_axis(
    column: Column, labels: Mapping[Setting, str], choice: ScaleChoice
) -> Steps | NumberLine:
    """`labels` has each setting that there is a result for, as it is written."""
    numbers = [setting for setting in labels if isinstance(setting, float)]
    if choice != "auto" and numbers:
        return NumberLine(column, numbers, choice == "log", labels)
    positive = [number for number in numbers if number > 0]
    is_log = _grow_by_factors(positive)
    # Text lies on no number line, and a weight decay of 0 among 1e-4 and 1e-2 on no useful one.
    fits_a_line = len(positive if is_log else numbers) == len(labels)
    if not numbers or (not fits_a_line and len(labels) <= MOST_STEPS):
        return Steps(column, labels)
    return NumberLine(column, numbers, is_log and len(positive) == len(numbers), labels)


def result_axis(column: Column, numbers: Collection[float], choice: ScaleChoice) -> NumberLine:
    least, most = min(numbers, default=0), max(numbers, default=0)
    spans_decades = least > 0 and most / least >= _LOG_RESULTS_FROM_RATIO
    suits_log = spans_decades and _grow_by_factors(numbers)
    return NumberLine(column, numbers, choice == "log" or (choice == "auto" and suits_log))


def _grow_by_factors(positive: Collection[float]) -> bool:
    """Whether their median is clearly nearer the middle of a log axis than of a linear one."""
    least, most = min(positive, default=1), max(positive, default=1)
    if most / least < _LOG_SETTINGS_FROM_RATIO:
        return False
    if len(positive) == 2:
        return True
    middle = median(positive)
    on_linear = (middle - least) / (most - least)
    on_log = (math.log(middle) - math.log(least)) / (math.log(most) - math.log(least))
    return abs(on_log - 0.5) + _LOG_MARGIN < abs(on_linear - 0.5) or on_linear < _CROWDED


def median(numbers: Collection[float]) -> float:
    """Unlike that of `statistics`, it cannot overflow."""
    ordered = sorted(numbers)
    low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return low if low == high else max(low / 2 + high / 2, low)


def _round_numbers(column: Column, least: float, most: float, is_log: bool) -> list[float]:
    """A few round numbers from the least to the most."""
    if is_log and most / least >= 10:
        exponents = range(math.floor(math.log10(least)), math.floor(math.log10(most)) + 1)
        digits = (1, 2, 5) if len(exponents) <= 3 else (1,)
        chosen = exponents[:: math.ceil(len(exponents) / (_TICKS + 2))]
        numbers = [float(f"{digit}e{exponent}") for exponent in chosen for digit in digits]
        return [number for number in numbers if least <= number <= most]
    rough = most / _TICKS - least / _TICKS
    if rough <= max(abs(most) * 1e-12, 1e-300):
        return [least]
    if column.unit is SIZE:
        step = 2.0 ** math.ceil(math.log2(rough))
    else:
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= rough)
    return [step * count for count in range(math.ceil(least / step), math.floor(most / step) + 1)]


def _tick_label(column: Column, number: float) -> str:
    """A round number needs few digits, but one of 0.99999991 and 0.99999992 needs them all."""
    if column.unit:
        return column.show(number)
    shortest = f"{number:g}"
    return shortest if math.isclose(float(shortest), number, rel_tol=1e-13) else f"{number:.13g}"
