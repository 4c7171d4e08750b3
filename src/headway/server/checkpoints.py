"""A task's checkpoint folder lasts until its success is stored, or until its job is pruned."""

import asyncio
import shutil

from headway.core.events import Changes
from headway.model.home import Home
from headway.model.jobs import Preempt


def discard_spent(home: Home, changes: Changes) -> None:
    folders = [
        home.job_checkpoints(job.id) if job.succeeded else home.checkpoint(job.id, attempt.index)
        for attempt in changes.attempts
        if (job := changes.jobs[attempt.job]).spec.preempt is Preempt.CHECKPOINT
        and attempt.outcome
        and attempt.outcome.succeeded
    ]
    for folder in dict.fromkeys(folders):
        asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, folder, True)
