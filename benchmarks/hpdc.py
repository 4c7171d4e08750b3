"""Schedules with bookings, against a published table.

The whole table takes minutes. `python -m benchmarks.hpdc restart 20 --days 6` tries part of a row.
"""

import statistics
from collections.abc import Iterator

import click
from msgspec.structs import replace

from benchmarks.harness import Figure
from benchmarks.traces import read
from headway.model.jobs import Preempt
from headway.sim import results, study
from headway.sim.workload import Settings, Workload

M = 1 << 20
DAY = 86_400

# Table 1 of Sotomayor, Keahey and Foster, HPDC 2008: mean wait, bounded slowdown, and by how many
# percent the last job ends later than PAPER_END.
PAPER = {
    (10, Preempt.RESTART): (16_910, 60.5, 3.91),
    (20, Preempt.RESTART): (23_910, 71.8, 8.66),
    (30, Preempt.RESTART): (68_950, 296.7, 23.93),
    (10, Preempt.CHECKPOINT): (6_180, 31.1, -0.76),
    (20, Preempt.CHECKPOINT): (8_140, 49.6, 0.10),
    (30, Preempt.CHECKPOINT): (14_840, 134.9, 4.14),
}
PAPER_END = 2_674_265
PAPER_SETTINGS = Settings(memory_per_cpu=1024 * M, suspend_rate=50 * M, bandwidth=10 * M)


def table() -> Iterator[Figure]:
    for share, mode in PAPER:
        yield from row(share, mode)


def row(share: int, mode: Preempt, days: float | None = None) -> Iterator[Figure]:
    """With `days`, only what arrives by then is replayed, and the paper's figures do not apply."""
    traces = [read("SDSC-BLUE-30days.swf"), read(f"SDSC-BLUE-bookings-{share}.lwf")]
    if days:
        for trace in traces:
            trace.records = [record for record in trace.records if record.submit < days * DAY]
    settings = replace(PAPER_SETTINGS, preempt=mode)
    run = study.run(Workload(traces, settings), "fair")
    jobs = results.best_effort(run.programs)
    end = 100 * (max(job.end for job in jobs) / PAPER_END - 1)
    jobs = jobs[len(jobs) // 20 :]  # The paper omits the first 5%.

    wait, slowdown, later = (None, None, None) if days else PAPER[share, mode]
    name, summary = f"{share}% booked, {mode}:", run.summary
    yield Figure(f"{name} late or refused", summary.broken_promises + summary.refused, "", 0)
    yield Figure("... mean wait", statistics.fmean(map(results.wait, jobs)), "s", wait)
    ours = statistics.fmean(map(results.bounded_slowdown, jobs))
    yield Figure("... bounded slowdown", ours, "", slowdown)
    if not days:
        yield Figure("... the last job ends later by", end, "%", None, f"the paper: {later}%")


@click.command()
@click.argument("mode", type=click.Choice(["restart", "checkpoint"]))
@click.argument("booked", type=click.Choice(["10", "20", "30"]))
@click.option("--days", type=click.FloatRange(1), help="Replay only the first days' arrivals.")
def main(mode: str, booked: str, days: float | None) -> None:
    """Measure one row of the table."""
    for figure in row(int(booked), Preempt(mode), days):
        print(figure, flush=True)


if __name__ == "__main__":
    main()
