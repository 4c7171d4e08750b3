"""The commands that change jobs after they are submitted."""

from collections.abc import Sequence
from typing import Any

import click

from headway.cli import parameters as p
from headway.cli.output import print_json, say
from headway.client.client import Client
from headway.client.job import Job
from headway.model.jobs import Recipient
from headway.model.names import JobReference
from headway.model.signals import parse_signal
from headway.model.units import plural
from headway.model.views import Receipt

_jobs = click.argument("jobs", metavar="JOB...", type=p.JOB, nargs=-1, required=True)
_targets = click.argument(
    "targets", metavar="JOB[.INDEX]...", type=p.JOB_OR_TASK, nargs=-1, required=True
)
_gpu_memory = click.option(
    "--gpu-memory", type=p.SIZE, help="The least of its part of a GPU, or of each whole one."
)


@click.command()
@_jobs
@p.json_option
def pause(jobs: list[JobReference], as_json: bool) -> None:
    """Stop jobs where they are, and free their CPUs.

    Paused tasks keep their memory and GPUs, and their --time does not run.

    \b
    Example:
      headway pause 7
    """
    _report("Paused", [job.pause() for job in _find(jobs)], as_json)


@click.command()
@_jobs
@p.json_option
def resume(jobs: list[JobReference], as_json: bool) -> None:
    """Let paused jobs go on, as soon as their CPUs are free.

    \b
    Example:
      headway resume 7
    """
    _report("Resumed", [job.resume() for job in _find(jobs)], as_json)


@click.command()
@click.argument("job", type=p.JOB)
@p.limit_options
@_gpu_memory
@p.force_option
@p.json_option
def update(job: JobReference, as_json: bool, **terms: Any) -> None:
    """Change the limits or the priority of an unfinished job.

    Running tasks get more only if it is free.

    \b
    Examples:
      headway update 7 --time 12h
      headway update last --priority 10
    """
    _report("Updated", [Client().job(job).update(**terms)], as_json)


@click.command()
@click.argument("target", metavar="JOB[.INDEX]", type=p.JOB_OR_TASK)
@p.limit_options
@_gpu_memory
@p.force_option
@click.option("--cancelled", is_flag=True, help="Also run the tasks that were cancelled.")
@p.json_option
def retry(target: p.Target, as_json: bool, **terms: Any) -> None:
    """Run a job's failed tasks again, and what they blocked.

    \b
    Examples:
      headway retry last
      headway retry 7 --memory 16G
    """
    _report("Retrying", [Client().job(target.job).retry(target.index, **terms)], as_json)


@click.command()
@_targets
@p.json_option
def requeue(targets: list[p.Target], as_json: bool) -> None:
    """Run jobs or tasks again, whether they run or have finished.

    A running task gets SIGTERM a second later. Its exit code is ignored, and it spends no retry.

    \b
    Examples:
      headway requeue 7
      headway requeue $HEADWAY_JOB_ID.$HEADWAY_TASK_INDEX
    """
    _report("Requeued", [job.requeue(index) for job, index in _find_tasks(targets)], as_json)


@click.command()
@click.argument("number", metavar="SIGNAL", type=p.Parsed("signal", parse_signal))
@_targets
@click.option(
    "--to",
    type=click.Choice([each.value for each in Recipient]),
    default=Recipient.COMMAND.value,
    show_default=True,
    help="The command's own process, the steps' processes, or all of a task's.",
)
@p.json_option
def signal(number: int, targets: list[p.Target], to: str, as_json: bool) -> None:
    """Send a signal to running tasks.

    \b
    Examples:
      headway signal USR1 7
      headway signal INT 7.12 --to all
    """
    receipts = [job.signal(number, index, to) for job, index in _find_tasks(targets)]
    _report("Signalled", receipts, as_json)


@click.command()
@click.option("--older-than", type=p.DURATION, required=True, help="How long ago they ended.")
@p.json_option
def prune(older_than: float, as_json: bool) -> None:
    """Delete old finished jobs, and their logs.

    A job stays for as long as one that depends on it does.

    \b
    Example:
      headway prune --older-than 30d
    """
    count = Client().prune(older_than)
    if as_json:
        print_json({"jobs": count})
    else:
        say(f"Deleted {plural(count, 'job')}.")


def _find(jobs: Sequence[JobReference]) -> list[Job]:
    return [Client().job(job) for job in jobs]


def _find_tasks(targets: Sequence[p.Target]) -> list[tuple[Job, int | None]]:
    found = [(Client().job(target.job), target.index) for target in targets]
    for job, index in found:
        if index is not None:
            job.task(index)
    return found


def _report(verb: str, receipts: Sequence[Receipt], as_json: bool) -> None:
    if as_json:
        print_json(receipts[0] if len(receipts) == 1 else receipts)
        return
    for receipt in receipts:
        if receipt.tasks:
            say(f"{verb} {plural(receipt.tasks, 'task')} of job {receipt.id}.")
