"""Looking at a job's inputs when it is submitted: that they exist, and how large they are."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from headway.core.events import Reported
from headway.core.queries import Job, Worker
from headway.files import folders
from headway.files.access import FileAccess
from headway.files.operations import Measure
from headway.model.commands import Command, Definition, Expander
from headway.model.errors import BadInputError, RefusedError
from headway.model.files import Input, Reads
from headway.model.grids import GridRows, first_positions
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec
from headway.model.messages import Hello, StatReply, StatRequest
from headway.model.templates import INDEX_COLUMN, Row, Template
from headway.model.text import readable
from headway.model.units import listed
from headway.model.users import Account
from headway.server.driver import Driver
from headway.server.submission.upstream import Upstream

MAX_TASKS_PLACED = 20_000
"""The scheduler is told the inputs of so many of a sweep's tasks."""

ENTRIES_MEASURED = 100_000
ANSWER_SECONDS = 10.0
_BATCH = 1000

T = TypeVar("T")


class InputChecker:
    def __init__(self, driver: Driver, files: FileAccess) -> None:
        self._driver = driver
        self._files = files
        self._upstream = Upstream(driver, self._outputs_of)
        self._asked: dict[int, asyncio.Future[list[int]]] = {}
        driver.report_hooks.append(self._on_reports)

    async def inspect(
        self, spec: JobSpec, definition: Definition
    ) -> tuple[tuple[Reads, ...], list[str]]:
        """What the scheduler is to know of the inputs, and what their user should."""
        command = definition.command
        self._check_roots(command)
        await self._check_outputs(spec, definition)
        columns = await asyncio.to_thread(_by_option, spec, definition)
        wanted = [*dict.fromkeys(each for column in columns for each in column)]
        wanted += [command.rooted] if command.rooted else []
        sizes, counts = await self._measure(
            spec.account, command.cwd, [x for x in wanted if not x.root]
        )
        sizes |= await self._stat_on_workers(spec.account, [each for each in wanted if each.root])
        warnings = self._check_missing(spec, command, {x: -n for x, n in sizes.items() if n < 0})
        reads = tuple(
            Reads(
                bool(column[0].root),
                tuple(each.name(command.cwd) for each in column[:MAX_TASKS_PLACED]),
                tuple(max(sizes.get(each, 0), 0) for each in column[:MAX_TASKS_PLACED]),
                max(counts.get(each) or 1 for each in column),
            )
            for column in columns
            if column[0].root or spec.portable
        )
        if (
            spec.deadline is not None
            and spec.portable
            and (unmade := [x for x in sizes if sizes[x] < 0])
        ):
            warnings.append(
                f"The size of {unmade[0]} is unknown, so the deadline allows no time to move it."
            )
        for path in command.outputs:
            if b"*" in path or b"?" in path:
                warnings.append(
                    f"--output {readable(path)} is taken as it stands, and not as a pattern. "
                    "For many files, name their folder."
                )
        return reads, warnings

    def _check_roots(self, command: Command) -> None:
        workers = self._driver.queries.workers.values()
        known = sorted({root for worker in workers for root in worker.profile.roots})
        for each in filter(None, (*command.inputs, command.rooted)):
            if each.root and workers and each.root not in known:
                others = (
                    f"The roots are {listed(known, 8)}." if known else "Workers get one by --root."
                )
                raise RefusedError(
                    f"No worker has the root {each.root}. {others} "
                    f"For a file of that name, write ./{each}."
                )

    async def _check_outputs(self, spec: JobSpec, definition: Definition) -> None:
        command = definition.command
        above = await asyncio.to_thread(_output_places, spec, definition)
        operation = Measure(command.cwd, above[:_BATCH], True, 1)
        sizes = (await self._files.run_async(spec.account, operation)).sizes if above else []
        for path, size in zip(above, sizes, strict=False):
            if size == -folders.ESCAPES:
                raise BadInputError(
                    f"--output: {readable(path)} is a link that leads out of the job's folder. "
                    "Give --cwd with a folder that holds the outputs."
                )

    async def _measure(
        self, account: Account, cwd: bytes, inputs: list[Input]
    ) -> tuple[dict[Input, int], dict[Input, int]]:
        """The size of each, and how many entries it has."""
        sizes: dict[Input, int] = {}
        counts: dict[Input, int] = {}
        for first in range(0, len(inputs), _BATCH):
            batch = inputs[first : first + _BATCH]
            operation = Measure(cwd, [each.path for each in batch], False, ENTRIES_MEASURED)
            done = await self._files.run_async(account, operation)
            sizes |= zip(batch, done.sizes, strict=True)
            counts |= zip(batch, done.counts, strict=True)
        return sizes, counts

    async def _stat_on_workers(self, account: Account, inputs: list[Input]) -> dict[Input, int]:
        """Nothing is called missing that a worker which has not answered might have."""
        roots = {each.root for each in inputs}
        workers = [x for x in self._driver.queries.workers.values() if roots & x.traits.roots]
        answers = await asyncio.gather(*(self._ask(x, account, inputs) for x in workers))
        sizes: dict[Input, int] = {}
        for worker, answer in zip(workers, answers, strict=True):
            for each, size in zip(inputs, answer, strict=True):
                if each.root in worker.traits.roots:
                    sizes[each] = max(
                        size, sizes.get(each, size), key=lambda x: (x != -errno.ENOENT, x)
                    )
        return sizes

    async def _ask(self, worker: Worker, account: Account, inputs: list[Input]) -> list[int]:
        if worker.ready and worker.traits.serves(account):
            answer = self._asked[id := self._driver.new_query_id()] = asyncio.Future()
            self._driver.query_worker(worker.profile.identity, StatRequest(id, account, inputs))
            try:
                with suppress(TimeoutError):
                    return await asyncio.wait_for(answer, ANSWER_SECONDS)
            finally:
                del self._asked[id]
        return [0 if worker.traits.serves(account) else -errno.EACCES] * len(inputs)

    def _check_missing(
        self, spec: JobSpec, command: Command, errors: dict[Input, int]
    ) -> list[str]:
        """Refuse a job for an input that is amiss, unless an earlier job may yet make it."""
        if not errors:
            return []
        paths = {  # No output goes to a root, so a name under one matches none.
            x: bytes(x) if x.root else os.path.normpath(os.path.join(command.cwd, x.path))
            for x in errors
        }
        missing = {paths[x] for x, code in errors.items() if code == errno.ENOENT}
        unpromised, undeclared = self._upstream.unpromised(spec, missing)
        unsure = None
        for each, code in errors.items():
            given = f"{'--cwd' if each == command.rooted else '--input'} {each}"
            if code != errno.ENOENT:
                cause = folders.explain(OSError(code, os.strerror(code)))
                if code == errno.EINVAL:
                    cause = "It is neither a file nor a folder"
                raise BadInputError(f"{given} cannot be read: {cause}.")
            if paths[each] in unpromised:
                if not undeclared:
                    where = "on any worker" if each.root else f"in {readable(command.cwd)}"
                    remedy = "If another job makes it, name that job in --after."
                    if b"*" in each.path or b"?" in each.path:
                        remedy = "A pattern is not expanded. For many files, name their folder."
                    raise BadInputError(f"{given} does not exist {where}. {remedy}")
                unsure = unsure or given
        warning = (
            f"{unsure} does not exist yet. Unless an earlier job makes it, this one cannot run."
        )
        return [warning] if unsure else []

    def to_be_made(self, spec: JobSpec) -> tuple[set[bytes], bool]:
        """The outputs of all that a job waits for, and whether any of those may leave others."""
        outputs = [self._outputs_of(job) for job, _ in self._upstream.jobs(spec)]
        return set[bytes]().union(*outputs), not all(outputs)

    def _outputs_of(self, job: Job) -> set[bytes]:
        """As full paths."""
        reader = self._driver.reader
        command = reader.command(job.id)
        if not command.outputs:
            return set()
        expander, indexes = Expander(command), job.tasks.indexes
        rows = reader.rows(job.id, command, indexes)
        return {
            os.path.normpath(os.path.join(command.cwd, path))
            for index, row in _tasks(indexes, rows, expander.output_templates)
            for path in expander.outputs(index, row)
        }

    def _on_reports(self, event: Reported) -> None:
        for message in event.side_messages:
            if (
                isinstance(message, StatReply)
                and (answer := self._asked.get(message.id))
                and not answer.done()
            ):
                answer.set_result(message.sizes)
        if event.reports and isinstance(hello := event.reports[0], Hello) and hello.profile.roots:
            self._request_inventory(event.worker)

    def _request_inventory(self, worker: str) -> None:
        """Have a worker that has just come say what it has of the inputs of waiting jobs."""
        driver = self._driver
        for job in driver.queries.jobs.values():
            if not job.finished and any(reads.rooted for reads in job.spec.reads):
                command = driver.reader.command(job.id)
                indexes = [*islice(job.tasks.indexes, MAX_TASKS_PLACED)]
                expander, rows = Expander(command), driver.reader.rows(job.id, command, indexes)
                tasks = _tasks(indexes, rows, [x for _, x in expander.input_templates])
                inputs = {x: None for task in tasks for x in expander.inputs(*task) if x.root}
                driver.query_worker(worker, StatRequest(0, job.spec.account, [*inputs]))


