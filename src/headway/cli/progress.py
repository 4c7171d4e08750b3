"""Waiting for jobs under a progress bar, and saying how they ended."""

import sys
from collections.abc import Iterator, Sequence

from headway.cli.job_warnings import say_warnings
from headway.cli.output import plain, say
from headway.cli.wording import failure_lines, tally
from headway.client.job import Job
from headway.client.transport import Transport
from headway.client.waiting import LONG_POLL_SECONDS, Callbacks, watch
from headway.model.home import Home
from headway.model.jobs import State
from headway.model.names import JobReference
from headway.model.views import JobInfo

_REFRESH_SECONDS = 0.2
_MAX_BARS = 20
_FAILURES_SHOWN = 1


def wait_for(jobs: Sequence[JobReference], timeout: float | None = None) -> list[JobInfo]:
    """Wait until the jobs have ended. Ctrl-C only detaches."""
    on_terminal = sys.stderr.isatty()
    interval = _REFRESH_SECONDS if on_terminal else LONG_POLL_SECONDS
    transport = Transport(Home())
    updates = watch(transport, jobs, timeout, interval)
    if on_terminal:
        updates = _with_bars(updates)
    infos: list[JobInfo] = []
    try:
        for update in updates:
            infos = update
    except KeyboardInterrupt:
        if ids := " ".join(str(info.id) for info in infos if not info.state.finished):
            say(f"Detached. The work carries on: `headway cancel {ids}` would end it.")
        raise
    callbacks = Callbacks(transport)
    for info in infos:
        report_end(Job(transport, callbacks, info.id), info)
    return infos


def exit_code(infos: list[JobInfo]) -> int:
    return 0 if all(info.state is State.SUCCEEDED for info in infos) else 1


def report_end(job: Job, info: JobInfo) -> None:
    ending = f"was {info.state}" if info.state in (State.CANCELLED, State.SKIPPED) else info.state
    counts = f": {tally(info)}" if info.tasks > 1 else ""
    say(f"Job {info.id} ({plain(info.name)}) {ending}{counts}.")
    if info.state is State.FAILED:
        for task in job.show().failures[:_FAILURES_SHOWN]:
            say("\n".join(failure_lines(task, info.tasks > 1)))
    say_warnings(job.id, job.warnings())


def _with_bars(updates: Iterator[list[JobInfo]]) -> Iterator[list[JobInfo]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=30),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[tally]}"),
    )
    bars = {}
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as progress:
        for infos in updates:
            for info in infos[:_MAX_BARS]:
                if info.id not in bars:
                    name = f"{info.id} {plain(info.name)[:24]}"
                    bars[info.id] = progress.add_task(name, total=info.tasks, tally="")
                ended = sum(count for state, count in info.counts.items() if state.finished)
                progress.update(bars[info.id], completed=ended, tally=tally(info))
            progress.refresh()
            yield infos
