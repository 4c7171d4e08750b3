"""Which jobs run in lanes, and how long a lane's queue is.

A task normally gets a lease of its own, at the price of a round trip to the server. Once a job's
tasks are seen to be so short that this shows, those of each group share one lane on each worker.
"""

from math import ceil

from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.tasks import Stage

SHORT_TASK_SECONDS = 1.0
QUEUE_SECONDS = 1.0
MAX_QUEUE_PER_SLOT = 1024
"""Half of this must outlast a batch of reports, even for commands that take 0.2 ms."""
MAX_QUEUE = 2048
MAX_QUEUE_BYTES = 4 << 20
"""A queue is sent with its tasks' rows, in one turn, so it holds no more of them than this."""
START_WINDOW_SECONDS = 5.0
"""For how long after a lane is filled its tasks may start. Later ones are given back."""
MAX_INPUT_BYTES = 32 << 20
"""A task with larger inputs is placed on its own, by its data."""
_BYTES_PER_SECOND = 100e6


def may_be_queued(group: Group) -> bool:
    """Whether a group's tasks may wait on a worker, and start there without the server."""
    job = group.job
    # A queued task may start unseen, and would then be run twice. GPUs are held by id, and the
    # server cannot know which of them a lane is using when it narrows.
    if job.spec.no_rerun or group.needs.gpus or group.needs.exclusive or job.nodes > 1:
        return False
    return job.input_bytes <= MAX_INPUT_BYTES


def runs_in_lanes(group: Group) -> bool:
    job = group.job
    if job.progress.mean_run is None or job.progress.mean_run >= SHORT_TASK_SECONDS:
        return False
    if not may_be_queued(group):
        return False
    # A task whose worker died is tried alone, in case it was the cause.
    return not any(job.tasks.stage(index) is Stage.READY for index in job.progress.crash_points)


def queue_length(job: Job, width: int) -> int:
    """How many tasks a full lane holds beyond those that run."""
    fetching = job.input_bytes / _BYTES_PER_SECOND if job.reads_vary else 0.0
    length = queue_length_for(job.progress.mean_run or 0.0, width, fetching)
    return min(length, ceil(MAX_QUEUE_BYTES / max(job.spec.row_bytes, 1)))


def queue_length_for(mean_run: float, width: int, fetching: float = 0.0) -> int:
    seconds = max(mean_run, QUEUE_SECONDS / MAX_QUEUE_PER_SLOT) + fetching
    return min(ceil(QUEUE_SECONDS / seconds) * width, MAX_QUEUE)
