"""The conditions of `--dependency`, as keywords of `Client.submit`."""

import re
from typing import Any

from headway import Client
from headway_slurm.errors import RejectedError
from headway_slurm.getopt import unsupported
from headway_slurm.ids import JobId, parse_id

PROBLEM = "Job dependency problem"

_JOBS_PER_REQUEST = 500
_KEYWORDS = {
    "after": "after_start",
    "afterany": "after_any",
    "afterburstbuffer": "after_any",
    "aftercorr": "after_each",
    "afternotok": "after_failure",
    "afterok": "after",
}


def keywords(text: str, client: Client) -> dict[str, Any]:
    if "?" in text:
        raise unsupported("--dependency with `?`", "a job waits for all of its dependencies")
    found: dict[str, Any] = {}
    for condition in filter(None, text.split(",")):
        if condition.lower() == "singleton":
            found["singleton"] = True
            continue
        kind, colon, ids = condition.partition(":")
        if not colon:
            kind, ids = "afterany", condition
        if kind.lower() not in _KEYWORDS:
            cause = f"{kind!r} is not one of {', '.join(_KEYWORDS)} and singleton."
            raise RejectedError(PROBLEM, cause)
        found.setdefault(_KEYWORDS[kind.lower()], []).extend(map(_job_id, ids.split(":")))
    awaited = [job for name in _KEYWORDS.values() for job in found.get(name, ())]
    jobs = _existing(awaited, client)
    for name in set(_KEYWORDS.values()).intersection(found):
        found[name] = [_reference(job, jobs, client) for job in found[name]]
    return found


def _job_id(text: str) -> JobId:
    if re.fullmatch(r"[0-9_]+\+0*[1-9][0-9]*", text):
        raise unsupported("--dependency with a delay", "use --begin, or sleep in the script")
    try:
        job = parse_id(re.sub(r"\+0+$", "", text))
        if job.step is None and "[" not in text:
            return job
    except ValueError:
        pass
    raise RejectedError(PROBLEM, f"{text!r} is not a job id.")


def _existing(awaited: list[JobId], client: Client) -> set[int]:
    """Those of the numbers that are whole jobs'. Any other may be that of an array's element."""
    numbers = sorted({job.job for job in awaited})
    batches = (
        numbers[first : first + _JOBS_PER_REQUEST]
        for first in range(0, len(numbers), _JOBS_PER_REQUEST)
    )
    return {job.id for batch in batches for job in client.jobs(ids=batch)}


def _reference(awaited: JobId, jobs: set[int], client: Client) -> str:
    if awaited.job in jobs:
        return f"{awaited.job}.{awaited.indexes[0].start}" if awaited.indexes else str(awaited.job)
    found = [] if awaited.indexes else client.queue([awaited.job])
    if not found:
        raise RejectedError(PROBLEM, f"There is no job {awaited.job}.")
    (job,) = found
    indexes = [task.index for task in job.started_tasks]
    indexes += [index for tasks in job.unstarted_tasks for index in tasks]
    return f"{job.id}.{indexes[0]}"
