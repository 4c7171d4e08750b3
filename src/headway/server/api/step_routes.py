"""The routes for steps. Their docstrings are OpenAPI descriptions. Each request can be repeated."""

from typing import Annotated

from litestar import delete, get, post, put
from litestar.params import Parameter

from headway.model import steps
from headway.model.names import parse_job
from headway.model.step_api import (
    Chunk,
    InputTaken,
    NewStep,
    StepInfo,
    StepInput,
    StepOutput,
    StepSignal,
)
from headway.model.steps import Done, Terminal
from headway.model.users import Caller
from headway.server.api.job_routes import JobPath, Number
from headway.server.services.service import Service

StepPath = Annotated[str, Parameter(description="The `id` that its opening returned.")]

_STEP = "/jobs/{job:str}/steps/{step:str}"


@post("/jobs/{job:str}/steps")
async def open_step(service: Service, caller: Caller, job: JobPath, data: NewStep) -> StepInfo:
    """Start a command in a running task of yours, connect to its port, or take its console.

    A step is killed when nothing has been asked of it for five minutes. While any request about
    it is answered with 503, it may still run: ask again.
    """
    return StepInfo(await service.steps.open(caller, parse_job(job), data))


@get(f"{_STEP}/output")
async def read_step(
    service: Service, caller: Caller, job: JobPath, step: StepPath, offset: Number = 0
) -> StepOutput:
    """A piece of output, as soon as there is some. All before `offset` is then forgotten."""
    request = steps.Read(offset)
    printed = await service.steps.ask(caller, parse_job(job), step, request, steps.Printed)
    chunks = [Chunk(stream, data) for stream, data in printed.chunks]
    return StepOutput(chunks, printed.is_last, printed.exit_code)


@post(f"{_STEP}/input", status_code=200)
async def write_step(
    service: Service, caller: Caller, job: JobPath, step: StepPath, data: StepInput
) -> InputTaken:
    """Give a step a piece of input."""
    request = steps.Write(data.offset, data.data, data.is_last)
    written = await service.steps.ask(caller, parse_job(job), step, request, steps.Written)
    return InputTaken(written.offset, written.is_closed)


@post(f"{_STEP}/signal", status_code=200)
async def signal_step(
    service: Service, caller: Caller, job: JobPath, step: StepPath, data: StepSignal
) -> None:
    """Signal a step's process group."""
    request = steps.SendSignal(data.number, data.serial)
    await service.steps.ask(caller, parse_job(job), step, request, Done)


@put(f"{_STEP}/terminal")
async def resize_step(
    service: Service, caller: Caller, job: JobPath, step: StepPath, data: Terminal
) -> None:
    """Change the size of a step's terminal."""
    await service.steps.ask(caller, parse_job(job), step, steps.Resize(data), Done)


@post(f"{_STEP}/keep-alive", status_code=200)
async def keep_step_alive(service: Service, caller: Caller, job: JobPath, step: StepPath) -> None:
    """Show that a step's caller is still there, though it does not read."""
    await service.steps.ask(caller, parse_job(job), step, steps.KeepAlive(), Done)


@delete(_STEP, status_code=200)
async def close_step(service: Service, caller: Caller, job: JobPath, step: StepPath) -> None:
    """Kill a step if it still runs, and forget it."""
    await service.steps.ask(caller, parse_job(job), step, steps.Close(), Done)


STEP_ROUTES = [
    open_step,
    read_step,
    write_step,
    signal_step,
    resize_step,
    keep_step_alive,
    close_step,
]
