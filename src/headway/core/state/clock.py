"""The time of the current turn, which is given from outside."""

from headway.core.calendar.availability import on_grid


class Clock:
    def __init__(self, now: float) -> None:
        self.now = on_grid(now)

    def set(self, now: float) -> None:
        self.now = on_grid(now)
