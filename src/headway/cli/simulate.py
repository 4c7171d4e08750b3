"""`simulate`."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

import click

from headway.cli import parameters as p
from headway.cli.output import plain, print_json, print_table, say
from headway.model.errors import BadInputError
from headway.model.jobs import Preempt
from headway.model.limits import MAX_NODES
from headway.model.units import format_duration, format_size, parse_size, plural

if TYPE_CHECKING:
    from headway.sim.results import Recorded, Summary

_POLICIES = ("fair", "fcfs", "easy", "conservative")
_PLACEMENTS = ("earliest-finish", "least-transfer", "round-robin")
_MAX_CPUS_PER_NODE = 100_000_000


def _cluster(text: str) -> dict[str, Any]:
    """Read `16x32` or `16x32x4` as settings of the simulation."""
    if match := re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})(?:[xX]([0-9]{1,3}))?", text.strip()):
        nodes = int(match[1])
        cpus = int(match[2])
        gpus = int(match[3]) if match[3] else None
        if 0 < nodes <= MAX_NODES and 0 < cpus <= _MAX_CPUS_PER_NODE:
            return {"cluster": (nodes, cpus), "gpus_per_node": gpus}
    raise BadInputError(
        f"{text!r} is not a cluster. Write it like 16x32, for 16 nodes of 32 CPUs, "
        "or 16x32x4 with 4 GPUs each; "
        f"at most {MAX_NODES:,} nodes."
    )


def _rate(text: str) -> int:
    if rate := parse_size(text.removesuffix("/s")):
        return rate
    raise BadInputError("It must be more than 0.")


_RATE = p.Parsed("rate", _rate)


@click.command()
@click.argument(
    "files", metavar="FILE...", type=click.Path(readable=False), nargs=-1, required=True
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice(_POLICIES),
    multiple=True,
    help="The queue policy. Repeat it to compare.  [default: fair]",
)
@click.option(
    "--cluster",
    type=p.Parsed("NODESxCPUS[xGPUS]", _cluster),
    help="Such as 16x32, or 16x32x4.  [default: the trace's]",
)
@click.option("--encoding", metavar="NAME", help="That of the files.  [default: UTF-8]")
@click.option(
    "--preempt",
    type=click.Choice([mode.value for mode in Preempt]),
    callback=lambda _, __, mode: mode and Preempt(mode),
    help="How batch jobs make way.  [default: never]",
)
@click.option("--no-quick-start", is_flag=True, help="Pause nothing for new jobs under fair.")
@click.option("--memory-per-cpu", type=p.SIZE, help="What a batch job holds, and must save.")
@click.option("--suspend-rate", type=_RATE, help="Memory saved per second.  [default: 32M]")
@click.option("--bandwidth", type=_RATE, help="How fast files move.  [default: at once]")
@click.option("--placement", type=click.Choice(_PLACEMENTS), help="[default: earliest-finish]")
@click.option("--no-stealing", is_flag=True, help="Leave queued tasks in their lanes.")
@click.option("--schedule", type=click.Path(), help="Write each job's times to this CSV file.")
@click.option("--report", type=click.Path(), help="Write a page with charts to this HTML file.")
@p.json_option
def simulate(
    files: Sequence[str],
    policies: Sequence[str],
    encoding: str | None,
    schedule: str | None,
    report: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Replay traces through the real scheduler. It needs no server.

    It reads SWF, Haizea's LWF, WfFormat and the output of `sacct --parsable2`, plain or gzipped.

    \b
    Examples:
      headway simulate history.txt --policy easy --policy fair --report report.html
      headway simulate history.txt --cluster 18x32 --schedule schedule.csv
      headway simulate montage.json --cluster 4x4 --bandwidth 100M --placement round-robin
    """
    from headway.sim import results, study
    from headway.sim.readers import read_trace
    from headway.sim.workload import Settings, Workload

    names = list(dict.fromkeys(policies or _POLICIES[:1]))
    schedules = {name: _path_for(schedule, name, len(names)) for name in names if schedule}
    _check_outputs([*schedules.values(), *filter(None, [report])], files)
    given |= given.pop("cluster") or {}
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    workload = Workload([read_trace(file, encoding) for file in files], settings)
    with _progress(len(workload.records) * len(names)) as advance:
        runs = [study.run(workload, name, advance, detailed=bool(report)) for name in names]
    for name, path in schedules.items():
        with _writing(path) as file:
            results.write_schedule(file, runs[names.index(name)].programs)
    if report:
        with _writing(report) as file:
            file.write(study.report([os.path.basename(name) for name in files], workload, runs))
    summaries = [run.summary for run in runs]
    if as_json:
        print_json(summaries if len(policies) > 1 else summaries[0])
        return
    say(plain(study.describe(workload)))
    _print_comparison(summaries)
    if summaries[0].recorded:
        say(
            "`recorded` is what the site itself gave these jobs. The model has none of its "
            "partitions, limits or downtime, so compare policies with each other."
        )
    if refusal := next(filter(None, (summary.first_refusal for summary in summaries)), None):
        say(f"The first refusal: {plain(refusal)}")
    if len(schedules) > 1:
        say(f"The schedules are in {', '.join(schedules.values())}.")


def _path_for(path: str, policy: str, policies: int) -> str:
    stem, extension = os.path.splitext(path)
    return path if policies == 1 else f"{stem}.{policy}{extension}"


def _check_outputs(paths: Sequence[str], inputs: Sequence[str]) -> None:
    """Refuse, before any work, an output that cannot be written or would overwrite a trace."""
    taken = {os.path.realpath(path) for path in inputs}
    for path in paths:
        if (real := os.path.realpath(path)) in taken:
            raise BadInputError(f"{path} is named twice, and would be overwritten.")
        writable = os.access(path if os.path.exists(path) else os.path.dirname(real), os.W_OK)
        if os.path.isdir(path) or not writable:
            raise BadInputError(f"Cannot write {path}. Name a file in a folder that you can write.")
        taken.add(real)


@contextmanager
def _writing(path: str) -> Iterator[TextIO]:
    try:
        with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def _progress(total: int) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"Replaying {plural(total, 'job')}", total=total)
        yield lambda jobs: bar.advance(task, jobs)


def _print_comparison(summaries: Sequence["Summary"]) -> None:
    header = ["POLICY", "MEAN WAIT", "MAX WAIT", "SLOWDOWN", "UTILISATION", "MAKESPAN"]
    rows: list[list[object]] = [
        [
            summary.policy,
            *_waits(summary),
            f"{summary.utilization:.1%}",
            format_duration(summary.makespan),
            summary.refused,
            summary.broken_promises,
            format_size(summary.bytes_moved),
        ]
        for summary in summaries
    ]
    if recorded := summaries[0].recorded:
        rows.append(["recorded", *_waits(recorded), None, None, None, None, None])
    print_table([*header, "REFUSED", "BROKEN", "MOVED"], rows)


def _waits(figures: "Summary | Recorded") -> list[str]:
    waits = map(format_duration, (figures.mean_wait, figures.max_wait))
    return [*waits, f"{figures.mean_bounded_slowdown:.2f}"]
