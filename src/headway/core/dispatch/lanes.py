"""Which jobs run in lanes, and how long a lane's queue is.

A task normally gets a lease of its own, at the price of a round trip to the server. Once a job's
tasks are seen to be so short that this shows, they share one lane on each worker.
"""

from math import ceil

from headway.core.jobs import Job
from headway.core.tasks import Stage

SHORT_TASK_SECONDS = 1.0
QUEUE_SECONDS = 1.0
MAX_QUEUE_PER_SLOT = 256
MAX_QUEUE = 2048
START_WINDOW_SECONDS = 5.0
"""For how long after a lane is filled its tasks may start. Later ones are given back."""

MAX_INPUT_BYTES = 32 << 20
"""A task with more is placed on its own, by its data."""

_BYTES_PER_SECOND = 100e6
_WEIGHT_OF_LATEST_RUN = 0.2


def learn_run_time(job: Job, seconds: float) -> None:
    seconds, mean = max(seconds, 0.0), job.progress.mean_run
    job.progress.mean_run = (
        seconds if mean is None else mean + (seconds - mean) * _WEIGHT_OF_LATEST_RUN
    )


def runs_in_lanes(job: Job) -> bool:
    # A queued task may start unseen, which `--no-rerun` forbids. GPUs are held by id, and the
    # server cannot know which of them a lane is using when it narrows.
    if job.spec.no_rerun or job.spec.needs.gpus or job.spec.nodes > 1:
        return False
    if job.input_bytes > MAX_INPUT_BYTES:
        return False
    if job.progress.mean_run is None or job.progress.mean_run >= SHORT_TASK_SECONDS:
        return False
    # A task whose worker died is tried alone, in case it was the cause.
    return not any(job.tasks.stage(index) is Stage.READY for index in job.progress.marks)


def queue_length(job: Job, width: int) -> int:
    """How many tasks a full lane holds beyond those that run."""
    mean = max(job.progress.mean_run or 0.0, QUEUE_SECONDS / MAX_QUEUE_PER_SLOT)
    mean += job.input_bytes / _BYTES_PER_SECOND * job.reads_vary
    return min(ceil(QUEUE_SECONDS / mean) * width, MAX_QUEUE)
