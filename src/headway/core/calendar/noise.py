"""Varied choices for a search, from a sequence that is the same on every run and every machine."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

_MODULUS = 2**31 - 1
_MULTIPLIER = 48271


class Noise:
    """A Lehmer generator that always starts from the same state."""

    def __init__(self) -> None:
        self._state = _MODULUS // 3

    def fraction(self) -> float:
        """The next number, between 0 and 1."""
        self._state = self._state * _MULTIPLIER % _MODULUS
        return self._state / _MODULUS

    def choice(self, items: Sequence[T]) -> T:
        return items[int(self.fraction() * len(items))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self.fraction())
