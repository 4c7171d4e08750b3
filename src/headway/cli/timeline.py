"""The calendar as text: a bar for each job and booking on each worker, under local times."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from math import ceil, inf

from headway.cli.output import local_time, plain, styled
from headway.model.resources import describe_amounts
from headway.model.units import format_duration, plural
from headway.model.views import Free, Plan, PlanEntry, WorkerPlan

MAX_BARS_PER_WORKER = 30
MAX_DEFAULT_SECONDS = 14 * 86_400

_MINUTE = 60
_HOUR = 3600
_DAY = 86_400
# The seconds in one cell, and between two labels.
_SCALES = (
    (1, 10),
    (2, 30),
    (5, _MINUTE),
    (10, 2 * _MINUTE),
    (30, 5 * _MINUTE),
    (_MINUTE, 10 * _MINUTE),
    (2 * _MINUTE, 30 * _MINUTE),
    (5 * _MINUTE, _HOUR),
    (10 * _MINUTE, 2 * _HOUR),
    (15 * _MINUTE, 3 * _HOUR),
    (30 * _MINUTE, 6 * _HOUR),
    (_HOUR, 12 * _HOUR),
    (2 * _HOUR, _DAY),
    (3 * _HOUR, _DAY),
    (6 * _HOUR, 2 * _DAY),
    (12 * _HOUR, 7 * _DAY),
    (_DAY, 14 * _DAY),
    (7 * _DAY, 70 * _DAY),
    (91 * _DAY, 910 * _DAY),
)
# Each kind of entry has a mark, an ASCII mark and a colour. Later kinds are drawn over earlier.
_MARKS = {
    "paused": ("·", ".", "yellow"),
    "planned": ("░", "+", "green"),
    "running": ("█", "#", "cyan"),
    "booked": ("▓", "B", "magenta"),
}
_LABEL_WIDTH = 32
_MIN_CELLS = 30


class _Axis:
    """A time axis that covers `seconds` from now in at most `most` character cells."""

    def __init__(self, now: datetime, seconds: float, most: int) -> None:
        fitting = (scale for scale in _SCALES if seconds / scale[0] < most)
        self.cell, self._step = next(fitting, _SCALES[-1])
        self._midnight = now.astimezone().replace(hour=0, minute=0, second=0, microsecond=0)
        past = (now - self._midnight).total_seconds() % min(self.cell, _DAY)
        self.start = now.timestamp() - past
        self.cells = min(ceil((seconds + past) / self.cell), most)

    def cells_of(self, start: datetime, end: datetime | None) -> range:
        first = int((start.timestamp() - self.start) // self.cell)
        stop = ceil((end.timestamp() - self.start) / self.cell) if end else self.cells
        return range(max(first, 0), min(stop, self.cells))

    def labels(self) -> str:
        """The row of times. They count on the wall clock, to stay round across daylight saving."""
        row = ""
        midnight = self._midnight.replace(tzinfo=None)
        first = int((self.start - self._midnight.timestamp() - _HOUR) // self._step)
        steps = (self.cells * self.cell + 2 * _HOUR) // self._step + 2
        for count in range(first, first + steps):
            time = midnight + timedelta(seconds=count * self._step)
            cell = round((time.timestamp() - self.start) / self.cell)
            if len(row) <= cell < self.cells - 4:
                row = f"{row:<{cell}}|{self._label(time)} "
        return row.rstrip()

    def _label(self, time: datetime) -> str:
        if self._step > 2 * _DAY:
            return f"{time.day} {time:%b}"
        if time.time() == time.time().min:
            return f"{time:%a} {time.day}"
        return f"{time:%H:%M:%S}" if self._step < _MINUTE else f"{time:%H:%M}"


def draw(plan: Plan, seconds: float | None) -> Iterator[str]:
    cells = max(shutil.get_terminal_size((100, 0)).columns - _LABEL_WIDTH - 3, _MIN_CELLS)
    axis = _Axis(plan.now, seconds or _default_seconds(plan), cells)
    yield f"{'':<{_LABEL_WIDTH}} {axis.labels()}"
    for worker in plan.workers:
        yield from _worker_lines(worker, axis)
    key = "  ".join(f"{_mark(kind)} {kind}" for kind in ("running", "paused", "planned", "booked"))
    yield ""
    yield f"{key}  > goes on"
    yield f"From {local_time(plan.now, full=True)}. One mark is {format_duration(axis.cell)}."


def _default_seconds(plan: Plan) -> float:
    times = [x.end or x.start for worker in plan.workers for x in worker.entries]
    seconds = (max(times, default=plan.now) - plan.now).total_seconds()
    return min(max(seconds * 1.1, _MINUTE), MAX_DEFAULT_SECONDS) if seconds else _HOUR


def _worker_lines(worker: WorkerPlan, axis: _Axis) -> Iterator[str]:
    amounts = {"cpus": worker.cpus, "memory": worker.memory, "gpus": len(worker.gpus)}
    offer = describe_amounts({kind: amount for kind, amount in amounts.items() if amount})
    state = "" if worker.state == "ready" else f" ({worker.state})"
    yield f"{worker.name}: {offer}{state}"
    bars: dict[int | str | None, list[PlanEntry]] = {}
    for entry in sorted(worker.entries, key=lambda entry: (entry.kind != "booked", entry.start)):
        bars.setdefault(entry.job or entry.booking, []).append(entry)
    for entries in list(bars.values())[:MAX_BARS_PER_WORKER]:
        yield f"  {_name(entries)} {_bar(entries, axis)}".rstrip()
    if len(bars) > MAX_BARS_PER_WORKER:
        yield f"  and {len(bars) - MAX_BARS_PER_WORKER:,} more"
    yield f"  {'free CPUs':<{_LABEL_WIDTH - 2}} {_free(worker.free, 'cpus', axis)}"
    if worker.gpus:
        yield f"  {'free GPUs':<{_LABEL_WIDTH - 2}} {_free(worker.free, 'gpus', axis)}"


def _name(entries: Sequence[PlanEntry]) -> str:
    first = entries[0]
    begun = next((entry.start for entry in entries if entry.cpus), first.start)
    cpus = sum(entry.cpus for entry in entries if entry.start == begun)
    holds = ""
    if any(entry.gpus for entry in entries):
        holds = _gpus_held(entries, begun)
    elif cpus:
        holds = plural(cpus, "CPU")
    who = f"{first.job or first.booking} {plain(first.name or first.user)}"
    inside = f" in {first.booking}" if first.job and first.booking else ""
    room = _LABEL_WIDTH - 3 - len(holds)
    return f"{who[: room - len(inside)] + inside:<{room}} {holds}"


def _gpus_held(entries: Sequence[PlanEntry], begun: datetime) -> str:
    """Write `GPU 0,1` or, with the parts that are held at first added up, `1.2 of GPU 0,1`."""
    gpus = sorted({gpu for entry in entries for gpu in entry.gpus})
    amount = round(sum(entry.gpu_amount for entry in entries if entry.start == begun), 3)
    has_parts = any(entry.gpu_amount < len(entry.gpus) for entry in entries)
    if has_parts and amount < len(gpus):
        return f"{amount:g} of GPU {','.join(gpus)}"[:16]
    return f"GPU {','.join(gpus)}"[:12]


def _bar(entries: Sequence[PlanEntry], axis: _Axis) -> str:
    cells = [" "] * axis.cells
    for kind in _MARKS:
        for entry in entries:
            if entry.kind == kind:
                for cell in axis.cells_of(entry.start, entry.end):
                    cells[cell] = _mark(kind)
    last = max(entry.end.timestamp() if entry.end else inf for entry in entries)
    if last > axis.start + axis.cells * axis.cell:
        cells.append(">")
    return "".join(cells)


def _free(steps: Sequence[Free], kind: str, axis: _Axis) -> str:
    """The least that is free in each cell, written where it changes."""
    least = [inf] * axis.cells
    ends = [*(step.start for step in steps[1:]), None]
    for step, end in zip(steps, ends, strict=True):
        for cell in axis.cells_of(step.start, end):
            least[cell] = min(least[cell], getattr(step, kind))
    row = ""
    shown = inf
    for cell, amount in enumerate(least):
        if amount != shown and len(row) <= cell:
            row = f"{row:<{cell}}{amount} "
            shown = amount
    return row.rstrip()


def _mark(kind: str) -> str:
    mark, ascii_mark, colour = _MARKS[kind]
    return styled(mark if sys.stdout.encoding.lower().startswith("utf") else ascii_mark, colour)
