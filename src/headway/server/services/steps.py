"""Steps: checking who asks, and finding the worker that has the task. Nothing of them is kept."""

import time
from typing import TypeVar

from headway.core.events import Entered
from headway.core.queries import Job, Stage
from headway.model.errors import (
    BadInputError,
    ForbiddenError,
    NotFoundError,
    RefusedError,
    UnavailableError,
)
from headway.model.jobs import State
from headway.model.limits import MAX_COMMAND_BYTES
from headway.model.messages import AttemptKey
from headway.model.names import JobReference
from headway.model.requests import to_bytes
from headway.model.step_api import NewStep
from headway.model.steps import (
    POLL_SECONDS,
    Attach,
    Connect,
    Done,
    Exec,
    NotYet,
    Opening,
    Refused,
    StepRequest,
    StepResult,
)
from headway.model.units import format_size, plural
from headway.model.users import Caller
from headway.server.background.step_relay import StepAddress, StepRelay
from headway.server.driver import Driver
from headway.server.services.jobs import JobService

_START_REPORT_SECONDS = 1.0
"""A task that its worker has may run already, and is given this long to be reported."""
_FIRST_RETRY_SECONDS = 0.01
_LAST_RETRY_SECONDS = 1.0

R = TypeVar("R", bound=StepResult)


class StepService:
    def __init__(self, driver: Driver, jobs: JobService) -> None:
        self._driver = driver
        self._jobs = jobs
        self._relay = StepRelay(driver)

    async def open(self, caller: Caller, reference: JobReference, new: NewStep) -> str:
        """Open a step, and return its id."""
        job = self._own(caller, reference, new.index)
        index = _only_index(job) if new.index is None else new.index
        caller.check_task(index)
        request = _opening(new)
        await self._driver.until(
            lambda: self._driver.job(job.id).tasks.stage(index) is not Stage.QUEUED,
            _START_REPORT_SECONDS,
        )
        give_up_at = time.monotonic() + POLL_SECONDS
        pause = _FIRST_RETRY_SECONDS
        while time.monotonic() < give_up_at:
            if address := self._locate(self._driver.job(job.id), index, new):
                self._driver.tell(Entered(job.id, index))
                reply = await self._relay.call(address, request)
                if not isinstance(reply.result, NotYet):
                    _expect(Done, reply.result)
                    return _id_of(address._replace(deputy=reply.deputy))
            await self._driver.changed([job.id], pause)
            pause = min(2 * pause, _LAST_RETRY_SECONDS)
        raise UnavailableError(f"Task {job.id}.{index} cannot take a step yet.")

    async def ask(
        self, caller: Caller, reference: JobReference, id: str, request: StepRequest, kind: type[R]
    ) -> R:
        job = self._own(caller, reference)
        address = _address_of(job, id)
        _, index, attempt = address.attempt
        caller.check_task(index)
        # A worker that has been given up may yet return, with its attempt and its steps.
        if address.worker not in self._driver.queries.workers and not job.accepts(index, attempt):
            raise NotFoundError("The step was lost with its worker.")
        return _expect(kind, (await self._relay.call(address, request)).result)

    def _own(self, caller: Caller, reference: JobReference, index: int | None = None) -> Job:
        """A step acts under the owner's account, so not even the administrator may have one."""
        job = self._jobs.job(caller, reference, index)
        spec = job.spec
        if caller.name != spec.user or not caller.may_access(spec.user, spec.account):
            raise ForbiddenError(f"Job {job.id} is {spec.user}'s. Only they may enter it.")
        return job

    def _locate(self, job: Job, index: int, new: NewStep) -> StepAddress | None:
        """Where the step is to be opened, or None if its task is still to be waited for."""
        task = f"Task {job.id}.{index}" if len(job.tasks) > 1 else f"Job {job.id}"
        nodes = job.spec.nodes
        if new.node >= nodes:
            raise BadInputError(f"{task} has {plural(nodes, 'node')}, whose ranks count from 0.")
        state = job.state_of(job.tasks.stage(index))
        if new.attempt:
            if not job.accepts(index, new.attempt):
                raise RefusedError(f"{task} is not in its attempt {new.attempt}.")
        elif state.finished:
            raise RefusedError(f"{task} has ended.")
        elif state is not State.RUNNING and not new.console:
            raise RefusedError(f"{task} is {state}, and only a running task can be entered.")
        if (workers := self._driver.queries.timelines.workers_by_rank(job, index)) is None:
            return None
        if new.node not in workers:
            raise RefusedError(f"{task} has ended on node {new.node}.")
        attempt = AttemptKey(job.id, index, job.tasks.attempt(index))
        return StepAddress(workers[new.node], attempt, new.key)


def _only_index(job: Job) -> int:
    first = next(iter(job.tasks.indexes))
    if len(job.tasks) > 1:
        tasks = plural(len(job.tasks), "task")
        raise BadInputError(f"Job {job.id} has {tasks}. Name one, as in {job.id}.{first}.")
    return first


def _opening(new: NewStep) -> Opening:
    if [bool(new.argv), new.port is not None, new.console].count(True) != 1:
        raise BadInputError("A step has one of a command, a port and the console.")
    if new.check_only and not new.port:
        raise BadInputError("Only a port can be checked.")
    if new.console:
        return Attach()
    if new.port:
        return Connect(new.port, new.check_only)
    argv = [to_bytes(word) for word in new.argv]
    env = {name.encode(): to_bytes(value) for name, value in new.env.items()}
    cwd = None if new.cwd is None else to_bytes(new.cwd)
    texts = [*argv, *env, *env.values(), cwd or b""]
    if sum(map(len, texts)) > MAX_COMMAND_BYTES:
        limit = format_size(MAX_COMMAND_BYTES)
        raise BadInputError(f"The command with its environment is larger than {limit}.")
    if any(b"\0" in text for text in texts):
        raise BadInputError("A command, its folder and its environment cannot hold a NUL byte.")
    if not all(name and b"=" not in name for name in env):
        raise BadInputError("The name of a variable cannot be empty, or hold `=`.")
    return Exec(argv=argv, env=env, clean_env=new.clean_env, cwd=cwd, terminal=new.terminal)


def _expect(kind: type[R], result: StepResult) -> R:
    if isinstance(result, kind):
        return result
    if isinstance(result, Refused):
        raise RefusedError(result.sentence)
    raise NotFoundError("The step is gone: it was closed, or was lost on its worker.")


def _id_of(address: StepAddress) -> str:
    _, index, attempt = address.attempt
    return f"{index}.{attempt}.{address.key}.{address.deputy}.{address.worker}"


def _address_of(job: Job, id: str) -> StepAddress:
    try:
        index, attempt, key, deputy, worker = id.split(".", 4)
        task = AttemptKey(job.id, int(index), int(attempt))
    except ValueError:
        task = None
    if not task or task.task not in job.tasks.indexes or not 0 < task.attempt < 1 << 32:
        raise NotFoundError(f"Job {job.id} has no such step.")
    return StepAddress(worker, task, key, deputy)
