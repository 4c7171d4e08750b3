"""The commands that look at jobs and change nothing."""

import click

from headway.cli import parameters as p
from headway.cli import wording
from headway.cli.calendar import show_booking
from headway.cli.filters import filter_options
from headway.cli.job_warnings import say_warnings
from headway.cli.output import (
    local_time,
    print_json,
    print_lines,
    print_table,
    say,
)
from headway.cli.progress import exit_code, wait_for
from headway.client.client import Client
from headway.model.jobs import State
from headway.model.names import JobReference
from headway.model.views import JobInfo

FINISHED_JOBS_SHOWN = 20


@click.command()
@click.argument("ids", metavar="[JOB|FIRST-LAST]...", type=p.JOB_TEXT, nargs=-1)
@filter_options
@click.option("--all", "everything", is_flag=True, help="Every finished job, not just the latest.")
@p.json_option
def jobs(
    ids: tuple[str, ...],
    name: str | None,
    state: str | None,
    user: str | None,
    mine: bool,
    everything: bool,
    as_json: bool,
) -> None:
    """List the unfinished jobs, and the latest to finish.

    With numbers, ranges or --json, every job that matches is listed.

    \b
    Examples:
      headway jobs
      headway jobs --state failed --all
      headway jobs 10-20
      headway jobs --mine --name 'train*'
    """
    everything = everything or as_json or bool(ids)
    finished_wanted = None if everything else FINISHED_JOBS_SHOWN + 1
    infos = Client().jobs(
        state, ids=ids or None, name=name, user=user, mine=mine, finished=finished_wanted
    )
    if as_json:
        print_json(infos)
        return
    if not infos:
        whose = f" of {user or 'yours'}" if user or mine else ""
        if ids or name:
            say(f"No job{whose} matches.")
        elif state:
            say(f"No job{whose} is in the state {state}.")
        else:
            say(f"There are no jobs{whose} yet.")
        return
    finished = sorted((info.ended, info.id) for info in infos if info.ended)
    # One more finished job was fetched than is shown, to learn whether there are earlier ones.
    hidden = None
    if not everything and len(finished) > FINISHED_JOBS_SHOWN:
        _, hidden = finished[0]
    columns = [
        "JOB",
        "NAME",
        "USER",
        "STATE",
        "DEADLINE",
        "TASKS",
        "SUBMITTED",
        "ELAPSED",
        "COMMAND",
    ]
    if len({info.user for info in infos}) == 1:
        columns.remove("USER")
    if not any(info.promise for info in infos):
        columns.remove("DEADLINE")
    print_table(columns, (_job_row(info, columns) for info in infos if info.id != hidden))
    if hidden:
        say("Jobs that finished earlier are not shown: add --all.")


def _job_row(info: JobInfo, columns: list[str]) -> list[object]:
    tasks = f"{info.counts[State.SUCCEEDED]:,}/{info.tasks:,}"
    if info.tasks > 1 and (failed := info.counts[State.FAILED]):
        tasks += f", {failed:,} failed"
    cells = {
        "JOB": info.id,
        "NAME": info.name[:30],
        "USER": info.user,
        "STATE": info.state,
        "DEADLINE": wording.promise_word(info.promise),
        "TASKS": tasks,
        "SUBMITTED": local_time(info.submitted),
        "ELAPSED": wording.elapsed(info),
        "COMMAND": info.command,
    }
    return [cells[column] for column in columns]


@click.command()
@click.argument("target", metavar="JOB[.INDEX]|BOOKING", type=p.ANY_TARGET)
@p.json_option
def show(target: p.Target | str, as_json: bool) -> None:
    """Tell a job's story, or a task's, and why it failed. Or show a booking.

    \b
    Examples:
      headway show last
      headway show 7.12
      headway show b3
    """
    if isinstance(target, str):
        show_booking(Client().booking(target).show(), as_json)
        return
    job = Client().job(target.job)
    index = target.index
    if as_json:
        print_json(job.show() if index is None else job.task(index))
    elif index is None:
        details = job.show()
        values = job.tasks()[0].values if details.tasks == 1 else {}
        print_lines(wording.job_lines(details, values))
        say_warnings(job.id, job.warnings())
    else:
        print_lines(wording.task_lines(job.task(index), job.why(index)))


@click.command()
@click.argument("target", metavar="JOB[.INDEX]", type=p.JOB_OR_TASK)
@p.json_option
def why(target: p.Target, as_json: bool) -> None:
    """Say why a job waits, and when it is expected to start.

    \b
    Example:
      headway why last
    """
    reason = Client().job(target.job).why(target.index)
    if as_json:
        print_json(reason)
    else:
        print_lines(wording.reason_lines(reason))


@click.command()
@click.argument("jobs", metavar="JOB...", type=p.JOB, nargs=-1, required=True)
@click.option("--timeout", type=p.DURATION, help="Give up after this long, with exit code 124.")
@p.json_option
def wait(jobs: list[JobReference], timeout: float | None, as_json: bool) -> int:
    """Wait for jobs to end, and exit with 1 unless all succeed.

    Ctrl-C only detaches: the jobs carry on.

    \b
    Example:
      headway wait 7 8 --timeout 10m
    """
    infos = wait_for(jobs, timeout)
    if as_json:
        print_json(infos)
    return exit_code(infos)
