"""Replaying one workload under several policies, and describing what came of it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headway.core.policies import QUEUE_POLICIES, Policies
from headway.core.scheduler import collect_garbage_seldom
from headway.model.resources import Offer
from headway.model.units import plural
from headway.sim import results
from headway.sim.machines import Program
from headway.sim.replay import Replay
from headway.sim.traces import Kind
from headway.sim.workload import Workload
from headway.web import report as page


class Run(NamedTuple):
    summary: results.Summary
    programs: list[Program]


def run(
    workload: Workload,
    policy: str,
    progress: Callable[[int], object] = lambda _: None,
    *,
    detailed: bool = False,
) -> Run:
    """Replay a workload under a queue policy. A `detailed` run also keeps where each job ran."""
    collect_garbage_seldom()
    replay = Replay(workload, Policies(queue=QUEUE_POLICIES[policy]), keep_stretches=detailed)
    programs = replay.run(progress)
    return Run(summary=results.summarise(policy, workload, programs), programs=programs)


def describe(workload: Workload) -> str:
    sizes = Counter(_size(offer) for offer in workload.workers)
    cluster = " and ".join(f"{plural(count, 'node')} of {size}" for size, count in sizes.items())
    text = f"{plural(len(workload.records), 'job')} on {cluster}."
    if reasons := workload.dropped.most_common():
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons)
        text += f" Dropped {plural(workload.dropped.total(), 'record')} ({counts})."
    if workload.ignores_gpus:
        text += " Its GPUs were not simulated: state them, as in --cluster 16x32x4."
    if workload.unused_columns:
        text += f" Columns that were not used: {', '.join(workload.unused_columns)}."
    return text


def _size(offer: Offer) -> str:
    cpus = plural(offer.cpus, "CPU")
    return f"{cpus} and {plural(len(offer.gpus), 'GPU')}" if offer.gpus else cpus


def report(files: Sequence[str], workload: Workload, runs: Sequence[Run]) -> str:
    """An HTML page with the charts of `detailed` runs."""
    cpus = [offer.cpus for offer in workload.workers]
    return page.render(", ".join(files), describe(workload), cpus, [_schedule(x) for x in runs])


def _schedule(run: Run) -> page.Schedule:
    jobs = [
        page.Job(
            id=program.record.id,
            user=program.record.user,
            promised=program.record.kind is not Kind.BEST_EFFORT,
            stretches=program.stretches,
        )
        for program in run.programs
        if program.stretches
    ]
    waits = [results.wait(program) for program in results.best_effort(run.programs)]
    return page.Schedule(summary=run.summary, jobs=jobs, waits=waits)
