"""The calendar as the web page draws it: a lane for each worker, and bars whose rows are pixels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headway.core.queries import Queries, Stretch, Worker
from headway.model.gpus import WHOLE_DEVICE
from headway.model.resources import describe_amounts
from headway.web.charts import lay_out

CPU_PIXELS = 40
GPU_PIXELS = 18
GRAINS = 20
"""The tasks of a job on one worker share a bar if their times agree to so fine a part."""


class Lane(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    cpus: int
    top: int
    height: int
    gpus: list[tuple[str, int]]
    """The id and the top of each."""
    gpu_height: int
    until: float | None


class Item(NamedTuple):
    """What a bar stands for."""

    id: str
    user: str
    is_promise: bool
    kind: str
    name: str | None
    holds: str
    is_open_ended: bool


class Bar(NamedTuple):
    item: int
    start: float
    end: float | None
    top: float
    height: float


class CalendarChart(Struct):
    now: float
    rows: int = 0
    lanes: list[Lane] = []
    items: list[Item] = []
    bars: list[Bar] = []


def calendar_chart(queries: Queries) -> CalendarChart:
    chart = CalendarChart(queries.now)
    for worker in sorted(queries.workers.values(), key=lambda worker: _natural_order(worker.name)):
        stretches = queries.timelines.reserved(worker) + queries.timelines.leased(worker)
        lane = _lane(worker, top=chart.rows)
        chart.lanes.append(lane)
        chart.rows += lane.height
        _draw_stretches(chart, lane, _merged(stretches, queries.now))
        for gpu, holder in worker.gpu_holders.items():
            top = dict(lane.gpus)[gpu]
            chart.bars.append(
                Bar(item=len(chart.items), start=queries.now, end=None, top=top, height=GPU_PIXELS)
            )
            withheld = Item(
                id="",
                user="",
                is_promise=False,
                kind="withheld",
                name=holder.text,
                holds="",
                is_open_ended=True,
            )
            chart.items.append(withheld)
    return chart


def _lane(worker: Worker, top: int) -> Lane:
    offer = worker.profile.offer
    return Lane(
        name=worker.name,
        state=worker.state,
        cpus=offer.cpus,
        top=top,
        height=CPU_PIXELS + len(offer.gpus) * GPU_PIXELS,
        gpus=[(id, top + CPU_PIXELS + place * GPU_PIXELS) for place, id in enumerate(offer.gpus)],
        gpu_height=GPU_PIXELS,
        until=_finite(worker.traits.until),
    )


def _draw_stretches(chart: CalendarChart, lane: Lane, stretches: list[Stretch]) -> None:
    first_item = len(chart.items)
    chart.items += map(_item, stretches)

    def draw(number: int, top: float, height: float) -> None:
        stretch = stretches[number]
        chart.bars.append(
            Bar(
                item=first_item + number,
                start=stretch.start,
                end=_finite(stretch.end),
                top=top,
                height=height,
            )
        )

    pixels_per_cpu = (CPU_PIXELS - 2) / lane.cpus
    for number, first_cpu, cpus in _rows(lane.cpus, stretches, [x.cpus for x in stretches]):
        draw(number, lane.top + 1 + first_cpu * pixels_per_cpu, cpus * pixels_per_cpu)
    pixels_per_share = GPU_PIXELS / WHOLE_DEVICE
    for gpu, top in lane.gpus:
        shares = [sum(x.amount for x in each.devices if x.device == gpu) for each in stretches]
        if set(shares) <= {0, WHOLE_DEVICE}:
            bars = [(number, 0, share) for number, share in enumerate(shares) if share]
        else:
            bars = [*_rows(WHOLE_DEVICE, stretches, shares)]
        for number, first, share in bars:
            draw(number, top + first * pixels_per_share, share * pixels_per_share)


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
        return [(numbers[bar[0]], bar[3], bar[4]) for bar in bars]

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


def _item(stretch: Stretch) -> Item:
    amounts = {"cpus": stretch.cpus, "gpus": stretch.gpu_amount}
    return Item(
        id=str(stretch.job) if stretch.job else f"b{stretch.booking}",
        user=stretch.user,
        is_promise=stretch.kind != "running",
        kind=stretch.kind,
        name=stretch.name,
        holds=describe_amounts({kind: amount for kind, amount in amounts.items() if amount}),
        is_open_ended=stretch.end == inf,
    )


def _finite(time: float) -> float | None:
    return time if time < inf else None


def _natural_order(name: str) -> list[str | int]:
    """A sort key by which gpu2 comes before gpu10."""
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"([0-9]+)", name))]
