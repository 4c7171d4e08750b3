"""`tasks`: the table of a job's tasks."""

from collections.abc import Sequence
from itertools import chain, islice

import click

from headway.cli import parameters as p
from headway.cli import use, wording
from headway.cli.output import (
    local_time,
    print_json_list,
    print_table,
)
from headway.client.client import Client
from headway.model.names import JobReference
from headway.model.views import TaskInfo

TASKS_THAT_SET_COLUMNS = 1000

_TASK_COLUMNS = (
    "INDEX",
    "STATE",
    "ATTEMPTS",
    "WORKER",
    "STARTED",
    "ELAPSED",
    "CPU",
    "MEMORY",
    "RESULT",
)
_GPU_TASK_COLUMNS = (
    "INDEX",
    "STATE",
    "ATTEMPTS",
    "WORKER",
    "GPU",
    "ELAPSED",
    "CPU",
    "MEMORY",
    "GPU USE",
    "GPU MEM",
    "RESULT",
)


@click.command()
@click.argument("job", type=p.JOB)
@click.option("--state", type=p.STATE, help="Only the tasks in this state.")
@p.json_option
def tasks(job: JobReference, state: str | None, as_json: bool) -> None:
    """List a job's tasks, and what they use.

    One that has ended has its mean use of CPUs and GPUs, and its peaks of memory.

    \b
    Example:
      headway tasks 7 --state failed
    """
    infos = Client().job(job).iter_tasks(state)
    if as_json:
        print_json_list(infos)
        return
    first = list(islice(infos, TASKS_THAT_SET_COLUMNS))
    columns = _GPU_TASK_COLUMNS if any(task.gpus for task in first) else _TASK_COLUMNS
    print_table(columns, (_task_row(task, columns) for task in chain(first, infos)))


def _task_row(task: TaskInfo, columns: Sequence[str]) -> list[object]:
    figures = use.typical(task)
    cells = {
        "INDEX": task.index,
        "STATE": task.state,
        "ATTEMPTS": task.attempts,
        "WORKER": task.worker,
        "GPU": use.gpus_of(task),
        "STARTED": local_time(task.started),
        "ELAPSED": wording.elapsed(task),
        "CPU": use.percent(figures.cpus),
        "MEMORY": use.size(figures.memory),
        "GPU USE": use.percent(figures.gpus),
        "GPU MEM": use.size(figures.gpu_memory),
        "RESULT": wording.ending(task),
    }
    return [cells[column] for column in columns]
