"""How a task ended and which GPUs it has, in words, for the command line and the page alike."""

import signal

from headway.model.jobs import Failure, State
from headway.model.task_table import TaskRow
from headway.model.task_values import plain
from headway.model.views import AttemptInfo, TaskInfo


def ending(item: TaskInfo | TaskRow | AttemptInfo) -> str:
    """How an attempt ended, or nothing if it has not."""
    how = "" if item.exit_code is None else f"Exit code {item.exit_code}."
    if item.signal:
        names = {number.value: f" ({number.name})" for number in signal.Signals}
        how = f"Killed by signal {item.signal}{names.get(item.signal, '')}."
    # If Headway ended the command, its message is the cause, and comes first.
    ended_by_itself = item.failure in (Failure.EXIT, Failure.SIGNAL) or item.exit_code == 0
    parts = [how, item.message] if ended_by_itself else [item.message, how]
    return plain(" ".join(filter(None, parts)))


def outcome_of(task: TaskInfo | TaskRow) -> str | None:
    """The state of a task that succeeded already tells its exit code."""
    if task.state is State.SUCCEEDED:
        return task.message
    return ending(task) or None


def gpus_of(item: TaskRow) -> str | None:
    """Write `0,1`, or `0.25 of 3`. A UUID is cut to the start that tells it from others."""
    ids = ",".join(map(short_gpu_id, item.gpus))
    return f"{item.gpu_share:g} of {ids}" if item.gpu_share and item.gpu_share < 1 else ids or None


def short_gpu_id(id: str) -> str:
    return id[: len("GPU-01234567")]
