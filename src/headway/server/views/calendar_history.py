"""The past in the web page's calendar: work that has ended, and how busy each GPU was.

It is added only for the lanes and the times that are in view, and its cost has fixed bounds.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil

from msgspec import Struct

from headway.model.gpus import WHOLE_DEVICE, in_gpus
from headway.model.resources import describe_amount
from headway.server.background.gpu_recorder import GpuRecorder
from headway.server.views.calendar_chart import Band, Bar, CalendarChart, GpuUse, Item, Lane
from headway.store.gpu_use import SLOT_SECONDS, UNKNOWN
from headway.store.past_work import CPUS, KEPT_SECONDS, PastWork, PastWorkTable

MOST_PIXELS = 3000
"""Lanes that lie further below the top of the window get no history."""
MOST_BARS = 3000
"""The lanes in the window share these equally, and each gets its latest."""
CPUS_PER_SHARE = 128
"""Placing a bar takes time for each bar beside it, so a worker with more CPUs gets fewer bars."""
MOST_POINTS = 400
"""Of one GPU's use."""
_ROUNDING_PIXELS = 0.01


class Window(Struct, frozen=True, kw_only=True):
    """The part of the calendar that is in view, in time and in pixels."""

    since: float
    until: float
    top: int
    bottom: int


def add_history(
    chart: CalendarChart, window: Window, table: PastWorkTable, gpus: GpuRecorder
) -> None:
    since = max(window.since, chart.now - KEPT_SECONDS)
    until = min(window.until, chart.now)
    bottom = min(window.bottom, window.top + MOST_PIXELS)
    lanes = [x for x in chart.lanes if x.top < bottom and window.top < x.top + x.height]
    if since >= until or not lanes:
        return
    present: defaultdict[str, list[Bar]] = defaultdict(list)
    for bar in chart.bars:
        if bar.start < chart.now:
            present[chart.items[bar.item].worker].append(bar)
    for lane in lanes:
        most = MOST_BARS // len(lanes) // ceil(lane.cpus / CPUS_PER_SHARE)
        past = table.latest(lane.name, since, until, most + 1)
        if len(past) > most:
            chart.omitted_before[lane.name] = past.pop().ended
        _draw_past(chart, lane, past, present[lane.name])
        chart.use += _use_of_gpus(lane, since, until, gpus)


def _draw_past(chart: CalendarChart, lane: Lane, past: list[PastWork], present: list[Bar]) -> None:
    """Bookings are stacked apart from work, which is drawn on top of them."""
    bands = {CPUS: lane.cpu_band} | {gpu.id: gpu.band for gpu in lane.gpus}
    for is_booking in (True, False):
        alike = [x for x in present if (chart.items[x.item].kind == "booked") == is_booking]
        by_gpu: defaultdict[str, list[PastWork]] = defaultdict(list)
        for work in past:
            if bool(work.booking) == is_booking and work.gpu in bands:
                by_gpu[work.gpu].append(work)
        for gpu, works in by_gpu.items():
            _stack(chart, lane, bands[gpu], works, alike)


def _stack(
    chart: CalendarChart, lane: Lane, band: Band, works: list[PastWork], present: list[Bar]
) -> None:
    """Place bars from the latest to the earliest, around those of the present, which stay put."""
    neighbours = [bar for bar in present if band.top <= bar.top < band.top + band.height]
    for work in works:
        end = min(work.ended, chart.now)
        neighbours = [bar for bar in neighbours if bar.start < end]
        amount = min(_typical_amount(work), band.capacity)
        height = band.pixels(amount)
        bar = Bar(
            item=len(chart.items),
            start=work.started,
            end=end,
            top=_place(height, (work.started + end) / 2, band, neighbours),
            height=height,
            part=in_gpus(amount) if work.gpu != CPUS and amount < WHOLE_DEVICE else None,
        )
        chart.items.append(_item(work, lane, amount))
        chart.past_bars.append(bar)
        neighbours.append(bar)


def _typical_amount(work: PastWork) -> int:
    """The mean, rounded up to whole tasks, so that short gaps do not make a bar thinner."""
    if not work.largest:
        return 0
    mean_tasks = work.amount_seconds / (work.ended - work.started) / work.largest
    return max(ceil(round(mean_tasks, 3)), 1) * work.largest


def _place(height: float, middle: float, band: Band, neighbours: list[Bar]) -> float:
    """The top of a bar. If it cannot avoid all others, it avoids those that reach its middle."""
    for avoided in (neighbours, [bar for bar in neighbours if bar.start < middle]):
        top = float(band.top)
        for other in sorted(avoided, key=lambda bar: bar.top):
            if top + height < other.top + _ROUNDING_PIXELS:
                break
            top = max(top, other.top + other.height)
        if top + height < band.top + band.height + _ROUNDING_PIXELS:
            return top
    return band.top


def _item(work: PastWork, lane: Lane, amount: int) -> Item:
    if work.gpu == CPUS:
        holds = describe_amount("cpus", amount)
    else:
        holds = describe_amount("gpus", in_gpus(amount))
    return Item(
        id=f"b{work.booking}" if work.booking else str(work.job or ""),
        user=work.user,
        kind="was_booked" if work.booking else "ended",
        name=work.name,
        worker=lane.name,
        holds=(holds,),
        gpus=() if work.gpu == CPUS else (work.gpu,),
        has_job=bool(work.has_job),
        attempts=work.attempts,
        failed=work.failed,
        interrupted=work.interrupted,
    )


def _use_of_gpus(lane: Lane, since: float, until: float, gpus: GpuRecorder) -> Iterator[GpuUse]:
    """Points begin at multiples of their width, so that they stay the same as the view moves."""
    slots_per_point = ceil((until - since) / SLOT_SECONDS / MOST_POINTS)
    step = slots_per_point * SLOT_SECONDS
    slots = range(int(since // step) * slots_per_point, int(until // SLOT_SECONDS) + 1)
    for gpu in lane.gpus:
        percents = gpus.percents(lane.name, gpu.id, slots)
        if percents.count(UNKNOWN) == len(percents):
            continue
        means = [
            _mean(percents[first : first + slots_per_point])
            for first in range(0, len(percents), slots_per_point)
        ]
        start = slots.start * SLOT_SECONDS
        yield GpuUse(worker=lane.name, gpu=gpu.id, start=start, step=step, percents=means)


def _mean(percents: bytearray) -> int | None:
    known = percents.replace(UNKNOWN, b"")
    return round(sum(known) / len(known)) if known else None
