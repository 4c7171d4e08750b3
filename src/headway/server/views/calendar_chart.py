"""The calendar as the web page draws it: a lane for each worker, and bars placed in pixels.

This has what runs and what is to come. `calendar_history` adds the past.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from headway.core.queries import Queries, Stretch, Worker
from headway.model.gpus import WHOLE_DEVICE, in_gpus
from headway.model.resources import describe_amount
from headway.web.charts import lay_out

CPU_PIXELS = 40
GPU_PIXELS = 22
USE_PIXELS = 10
"""Below the bars of each GPU is a strip that shows how busy it was."""
GRAINS = 20
"""The tasks of a job on one worker share a bar if their times agree to so fine a part."""


class Band(Struct, frozen=True, kw_only=True):
    """Where the bars of a worker's CPUs go, or those of one GPU."""

    top: int
    height: int
    capacity: int
    """The CPUs, or the thousandths of a GPU, that fill it."""

    def pixels(self, amount: int) -> float:
        return amount * self.height / self.capacity


class GpuRow(Struct, frozen=True, kw_only=True):
    """One GPU's band, and below that the strip for its use."""

    id: str
    top: int
    height: int
    band: Band


class Lane(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    cpus: int
    top: int
    height: int
    cpu_band: Band
    gpus: list[GpuRow]
    until: float | None


class Item(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What some bars stand for, on one worker."""

    id: str
    """Of a job or a booking. Empty for a GPU in use by hand, and for several jobs' short tasks."""
    user: str
    kind: Literal["running", "paused", "planned", "booked", "withheld", "ended", "was_booked"]
    name: str | None
    worker: str
    holds: tuple[str, ...]
    """Such as `2 GPUs` and `4 CPUs`."""
    gpus: tuple[str, ...]
    has_job: bool = False
    """Whether there is a job's page to go to."""
    attempts: int = 0
    """How many have ended. `failed` and `interrupted` count among them."""
    failed: int = 0
    interrupted: int = 0


class Bar(Struct, frozen=True, kw_only=True, omit_defaults=True):
    item: int
    """A place in the chart's items."""
    start: float
    end: float | None
    top: float
    height: float
    part: float | None = None
    """How much of its GPU it is, if not all."""


class GpuUse(Struct, frozen=True, kw_only=True):
    """How busy a GPU was in each `step` of seconds from `start`, where that is known."""

    worker: str
    gpu: str
    start: float
    step: float
    percents: list[int | None]


class CalendarChart(Struct):
    now: float
    height: int = 0
    lanes: list[Lane] = []
    items: list[Item] = []
    bars: list[Bar] = []
    past_bars: list[Bar] = []
    use: list[GpuUse] = []
    omitted_before: dict[str, float] = {}
    """For each worker that has too many past bars, the time before which some are left out."""


def calendar_chart(queries: Queries) -> CalendarChart:
    chart = CalendarChart(queries.now)
    for worker in sorted(queries.workers.values(), key=lambda worker: _natural_order(worker.name)):
        stretches = queries.timelines.reserved(worker) + queries.timelines.leased(worker)
        lane = _lane(worker, top=chart.height)
        chart.lanes.append(lane)
        chart.height += lane.height
        _draw_stretches(chart, lane, _merged(stretches, queries.now))
        for gpu in lane.gpus:
            if holder := worker.gpu_holders.get(gpu.id):
                _draw_withheld(chart, lane, gpu, holder.text)
    return chart


def _lane(worker: Worker, top: int) -> Lane:
    offer = worker.profile.offer
    gpus, bottom = [], top + CPU_PIXELS
    for id in offer.gpus:
        band = Band(top=bottom, height=GPU_PIXELS, capacity=WHOLE_DEVICE)
        gpus.append(GpuRow(id=id, top=bottom, height=GPU_PIXELS + USE_PIXELS, band=band))
        bottom += GPU_PIXELS + USE_PIXELS
    return Lane(
        name=worker.name,
        state=worker.state,
        cpus=offer.cpus,
        top=top,
        height=bottom - top,
        cpu_band=Band(top=top + 1, height=CPU_PIXELS - 2, capacity=offer.cpus),
        gpus=gpus,
        until=_finite(worker.traits.until),
    )


def _draw_stretches(chart: CalendarChart, lane: Lane, stretches: list[Stretch]) -> None:
    first_item = len(chart.items)
    chart.items += (_item(stretch, lane) for stretch in stretches)

    def draw(band: Band, number: int, offset: int, amount: int) -> None:
        is_part = band is not lane.cpu_band and amount < WHOLE_DEVICE
        bar = Bar(
            item=first_item + number,
            start=stretches[number].start,
            end=_finite(stretches[number].end),
            top=band.top + band.pixels(offset),
            height=band.pixels(amount),
            part=in_gpus(amount) if is_part else None,
        )
        chart.bars.append(bar)

    for row in _rows(lane.cpus, stretches, [x.cpus for x in stretches]):
        draw(lane.cpu_band, *row)
    for gpu in lane.gpus:
        shares = [sum(x.amount for x in each.devices if x.device == gpu.id) for each in stretches]
        if set(shares) <= {0, WHOLE_DEVICE}:
            rows = [(number, 0, share) for number, share in enumerate(shares) if share]
        else:
            rows = [*_rows(WHOLE_DEVICE, stretches, shares)]
        for row in rows:
            draw(gpu.band, *row)


def _draw_withheld(chart: CalendarChart, lane: Lane, gpu: GpuRow, holder: str) -> None:
    bar = Bar(item=len(chart.items), start=chart.now, end=None, top=gpu.top, height=GPU_PIXELS)
    item = Item(
        id="", user="", kind="withheld", name=holder, worker=lane.name, holds=(), gpus=(gpu.id,)
    )
    chart.bars.append(bar)
    chart.items.append(item)


def _merged(stretches: list[Stretch], now: float) -> list[Stretch]:
    """Bookings come first, so that the work in them is drawn on top."""
    alike: defaultdict[object, list[Stretch]] = defaultdict(list)
    for stretch in stretches:
        if stretch.kind == "paused" and not stretch.gpus:
            continue
        times: tuple[float, float] = (stretch.start, stretch.end)
        if stretch.kind == "running":
            length = (now if stretch.end == inf else stretch.end) - stretch.start
            grain = 2 ** int(max(length / GRAINS, 60)).bit_length()
            times = (stretch.start // grain, stretch.end == inf)
        alike[stretch.job, stretch.booking, stretch.kind, times].append(stretch)
    merged = (
        replace(
            group[0],
            start=min(each.start for each in group),
            end=max(each.end for each in group),
            cpus=sum(each.cpus for each in group),
            memory=sum(each.memory for each in group),
            devices=tuple(gpu for each in group for gpu in each.devices),
        )
        for group in alike.values()
    )
    return sorted(merged, key=lambda stretch: stretch.job != 0)


def _rows(
    total: int, stretches: list[Stretch], amounts: list[int]
) -> Iterator[tuple[int, int, int]]:
    """Stack the stretches' amounts of one resource: each bar's stretch, offset and amount.

    Work in a booking lies within that booking's bar.
    """

    def arranged(count: int, numbers: list[int]) -> list[tuple[int, int, int]]:
        numbers = [number for number in numbers if amounts[number]]
        spans = ([(0, amounts[x], stretches[x].start, stretches[x].end)] for x in numbers)
        bars = lay_out([count], spans)
        return [(numbers[item], first, rows) for item, _, _, first, rows in bars]

    bookings = {each.booking: number for number, each in enumerate(stretches) if not each.job}
    outer: list[int] = []
    inner: defaultdict[int, list[int]] = defaultdict(list)
    for number, stretch in enumerate(stretches):
        if stretch.job and stretch.booking in bookings:
            inner[bookings[stretch.booking]].append(number)
        else:
            outer.append(number)
    outer_bars = arranged(total, outer)
    yield from outer_bars
    offsets = {number: first for number, first, _ in reversed(outer_bars)}
    for booking, numbers in inner.items():
        for number, first, count in arranged(amounts[booking], numbers):
            yield number, offsets[booking] + first, count


def _item(stretch: Stretch, lane: Lane) -> Item:
    amounts = {"gpus": stretch.gpu_amount, "cpus": stretch.cpus, "memory": stretch.memory}
    return Item(
        id=str(stretch.job) if stretch.job else f"b{stretch.booking}",
        user=stretch.user,
        kind=stretch.kind,
        name=stretch.name,
        worker=lane.name,
        holds=tuple(describe_amount(kind, amount) for kind, amount in amounts.items() if amount),
        gpus=stretch.gpus,
        has_job=bool(stretch.job),
    )


def _finite(time: float) -> float | None:
    return time if time < inf else None


def _natural_order(name: str) -> list[str | int]:
    """A sort key by which gpu2 comes before gpu10."""
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"([0-9]+)", name))]
