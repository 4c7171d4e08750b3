"""The kinds of value that options take, and the options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem
from msgspec import Struct

from headway.client.keywords import booking_label, point
from headway.client.transport import Transport
from headway.model import gpus, names, units
from headway.model.errors import BadInputError, HeadwayError
from headway.model.home import Home
from headway.model.jobs import State
from headway.model.limits import MAX_NODES, MAX_NUMBER
from headway.model.views import JobInfo

F = TypeVar("F", bound=Callable[..., Any])

_JOBS_COMPLETED = 20


class Target(Struct, frozen=True):
    """A job or, with an `index`, one of its tasks."""

    job: names.JobReference
    index: int | None


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value that one of Headway's own parsers reads."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except BadInputError as error:
            option = f"{param.opts[0]}: " if isinstance(param, click.Option) else ""
            if ctx and ctx.resilient_parsing:
                return None
            raise BadInputError(f"{option}{error}") from None

    def or_placeholders(self, allowed: bool) -> "Parsed":
        """The same kind of value, but if `allowed`, text with braces is left for the server."""
        return Parsed(self.name, lambda x: x if allowed and "{" in x else self._parse(x))


class _Job(Parsed):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        transport = Transport(Home(), autostart=False)
        try:
            jobs = transport.call("GET", "/jobs", list[JobInfo], finished=_JOBS_COMPLETED)
        except HeadwayError:
            jobs = []
        words = {"last": "your latest job"} | {str(job.id): job.state for job in jobs}
        return [
            CompletionItem(w, help=text) for w, text in words.items() if w.startswith(incomplete)
        ]


def whole_number(least: int, most: int = MAX_NUMBER) -> Parsed:
    def parse(text: str) -> int:
        digits = text.strip().removeprefix("-")
        if not (digits.isascii() and digits.isdigit()):
            raise BadInputError(f"{text!r} is not a whole number.")
        if len(digits) > 20 or not least <= int(text) <= most:
            bound = f"at least {least}" if text.strip()[0] in "-0" else f"at most {most:,}"
            raise BadInputError(f"It must be {bound}.")
        return int(text)

    return Parsed("n", parse)


def _pair(text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise BadInputError(f"{name!r} is not of the form {form}.")
    return name, value


def _resource(text: str) -> tuple[str, int]:
    name, amount = _pair(text, "NAME=N")
    return names.check_resource_name(name), POSITIVE.convert(amount, None, None)


def _job_or_task(text: str) -> Target:
    job, index = names.parse_reference(text)
    return Target(job=job, index=index)


def _any_target(text: str) -> Target | str:
    """A job or a task, or else a booking's label."""
    return booking_label(text) if text[:1] in ("b", "B") else _job_or_task(text)


TIME = Parsed("time", point)
COUNT = whole_number(0)
POSITIVE = whole_number(1)
GPUS = Parsed("n", gpus.parse_gpus)
DURATION = Parsed("duration", units.parse_duration)
SIZE = Parsed("size", units.parse_size)
RESOURCE = Parsed("name=n", _resource)
VARIABLE = Parsed("name=value", lambda text: _pair(text, "NAME=VALUE"))
JOB = _Job("job", names.parse_job)
JOBS = _Job("job[,job]", names.parse_jobs)
JOB_OR_TASK = _Job("job", _job_or_task)
JOB_TEXT = _Job("job", str)
"""Completed as a job is, and left for the command to read."""
BOOKING = Parsed("booking", booking_label)
ANY_TARGET = _Job("job", _any_target)
STATE = click.Choice([state.value for state in State])


def combine(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def json_option(function: F) -> F:
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")(function)


def _grid(_: click.Context, __: click.Parameter, axes: list[tuple[str, str]]) -> object:
    grid: dict[str, str] = {}
    for name, values in axes:
        if name in grid:
            raise BadInputError(f"--grid {name} is given twice. Give its values as {name}=A,B.")
        grid[name] = values
    return grid or None


def grid_option(function: F) -> F:
    return click.option(
        "--grid",
        type=Parsed("name=a,b,c", lambda text: _pair(text, "NAME=A,B,C")),
        multiple=True,
        callback=_grid,
        help="A task for each {NAME}. Repeat it, or add a file or array, for every combination.",
    )(function)


def needs_options(function: F, per_task: bool = False) -> F:
    """Add the options for what a task or a booking needs, except `--memory`."""
    options: Callable[[F], F] = combine(
        click.option(
            "--cpus",
            type=POSITIVE.or_placeholders(per_task),
            help="CPUs on each node.  [default: 1]",
        ),
        click.option(
            "--gpus",
            type=GPUS.or_placeholders(per_task),
            help="GPUs on each node, or a part of one, such as 0.25.",
        ),
        click.option(
            "--gpu-memory",
            type=SIZE.or_placeholders(per_task),
            help="Alone, a part of a GPU with so much. With --gpus, the least that each has.",
        ),
        click.option("--gpu-model", metavar="MODEL", multiple=True, help="Such as a100."),
        click.option("--resource", type=RESOURCE, multiple=True, help="A named resource on each."),
        click.option(
            "--nodes", type=whole_number(1, MAX_NODES), help="Workers at once.  [default: 1]"
        ),
        click.option(
            "--on",
            metavar="NAME",
            multiple=True,
            help="Only this worker, label or rack. Repeat it for either, or write A+B for both.",
        ),
        click.option("--prefer", metavar="NAME", multiple=True, help="The same, if it has room."),
    )
    return options(function)


def force_option(function: F) -> F:
    text = "Make room even by restarting running tasks, yours or others'."
    return click.option("--force", is_flag=True, help=text)(function)


def limit_options(function: F, per_task: bool = False) -> F:
    """Add the options that `update` and `retry` can change."""
    options: Callable[[F], F] = combine(
        click.option(
            "--time",
            type=DURATION.or_placeholders(per_task),
            help="Limit on each attempt, such as 90s or 1h30m.",
        ),
        click.option(
            "--memory",
            type=SIZE.or_placeholders(per_task),
            help="Memory for each task, and its limit, such as 4G.",
        ),
        click.option(
            "--max-memory", type=SIZE, help="If a task runs out, double its --memory, up to this."
        ),
        click.option(
            "--priority", type=whole_number(-MAX_NUMBER), help="Higher goes first, among your jobs."
        ),
        click.option("--max-parallel", type=POSITIVE, help="Run at most so many tasks at once."),
    )
    return options(function)
