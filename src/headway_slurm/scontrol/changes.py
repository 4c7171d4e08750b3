"""The commands of scontrol that change jobs and nodes."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from headway import Client, HeadwayError, Job, QueueJob, UnavailableError
from headway_slurm import query_options, selection, units
from headway_slurm.entries import Entry
from headway_slurm.errors import SlurmError, say
from headway_slurm.ids import JobId, parse_id, split_ids
from headway_slurm.scontrol.keywords import find
from headway_slurm.states import JobState

JOB_TERMS = ("TimeLimit", "MinMemoryNode", "MinMemoryCPU", "Priority", "Nice", "ArrayTaskThrottle")
_LABELS = ("account", "comment", "jobname", "mailtype", "mailuser", "name", "qos", "wckey")
"""These cannot be changed. A script that tries must not fail for it under `set -e`."""

_UNKNOWN = "Invalid job id specified"
_FINISHED = "Job has already finished"
_PENDING = "Job is pending execution"


class Target(NamedTuple):
    """What an id or a name means of one job."""

    handle: Job
    entries: list[Entry]
    is_whole: bool

    @property
    def job(self) -> QueueJob:
        return self.entries[0].job

    @property
    def is_held(self) -> bool:
        """Paused, but not by `suspend`. A held job's tasks may yet be suspended for other jobs."""
        under_way = (x for x in self.job.started_tasks if not x.attempts[-1].ended)
        return self.job.paused and all(x.reason_code != "paused_by_user" for x in under_way)

    def has(self, *states: JobState) -> bool:
        return any(entry.state in states for entry in self.entries)


class CannotError(Exception):
    """Why a job cannot be changed so, in Slurm's words."""


def hold(words: list[str]) -> int:
    return _for_each(words, lambda target: _unfinished_job(target).hold(), holding=True)


def release(words: list[str]) -> int:
    def change(target: Target) -> None:
        handle = _unfinished_job(target)
        if target.is_held:
            handle.resume()

    return _for_each(words, change, holding=True)


def suspend(words: list[str]) -> int:
    def change(target: Target) -> None:
        handle = _unfinished_job(target)
        if not target.has(JobState.RUNNING, JobState.SUSPENDED):
            raise CannotError(_PENDING)
        handle.pause()

    return _for_each(words, change)


def resume(words: list[str]) -> int:
    def change(target: Target) -> None:
        handle = _unfinished_job(target)
        if not target.has(JobState.SUSPENDED):
            raise CannotError("Job is not suspended")
        handle.resume()

    return _for_each(words, change)


def requeue(words: list[str]) -> int:
    def change(target: Target) -> None:
        entries = [entry for entry in target.entries if entry.state is not JobState.PENDING]
        if not entries:
            raise CannotError(_PENDING)
        if target.job.no_rerun:
            raise CannotError("Requested operation is presently disabled")
        if target.is_whole:
            target.handle.requeue()
            return
        for entry in entries:
            for task in entry.elements():
                target.handle.requeue(task.index)

    return _for_each(words, change)


def update(words: list[str]) -> int:
    if "=" not in words[0] and len(words) > 1:
        words = [f"{words[0]}={words[1]}", *words[2:]]
    settings = [word.partition("=")[::2] for word in words]
    for position, (key, value) in enumerate(settings):
        others = settings[:position] + settings[position + 1 :]
        if key.lower() in ("job", "jobid"):
            return _update_jobs(value, others)
        if key.lower() in ("node", "nodename"):
            return _update_nodes(value, others)
    raise query_options.refuse(f"update {settings[0][0]}", "name a JobId or a NodeName")


def _update_jobs(ids: str, settings: list[tuple[str, str]]) -> int:
    if not settings:
        raise SlurmError("No changes specified", bare=True)
    changes = [_job_change(key, value) for key, value in settings if key.lower() not in _LABELS]
    for key in (key for key, _ in settings if key.lower() in _LABELS):
        say(f"scontrol: warning: {key} stays as it was submitted: Headway cannot change it.")

    def change(target: Target) -> None:
        terms = {name: value for each in changes for name, value in each(target.job).items()}
        if terms:
            _unfinished_job(target).update(**terms)

    return _for_each([ids], change)


