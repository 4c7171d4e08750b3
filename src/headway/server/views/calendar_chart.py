"""The calendar as the web page draws it: a lane for each worker, and bars whose rows are pixels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from msgspec import Struct

from headway.core.planning.calendar import Column
from headway.core.planning.leases import Lease, Planned
from headway.core.world import World
from headway.model.resources import describe_amounts
from headway.web.charts import lay_out

CPU_PIXELS, GPU_PIXELS = 40, 18
GRAINS = 20
"""The tasks of a job on one worker share a bar if their times agree to so fine a part."""

_Item = tuple[str, str, bool, str, str | None, str, bool]
"""Its id and user, whether it is promised, its kind and name, what it holds, and if it is open."""


class Lane(Struct, frozen=True):
    """`gpus` has the id and the top of each."""

    name: str
    state: str
    cpus: int
    top: int
    height: int
    gpus: list[tuple[str, int]]
    gpu_height: int
    until: float | None


class CalendarChart(Struct):
    now: float
    rows: int = 0
    lanes: list[Lane] = []
    items: list[_Item] = []
    bars: list[tuple[int, float, float | None, float, float]] = []


class _Part(NamedTuple):
    """A stretch of what a job or a booking has of a worker."""

    job: int
    booking: int
    kind: str
    start: float
    end: float
    cpus: int
    gpus: tuple[str, ...]


def calendar_chart(world: World) -> CalendarChart:
    drawn = CalendarChart(world.now)
    for column in sorted(world.calendar.columns.values(), key=lambda x: _in_order(x.name)):
        worker, offer, top = world.roster.workers[column.worker], column.layout.offer, drawn.rows
        gpus = {id: top + CPU_PIXELS + n * GPU_PIXELS for n, id in enumerate(offer.gpus)}
        drawn.rows += (height := CPU_PIXELS + len(gpus) * GPU_PIXELS)
        place = (top, height, [*gpus.items()], GPU_PIXELS, _finite(column.traits.until))
        drawn.lanes.append(Lane(column.name, worker.state, offer.cpus, *place))

        parts, first = _merged(world, column), len(drawn.items)
        drawn.items += (_item(world, part) for part in parts)
        scale = (CPU_PIXELS - 2) / offer.cpus
        for number, row, rows in _cpu_rows(offer.cpus, parts):
            span = (parts[number].start, _finite(parts[number].end))
            drawn.bars.append((first + number, *span, top + 1 + row * scale, rows * scale))
        for number, part in enumerate(parts, first):
            span = (part.start, _finite(part.end))
            drawn.bars += ((number, *span, gpus[id], GPU_PIXELS) for id in part.gpus)
        for id, holder in worker.occupied.items():
            drawn.bars.append((len(drawn.items), world.now, None, gpus[id], GPU_PIXELS))
            drawn.items.append(("", "", False, "withheld", holder.text, "", True))
    return drawn


def _merged(world: World, column: Column) -> list[_Part]:
    """Bookings come first, so that the work in them is drawn on top."""
    alike: defaultdict[object, list[_Part]] = defaultdict(list)
    entries: list[Lease | Planned] = [*column.planned.values(), *column.leases.values()]
    for part in (part for held in entries for part in _parts(world, column, held)):
        length = (world.now if part.end == inf else part.end) - part.start
        grain = 2 ** int(max(length / GRAINS, 60)).bit_length()
        times = (part.start // grain, part.end == inf) if part.kind == "running" else part[3:5]
        alike[part[:3], times].append(part)
    parts = (
        each[0]._replace(
            start=min(x.start for x in each),
            end=max(x.end for x in each),
            cpus=sum(x.cpus for x in each),
            gpus=tuple(id for x in each for id in x.gpus),
        )
        for each in alike.values()
    )
    return sorted(parts, key=lambda part: bool(part.job))


def _parts(world: World, column: Column, held: Lease | Planned) -> Iterator[_Part]:
    owner, course, gpus = (held.job, held.booking), held.course, column.place_of(held).gpus
    cpus, began = column.layout.amounts(column.held_by(held))["cpus"], world.now
    if isinstance(held, Lease):
        began = min([began, *filter(None, held.tasks.values())])
    elif not held.job:
        began = world.bookings[held.booking].start
    for start, end in (run for run in course.runs if run[1] > world.now):
        kind = "booked" if not held.job else "running" if start == -inf else "planned"
        yield _Part(*owner, kind, began if start == -inf else start, end, cpus, gpus)
    for start, end in course.gaps() if gpus and course.kept_memory is not None else ():
        if end > world.now:
            yield _Part(*owner, "paused", max(start, world.now), end, 0, gpus)


def _cpu_rows(cpus: int, parts: list[_Part]) -> Iterator[tuple[int, int, int]]:
    """Each bar's part, first row and rows. Work in a booking lies within that booking's rows."""

    def rows(count: int, numbers: list[int]) -> Iterator[tuple[int, int, int]]:
        chosen = (parts[number] for number in numbers)
        bars = lay_out([count], ([(0, x.cpus, x.start, x.end)] for x in chosen))
        return ((numbers[bar[0]], bar[3], bar[4]) for bar in bars)

    seats = {x.booking: number for number, x in enumerate(parts) if not x.job}
    inner: defaultdict[int | None, list[int]] = defaultdict(list)
    for number, part in enumerate(parts):
        inner[seats.get(part.booking) if part.job else None].append(number)
    outer = [*rows(cpus, inner.pop(None, []))]
    yield from outer
    for seat, first, _ in {bar[0]: bar for bar in reversed(outer)}.values():
        for number, row, count in (
            rows(parts[seat].cpus, inner.get(seat, [])) if seat in inner else ()
        ):
            yield number, first + row, count


def _item(world: World, part: _Part) -> _Item:
    spec = world.jobs[part.job].spec if part.job else world.bookings[part.booking].spec
    amounts = {"cpus": part.cpus, "gpus": len(part.gpus)}
    holds = describe_amounts({kind: n for kind, n in amounts.items() if n})
    id = str(part.job) if part.job else f"b{part.booking}"
    return id, spec.user, part.kind != "running", part.kind, spec.name, holds, part.end == inf


def _finite(time: float) -> float | None:
    return time if time < inf else None


def _in_order(name: str) -> list[str | int]:
    """So that gpu2 comes before gpu10."""
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"([0-9]+)", name))]
