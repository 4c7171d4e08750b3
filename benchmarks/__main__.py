"""Run the benchmarks that are named, or all of them. Exits with 1 if a target is missed."""

import compileall
import sys

import headway
from benchmarks import (
    calendar,
    cluster,
    commands,
    costs,
    data,
    deadlines,
    functions,
    gpus,
    graphs,
    hpdc,
    in_memory,
    job_page,
    one_machine,
    page,
    pilots,
    refusals,
    results,
    rivals,
    slurm,
    snapshots,
    stalls,
    task_groups,
    traces,
    workflows,
)

BENCHMARKS = {
    "throughput": one_machine.throughput,
    "rivals": rivals.compare,
    "functions": functions.compare,
    "large-jobs": one_machine.large_jobs,
    "stalls": stalls.longest_waits,
    "history": one_machine.history,
    "results": results.sorting,
    "snapshots": snapshots.cost,
    "logs": commands.logs,
    "cancel": commands.cancelling,
    "command-line": one_machine.command_line,
    "idling": one_machine.idling,
    "cluster": cluster.throughput,
    "crowd": cluster.crowd,
    "recovery": cluster.recovery,
    "transfers": data.transfers,
    "stealing": data.stealing,
    "workflows": workflows.placement,
    "gpus": gpus.allocation,
    "pilots": pilots.throughput,
    "slurm-commands": slurm.commands,
    "slurm-array": slurm.array,
    "steps": slurm.steps,
    "page": page.speed,
    "job-page": job_page.speed,
    "planning": calendar.planning,
    "refusals": refusals.beside_a_solver,
    "costs-deadlines": deadlines.costs,
    "task-groups": task_groups.cost,
    "costs": costs.waiting_jobs,
    "costs-large": lambda: costs.waiting_jobs(costs.LARGE_SIZES),
    "graphs": graphs.graphs,
    "graphs-large": lambda: graphs.graphs(costs.LARGE_SIZES),
    "separate-jobs": graphs.separate_jobs,
    "long-queues": in_memory.long_queues,
    "many-workers": in_memory.many_workers,
    "booking-ahead": calendar.throughput_with_a_booking,
    "slowdowns": traces.slowdowns,
    "quick-start": traces.quick_start,
    "hpdc": hpdc.table,
    "replay-speed": traces.speed,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    # As pip does on installing, whatever PYTHONDONTWRITEBYTECODE says.
    compileall.compile_dir(headway.__path__[0], quiet=1)
    met = True
    for name in names or BENCHMARKS:
        for figure in BENCHMARKS[name]():
            print(figure, flush=True)
            met &= figure.met
    return int(not met)


if __name__ == "__main__":  # Dask's processes import this module again.
    sys.exit(main(sys.argv[1:]))