def _job_change(key: str, value: str) -> Callable[[QueueJob], dict[str, Any]]:
    """Given a job, the keywords of `Job.update`."""
    term = find(key.rstrip("+-"), JOB_TERMS) if len(key) > 3 else None
    if term is None or (key[-1] in "+-" and term != "TimeLimit"):
        raise SlurmError(
            f"Update of this parameter is not supported: {key}={value}\nRequest aborted", bare=True
        )
    try:
        match term:
            case "TimeLimit":
                return _limit_change(key[-1] + value if key[-1] in "+-" else value)
            case "MinMemoryNode":
                size = _some(units.parse_megabytes(value), term) * units.MEGABYTE
                return lambda _: {"memory": size}
            case "MinMemoryCPU":
                size = _some(units.parse_megabytes(value), term) * units.MEGABYTE
                return lambda job: {"memory": size * job.cpus}
            case "ArrayTaskThrottle":
                count = units.parse_count(value)
                return lambda job: {"max_parallel": count or job.tasks}
            case "Priority" if int(value) == 0:
                raise query_options.refuse("Priority=0", "use `scontrol hold`")
            case _:
                priority = -int(value) if term == "Nice" else int(value)
                return lambda _: {"priority": priority}
    except ValueError:
        raise SlurmError(f"Invalid {term} value") from None


def _limit_change(value: str) -> Callable[[QueueJob], dict[str, Any]]:
    """A new limit, or with a sign a change to it."""
    sign = {"+": 1, "-": -1}.get(value[:1], 0)
    seconds = _some(units.parse_limit(value[abs(sign) :]), "TimeLimit")

    def change(job: QueueJob) -> dict[str, Any]:
        if not sign:
            return {"time": seconds}
        if job.time is None or job.time + sign * seconds <= 0:
            raise CannotError("Requested time limit is invalid (missing or exceeds some limit)")
        return {"time": job.time + sign * seconds}

    return change


def _some(amount: int | None, term: str) -> int:
    if not amount:
        raise query_options.refuse(f"An unlimited {term}", "a limit can only be changed")
    return amount


def _update_nodes(nodes: str, settings: list[tuple[str, str]]) -> int:
    """A Reason is accepted, and not kept."""
    given = {find(key, ("State", "Reason")) or key: value for key, value in settings}
    if other := next((key for key in given if key not in ("State", "Reason")), None):
        raise query_options.refuse(f"{other} of a node", "only its State can be changed")
    workers = Client().workers
    orders = {"DRAIN": workers.drain, "RESUME": workers.resume, "UNDRAIN": workers.resume}
    state = given.get("State", "").upper()
    if state not in orders:
        raise query_options.refuse(f"State={state}", "use DRAIN or RESUME")
    for name in selection.parse_nodes(nodes):
        orders[state](name)
    return 0


def _unfinished_job(target: Target) -> Job:
    """For the changes that Headway makes only to whole jobs."""
    if all(entry.finished for entry in target.entries):
        raise CannotError(_FINISHED)
    if not target.is_whole and target.job.tasks > 1:
        raise CannotError(
            f"Headway changes all of an array, {target.job.id}, or none: this is not supported"
        )
    return target.handle


def _for_each(words: list[str], change: Callable[[Target], object], holding: bool = False) -> int:
    """Change each job that is named, go on after a failure, and return the exit code."""
    client, code = Client(), 0
    for name in _names(words):
        try:
            targets = list(_targets(client, name))
            if not targets:
                raise CannotError(_UNKNOWN)
            for target in targets:
                change(target)
        except UnavailableError:
            raise
        except (CannotError, HeadwayError) as error:
            cause = str(error).removesuffix(".")
            say(f"{cause} for job {name}" + (f"\nslurm_suspend error: {cause}" if holding else ""))
            code = 1
    return code


def _names(words: list[str]) -> Iterator[str]:
    """Each is an id, or `name=NAME`."""
    for word in words:
        key, equals, value = word.partition("=")
        if key.lower() in ("name", "jobname") and equals:
            yield f"name={value}"
        else:
            yield from split_ids(value if key.lower() in ("job", "jobid") else word)


def _targets(client: Client, name: str) -> Iterator[Target]:
    wanted = None
    if name.startswith("name="):
        name = name.removeprefix("name=")
        entries = [x for x in selection.listed(client, name) if x.job.own and x.job.name == name]
    else:
        try:
            wanted = parse_id(name)
        except ValueError:
            return
        entries = selection.named(client, [wanted])
    for job, same in groupby(entries, lambda entry: entry.job.id):
        is_whole = wanted is None or wanted == JobId(job)
        yield Target(client.job(job), list(same), is_whole)
