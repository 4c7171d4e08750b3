"""Asking Slurm about dask-jobqueue's jobs, which dask-jobqueue submits and never looks at again."""

from headway.sites.errors import SiteError
from headway.sites.shell import Shell
from headway.sites.slurm_queue import read_queue
from headway.sites.slurm_reasons import never_starts


async def find_failures(shell: Shell, ids: list[str]) -> dict[str, str]:
    """A sentence for each of these jobs that will bring no worker, by its id.

    A job that is not listed is left alone, since its directives may name another cluster.
    """
    try:
        queue = await read_queue(shell, clusters="")
    except SiteError:
        return {}  # The pilots that run do not depend on Slurm's answer.
    failures = {}
    for job in queue.jobs:
        if job.id not in ids:
            continue
        if job.has_ended:
            failures[job.id] = f"Slurm's job {job.id} brought no Dask worker, and is {job.state}."
        elif job.is_waiting and never_starts(job.reason, job.partitions):
            failures[job.id] = f"Slurm would never start it ({job.reason}). Check cluster_args."
    return failures
