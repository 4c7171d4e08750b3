"""Keeping a survey up to date from the worker's loop, with one monitor after another."""

import select
from collections.abc import Collection
from math import inf

from headway.worker.devices.monitor import Monitor
from headway.worker.devices.survey import NO_ANSWER, Driver, Survey

FIRST_RETRY_SECONDS = 2.0
MAX_RETRY_SECONDS = 60.0
"""While anything is wrong, the monitor is replaced after ever longer waits, up to this."""


class Inquiry:
    """No method waits for the driver."""

    def __init__(self, ids: Collection[str], poller: select.epoll) -> None:
        self.survey = Survey()
        self._ids = ids
        self._poller = poller
        self._monitor: Monitor | None = None
        self._unreaped: list[Monitor] = []
        self._started_at = -inf
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._is_opening = False
        """Whether the monitor has yet to say what devices there are."""
        self._asked_at: dict[str, float] = {}
        """Since when each device that owes an answer has owed it."""

    def has_news(self, ready: Collection[int]) -> bool:
        return self._monitor is not None and self._monitor.descriptor in ready

    def take_news(self) -> set[str]:
        """Bring the survey up to date, and return the keys of the devices newly looked at."""
        assert self._monitor
        lines = self._monitor.read()
        keys = set()
        for line in lines:
            self.survey.update(line)
            if isinstance(line, Driver):
                self._is_opening = False
                self._asked_at = dict.fromkeys(line.keys, self._started_at)
            elif line.at:
                self._asked_at.pop(line.key, None)
                keys.add(line.key)
        if self._monitor.has_ended:
            self.close()
        return keys

    def ask(self, now: float) -> None:
        """Have every device looked at again."""
        if self._monitor:
            self._monitor.ask()
            self._asked_at = dict.fromkeys(self.survey.devices, now) | self._asked_at

    def poll(self, now: float, is_anything_wrong: bool) -> None:
        """Ask again. Only a new process loads the library anew, and finds GPUs that are back."""
        self._unreaped = [monitor for monitor in self._unreaped if not monitor.is_gone()]
        # A monitor that does not die is stuck in the driver, where each new one would stick too.
        may_start = now >= self._started_at + self._retry_seconds and not self._unreaped
        if not (is_anything_wrong or self.survey.error):
            self._retry_seconds = FIRST_RETRY_SECONDS
        elif may_start and not (self._is_opening or self._asked_at):
            self.close()
        if self._monitor:
            self.ask(now)
        elif may_start:
            self._start_monitor(now)

    def owed_since(self, id: str | None = None) -> float:
        """Since when a look at this GPU, or at any, has been awaited. Infinity if none is."""
        if self._is_opening:
            return self._started_at
        if id and (device := self.survey.find(id)):
            return self._asked_at.get(device.key, inf)
        return min(self._asked_at.values(), default=inf)

    def can_look_at(self, id: str) -> bool:
        if self.survey.find(id):
            return self._monitor is not None
        return self.survey.error == NO_ANSWER or self.owed_since(id) < inf

    def has_looked_at(self, id: str, since: float) -> bool:
        device = self.survey.find(id)
        return device is not None and device.at >= since

    def close(self) -> None:
        if self._monitor:
            self._poller.unregister(self._monitor.descriptor)
            self._monitor.close()
            self._unreaped.append(self._monitor)
            self._monitor = None

    def _start_monitor(self, now: float) -> None:
        if self._started_at > -inf:
            self._retry_seconds = min(self._retry_seconds * 2, MAX_RETRY_SECONDS)
        self._started_at = now
        try:
            self._monitor = Monitor(self._ids)
        except OSError as error:
            self.survey.update(Driver(error=f"no process can be started to ask NVML: {error}"))
        else:
            self._is_opening = True
            self._poller.register(self._monitor.descriptor, select.EPOLLIN)
