"""The report of a simulation: one HTML file, with all that it needs inside."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from headway.model.units import format_duration, format_size
from headway.web import assets, charts

UTILISATION_BINS = 240
USERS_WITH_COLOURS = 8
"""More could not be told apart, so the other users share one colour."""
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
    users = _users_by_work(schedules)
    edges = [format_duration(edge) for edge in _WAIT_EDGES]
    return environment.get_template("report.html").render(
        title=title,
        description=description,
        summaries=[schedule.summary for schedule in schedules],
        span=end - start,
        other_users=len(users[USERS_WITH_COLOURS:]),
        has_promises=any(job.promised for each in schedules for job in each.jobs),
        timelines={
            "users": users[:USERS_WITH_COLOURS],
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


def _users_by_work(schedules: Sequence[Schedule]) -> list[str]:
    """The users of best-effort jobs, from the one with the most CPU time."""
    work: defaultdict[str, float] = defaultdict(float)
    for job in chain.from_iterable(schedule.jobs for schedule in schedules):
        if not job.promised:
            work[job.user] += sum(cpus * (end - start) for _, cpus, start, end in job.stretches)
    return sorted(work, key=lambda user: -work[user])
