"""The running job that a step is part of: its nodes, what it holds on them, and its variables."""

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from headway import Client, Job, QueueJob, QueueTask, State, Step
from headway_slurm import hostlist, prologue
from headway_slurm.demand import Demand, Layout
from headway_slurm.errors import SlurmError
from headway_slurm.ids import parse_id
from headway_slurm.units import MEGABYTE

_START_SECONDS = 10.0
_RETRY_SECONDS = 0.05


class Node(NamedTuple):
    name: str
    """As in SLURM_JOB_NODELIST."""
    worker: str
    cpus: int
    gpus: int


class Task(Struct, frozen=True):
    """The attempt of Headway's task that is Slurm's job. `number` is that job's id."""

    job: Job
    index: int
    attempt: int
    number: int

    def exec(
        self,
        argv: list[str],
        node: int,
        env: Mapping[str, str] | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Step:
        """With an `env`, the command has only that and the variables of its place."""
        return self.job.exec(
            argv,
            self.index,
            node=node,
            attempt=self.attempt,
            env=env,
            clean_env=env is not None,
            terminal=terminal,
        )


class Allocation(NamedTuple):
    """`megabytes` are for each node, and 0 is no limit."""

    task: Task
    nodes: list[Node]
    asked_for_gpus: bool
    """A job that has whole workers may have GPUs that it did not ask for."""
    megabytes: int
    variables: Mapping[str, str]
    """The environment of the job's script, or of srun if that has the job's SLURM_* variables."""

    @property
    def gpus(self) -> int:
        """How many GPUs each node has at least."""
        return min(node.gpus for node in self.nodes)


def is_enclosing(id: str) -> bool:
    """Whether this process belongs to the job of that id."""
    return id == os.environ.get("HEADWAY_TASK_NUMBER", os.environ.get("HEADWAY_JOB_ID"))


def find(client: Client, id: str, setup: str = "") -> Allocation:
    """`setup` is the job's prologue, if srun has made the job itself."""
    job, found = _running(client, id)
    attempt = found.attempts[-1]
    task = Task(client.job(job.id), found.index, attempt.attempt, found.number)
    count = len(attempt.workers)
    variables: Mapping[str, str] = os.environ
    names = _node_names(variables) if is_enclosing(id) else []
    if len(names) != count:
        layout = Layout([1] * count, attempt.cpus, len(attempt.gpus), 0)
        variables = _environment(
            task, setup or prologue.allocation(Demand.of({}), layout, job.numbered)
        )
        names = _node_names(variables)
    amounts = dict.fromkeys(attempt.workers, (attempt.cpus, len(attempt.gpus)))
    if job.exclusive and count > 1:
        amounts |= {x.name: (x.cpus, len(x.gpus)) for x in client.workers.list().workers}
    shown = len([id for id in variables.get("SLURM_JOB_GPUS", "").split(",") if id])
    if job.exclusive and shown < len(attempt.gpus):  # It has whole workers only for their memory.
        amounts = {worker: (cpus, shown) for worker, (cpus, _) in amounts.items()}
    return Allocation(
        task=task,
        nodes=[Node(x, y, *amounts[y]) for x, y in zip(names, attempt.workers, strict=True)],
        asked_for_gpus=bool(job.gpus),
        megabytes=(attempt.memory or 0) // MEGABYTE,
        variables=variables,
    )


def _running(client: Client, id: str) -> tuple[QueueJob, QueueTask]:
    """A job's script may get here before the server has heard that it has started."""
    give_up_at = time.monotonic() + _START_SECONDS
    while True:
        job, task = _look_up(client, id)
        if task and task.state in (State.RUNNING, State.PAUSED):
            return job, task
        if job.state.finished or (task and task.state.finished):
            raise _unconfirmed(id, "Job/step already completing or completed")
        if not is_enclosing(id) or time.monotonic() > give_up_at:
            raise SlurmError(f"Unable to confirm allocation for job {id}: Job is pending execution")
        time.sleep(_RETRY_SECONDS)


def _look_up(client: Client, id: str) -> tuple[QueueJob, QueueTask | None]:
    index: int | None
    if is_enclosing(id):
        number, index = int(os.environ["HEADWAY_JOB_ID"]), int(os.environ["HEADWAY_TASK_INDEX"])
    else:
        number, index = _parse(id)
    jobs = client.queue([number if index is None else f"{number}.{index}"])
    if not jobs:
        raise _unconfirmed(id, "Invalid job id specified")
    job = jobs[0]
    if index is None and job.tasks > 1 and not job.numbered:
        raise SlurmError(f"Job {id} has {job.tasks} tasks. Name one, as in --jobid={id}_INDEX.")
    tasks = [x for x in job.started_tasks if index is not None or x.number == number]
    return job, tasks[0] if tasks else None


def _parse(id: str) -> tuple[int, int | None]:
    """The number in an id, and the one index that may follow it."""
    try:
        number, indexes, step = parse_id(id)
    except ValueError:
        raise SlurmError(f'Invalid numeric value "{id}" for --jobid.') from None
    if step or (indexes and sum(map(len, indexes)) > 1):
        raise SlurmError(f"--jobid takes one job, or one element of an array, and not {id}.")
    return number, indexes[0].start if indexes else None


def _unconfirmed(id: str, cause: str) -> SlurmError:
    return SlurmError(
        f"srun: error: Unable to confirm allocation for job {id}: {cause}\n"
        f"srun: Check SLURM_JOB_ID environment variable. Expired or invalid job {id}",
        bare=True,
    )


def _node_names(variables: Mapping[str, str]) -> list[str]:
    try:
        return hostlist.expand(variables.get("SLURM_JOB_NODELIST", ""))
    except ValueError:
        return []


def _environment(task: Task, setup: str) -> dict[str, str]:
    """What a script would have on the first node, after this prologue."""
    printed = {"stdout": b"", "stderr": b""}
    command = ["/bin/sh", "-c", f'{setup}\nexec "$@"', "srun", "/bin/cat", "/proc/self/environ"]
    with task.exec(command, node=0) as step:
        for stream, data in step.output():
            printed[stream] += data
        if step.wait():
            cause = printed["stderr"].decode(errors="replace").strip()
            raise SlurmError(f"Unable to set up job {task.number} on its first node: {cause}")
    definitions = (os.fsdecode(each).partition("=") for each in printed["stdout"].split(b"\0"))
    return {name: value for name, equals, value in definitions if equals}
