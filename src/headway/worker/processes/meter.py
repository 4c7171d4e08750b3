"""Turning an attempt's samples into its present, mean and peak use. It reads no clock."""

from math import inf

from headway.model.measurements import Figures, Measurements

STALE_SECONDS = 10.0
"""A sample that is older says nothing about the present."""
MIN_CPU_INTERVAL_SECONDS = 0.5
"""CPU time is counted in ticks of 10 ms, so a rate over a shorter time would be mostly noise."""
_ROUNDING_SECONDS = 0.001


class _Series:
    """The samples of one figure. Each stands for the run time since the one before."""

    peak: float | None = None
    integral = 0.0
    _seconds = 0.0
    _last_ran = 0.0
    _latest: float | None = None
    _latest_at = -inf

    def add(self, value: float | None, ran: float, now: float) -> None:
        seconds = ran - self._last_ran
        self._last_ran = ran
        self._latest = value
        self._latest_at = now
        if value is not None:
            self.peak = max(value, self.peak or 0)
            self.integral += value * seconds
            self._seconds += seconds

    @property
    def mean(self) -> float | None:
        return self.integral / self._seconds if self._seconds else None

    def latest(self, now: float) -> float | None:
        return self._latest if now < self._latest_at + STALE_SECONDS else None


class Meter:
    def __init__(self, now: float) -> None:
        self._origin = now
        """When the attempt started, moved later by the time that it has spent paused."""
        self._paused_at: float | None = None
        self._reaped_cpu_seconds = 0.0
        self._last_cpu: tuple[float, float] | None = (0.0, 0.0)
        """The CPU time and the run time from which the next rate is taken."""
        self._cpus = _Series()
        self._memory = _Series()
        self._gpus = _Series()
        self._gpu_memory = _Series()

    @property
    def peak_memory(self) -> int:
        return int(self._memory.peak or 0)

    def pause(self, now: float) -> None:
        if self._paused_at is None:
            self._paused_at = now

    def resume(self, now: float) -> None:
        if self._paused_at is not None:
            self._origin += now - self._paused_at
            self._paused_at = None

    def add_reaped(self, cpu_seconds: float) -> None:
        """Count a process that the deputy has reaped, with all that it had reaped itself."""
        self._reaped_cpu_seconds += cpu_seconds

    def wants_cpu_time(self, now: float) -> bool:
        since = self._last_cpu[1] if self._last_cpu else -inf
        return self._ran(now) - since >= MIN_CPU_INTERVAL_SECONDS

    def add_cpu_time(self, living_seconds: float, now: float) -> None:
        """Take the CPU time of the processes that the deputy has not reaped."""
        seconds, ran = self._reaped_cpu_seconds + living_seconds, self._ran(now)
        last, self._last_cpu = self._last_cpu, (seconds, ran)
        if last is None:
            self._cpus.add(None, ran, now)
        elif seconds < last[0] - _ROUNDING_SECONDS:
            # A process was missed, or its parent reaps none. If it is found again, its whole time
            # must not pass for one interval's.
            self._last_cpu = None
        else:
            self._cpus.add(max(seconds - last[0], 0.0) / (ran - last[1]), ran, now)

    def add_memory(self, memory: int, now: float) -> None:
        self._memory.add(memory, self._ran(now), now)

    def add_gpus(self, busy: float | None, memory: int | None, now: float) -> None:
        self._gpus.add(busy, self._ran(now), now)
        self._gpu_memory.add(memory, self._ran(now), now)

    def so_far(self, now: float) -> Measurements:
        series = (self._cpus, self._memory, self._gpus, self._gpu_memory)
        cpus, *others = (each.latest(now) for each in series)
        return Measurements(
            mean=Figures.rounded(*(each.mean for each in series)),
            peak=Figures.rounded(*(each.peak for each in series)),
            now=Figures.rounded(cpus if self._paused_at is None else 0.0, *others),
        )

    def at_end(self, now: float) -> Measurements:
        """Once every process is reaped. The mean CPU use is known even if nothing was sampled."""
        ran = self._ran(now)
        mean = max(self._reaped_cpu_seconds, self._cpus.integral) / ran if ran > 0 else None
        memory, gpus, gpu_memory = self._memory, self._gpus, self._gpu_memory
        if self._cpus.peak is memory.peak is gpus.peak is gpu_memory.peak is None:
            return Measurements(mean=Figures.rounded(mean, None, None, None))
        peak = None if self._cpus.peak is None else max(self._cpus.peak, mean or 0.0)
        return Measurements(
            mean=Figures.rounded(mean, memory.mean, gpus.mean, gpu_memory.mean),
            peak=Figures.rounded(peak, memory.peak, gpus.peak, gpu_memory.peak),
        )

    def _ran(self, now: float) -> float:
        return max((now if self._paused_at is None else self._paused_at) - self._origin, 0.0)
