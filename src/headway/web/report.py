"""The report of a simulation: one HTML file, with all that it needs inside."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from headway.model.units import format_duration, format_size
from headway.web import assets, charts

UTILISATION_BINS = 240
_WAIT_EDGES = (1, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400)


class Job(NamedTuple):
    id: str
    user: str
    promised: bool
    stretches: Sequence[charts.Stretch]


class Schedule(NamedTuple):
    summary: object
    jobs: Sequence[Job]
    waits: Sequence[float]


def render(title: str, description: str, cpus: Sequence[int], schedules: Sequence[Schedule]) -> str:
    bars = [
        charts.lay_out(cpus, (job.stretches for job in schedule.jobs)) for schedule in schedules
    ]
    start = min((begin for _, begin, _, _, _ in chain.from_iterable(bars)), default=0.0)
    end = max((stop for _, _, stop, _, _ in chain.from_iterable(bars)), default=1.0)
    environment = assets.templates()
    environment.filters |= {"duration": format_duration, "size": format_size}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    edges = [format_duration(edge) for edge in _WAIT_EDGES]
    return environment.get_template("report.html").render(
        title=title,
        description=description,
        summaries=[schedule.summary for schedule in schedules],
        span=end - start,
        timelines={
            "rows": sum(cpus),
            "start": start,
            "end": end,
            "items": [
                [(job.id, job.user, job.promised) for job in schedule.jobs]
                for schedule in schedules
            ],
            "bars": bars,
        },
        utilisation=[
            [used / sum(cpus) for used in charts.busy(schedule_bars, start, end, UTILISATION_BINS)]
            for schedule_bars in bars
        ],
        wait_labels=["none", *(f"{a}\N{EN DASH}{b}" for a, b in pairwise(edges)), f"{edges[-1]}+"],
        wait_shares=[charts.shares(schedule.waits, _WAIT_EDGES) for schedule in schedules],
        script=assets.joined("colours.js", "timeline.js"),
        style=assets.joined("style.css", "report.css"),
    )
