"""Replaying one workload under several policies, and describing what came of it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headway.core.planning.policies import QUEUE_POLICIES, Policies
from headway.core.scheduler import collect_garbage_seldom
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
    """A `detailed` run keeps where each job ran, for a report."""
    collect_garbage_seldom()
    replay = Replay(workload, Policies(QUEUE_POLICIES[policy]), keep_stretches=detailed)
    programs = replay.run(progress)
    return Run(results.summarise(policy, workload, programs), programs)


def describe(workload: Workload) -> str:
    sizes = Counter(offer.cpus for offer in workload.workers)
    cluster = " and ".join(f"{plural(n, 'node')} of {plural(c, 'CPU')}" for c, n in sizes.items())
    text = f"{plural(len(workload.records), 'job')} on {cluster}."
    if reasons := workload.dropped.most_common():
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons)
        text += f" Dropped {plural(workload.dropped.total(), 'record')} ({counts})."
    return text


def report(files: Sequence[str], workload: Workload, runs: Sequence[Run]) -> str:
    cpus = [offer.cpus for offer in workload.workers]
    return page.render(", ".join(files), describe(workload), cpus, [_shown(x) for x in runs])


def _shown(run: Run) -> page.Schedule:
    jobs = [
        page.Job(x.record.id, x.record.user, x.record.kind is not Kind.BEST_EFFORT, x.stretches)
        for x in run.programs
        if x.stretches
    ]
    waits = [results.wait(program) for program in results.best_effort(run.programs)]
    return page.Schedule(run.summary, jobs, waits)