def _tasks(
    indexes: Indexes | list[int], rows: Sequence[Row], templates: list[Template]
) -> Iterator[tuple[int, Row]]:
    """Each task with its row, or only the first if these are the same for all."""
    varies = any(template.placeholders for template in templates)
    for place, index in enumerate(islice(indexes, None if varies else 1)):
        yield index, rows[place] if rows else ()


def _by_option(spec: JobSpec, definition: Definition) -> list[list[Input]]:
    """For each `--input`, what it is for each task, or just what it is for all.

    Of a large grid's later tasks, only the first with each value of it is here.
    """
    expander, rows = Expander(definition.command), definition.rows
    options = []
    for number, (_, template) in enumerate(expander.input_templates):
        tasks = _tasks(Indexes.parse(spec.indexes), rows, [template])
        if isinstance(rows, GridRows) and INDEX_COLUMN not in template.columns:
            tasks = _first_and(tasks, rows, first_positions(rows.factors_of(template.columns)))
        options.append(_for_each_task(tasks, [template], partial(expander.input, number)))
    return options


def _output_places(spec: JobSpec, definition: Definition) -> list[bytes]:
    """The outputs' folders, and then the outputs. Working them out checks that each is inside.

    A large grid is tried with each value once. Its workers check every task's outputs again.
    """
    expander, rows = Expander(definition.command), definition.rows
    templates = expander.output_templates
    tasks = _tasks(Indexes.parse(spec.indexes), rows, templates)
    if isinstance(rows, GridRows):
        factors = rows.factors_of({column for x in templates for column in x.columns})
        tasks = _first_and(tasks, rows, chain.from_iterable(x.positions for x in factors))
    outputs = _for_each_task(tasks, templates, expander.outputs)
    paths = [path.rstrip(b"/") for each in outputs for path in each]
    return [*filter(None, dict.fromkeys([*map(os.path.dirname, paths), *paths]))]


def _first_and(
    tasks: Iterator[tuple[int, Row]], rows: GridRows, positions: Iterable[int]
) -> Iterator[tuple[int, Row]]:
    """The tasks that the scheduler is told of, and of the later ones those at these positions."""
    yield from islice(tasks, MAX_TASKS_PLACED)
    yield from ((x + 1, rows[x]) for x in positions if x >= MAX_TASKS_PLACED)


def _for_each_task(
    tasks: Iterable[tuple[int, Row]], templates: list[Template], do: Callable[[int, Row], T]
) -> list[T]:
    results = []
    for index, row in tasks:
        try:
            results.append(do(index, row))
        except BadInputError as error:
            if any(template.placeholders for template in templates):
                raise BadInputError(f"Task {index}: {error}") from None
            raise
    return results
