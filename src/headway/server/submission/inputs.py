"""Looking at a job's inputs when it is submitted: that they exist, and how large they are."""

import asyncio
import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from headway.core.events import Reported
from headway.core.queries import Worker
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
from headway.server.forks import in_queued_fork, off_loop
from headway.server.submission.outputs import JobTasks, Outputs
from headway.server.submission.upstream import Missing, Unpromised, Upstream

MAX_TASKS_PLACED = 20_000
"""The scheduler is told the inputs of so many of a sweep's tasks."""

ENTRIES_MEASURED = 100_000
ANSWER_SECONDS = 10.0
_BATCH = 1000

T = TypeVar("T")


class _OutdatedError(Exception):
    """An input has been made since it was found to be missing."""


class InputChecker:
    def __init__(self, driver: Driver, files: FileAccess) -> None:
        self._driver = driver
        self._files = files
        self._upstream = Upstream(driver)
        self._asked: dict[int, asyncio.Future[list[int]]] = {}
        driver.report_hooks.append(self._on_reports)

    async def inspect(
        self, spec: JobSpec, definition: Definition
    ) -> tuple[tuple[Reads, ...], list[str]]:
        """What the scheduler is to know of the inputs, and what their user should."""
        while True:
            with suppress(_OutdatedError):
                return await self._inspect_once(spec, definition)

    async def _inspect_once(
        self, spec: JobSpec, definition: Definition
    ) -> tuple[tuple[Reads, ...], list[str]]:
        command = definition.command
        self._check_roots(command)
        await self._check_outputs(spec, definition)
        tasks = JobTasks(command, Indexes.parse(spec.indexes), definition.rows)
        templates = Expander(command).input_templates
        placed = min(len(tasks.indexes), MAX_TASKS_PLACED)
        items = sum(placed if template.placeholders else 1 for _, template in templates)
        columns = await off_loop(items, _by_option, tasks)
        wanted = [*dict.fromkeys(each for column in columns for each in column)]
        wanted += [command.rooted] if command.rooted else []
        sizes, counts = await self._measure(
            spec.account, command.cwd, [x for x in wanted if not x.root]
        )
        sizes |= await self._stat_on_workers(spec.account, [each for each in wanted if each.root])
        errors = {x: -size for x, size in sizes.items() if size < 0}
        promised = self._promised_options(spec, tasks) if errors else set()
        for each in (x for number in promised for x in columns[number]):
            if errors.get(each) == errno.ENOENT:
                del errors[each]
        warnings = await self._check_missing(spec, command, errors)
        files = [max(counts.get(each) or 1 for each in column) for column in columns]
        for number, (_, template) in enumerate(templates if placed < len(tasks.indexes) else ()):
            if template.placeholders and number not in promised:
                most, found = await self._inspect_later(spec, tasks, number, bool(warnings))
                files[number], warnings = max(files[number], most), warnings + found

        def describe() -> tuple[Reads, ...]:
            return tuple(
                Reads(
                    bool(column[0].root),
                    tuple(each.name(command.cwd) for each in column),
                    tuple(max(sizes.get(each, 0), 0) for each in column),
                    most,
                )
                for column, most in zip(columns, files, strict=True)
                if column[0].root or spec.portable
            )

        reads = await off_loop(items, describe)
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

    def _promised_options(self, spec: JobSpec, tasks: JobTasks) -> set[int]:
        """Each `--input` that a job of `after_each` is sure to make, for all of a sweep's tasks."""
        earlier = (self._driver.job(id) for id in spec.after_each)
        outputs = [Outputs(self._driver.reader, job) for job in earlier if not job.succeeded]
        return {
            number
            for number, (root, template) in enumerate(Expander(tasks.command).input_templates)
            if not root and any(each.cover(template, tasks) for each in outputs)
        }

    async def _inspect_later(
        self, spec: JobSpec, tasks: JobTasks, number: int, has_warned: bool
    ) -> tuple[int, list[str]]:
        """Check one `--input` of the tasks that the scheduler is not told of, a batch at a time.

        It returns the most files that the input has for any of them, and any warning.
        """
        command, root = tasks.command, tasks.command.inputs[number].root
        most, missing, give_up_at = 1, [], time.monotonic() + ANSWER_SECONDS
        for batch in await in_queued_fork(_later_paths, tasks, number):
            inputs = [Input(root, path) for path in batch.split(b"\0")]
            if not root:
                sizes, counts = await self._measure(spec.account, command.cwd, inputs)
                most = max(most, *counts.values())
            elif time.monotonic() < give_up_at:
                sizes = await self._stat_on_workers(spec.account, inputs)
            else:
                break
            _check_readable(command, {x: -size for x, size in sizes.items() if size < 0})
            if absent := [x.path for x, size in sizes.items() if size < 0]:
                missing.append(b"\0".join(absent))
        if has_warned or not missing:
            return most, []

        def by_path() -> dict[bytes, Input]:
            paths = (path for batch in missing for path in batch.split(b"\0"))
            return _by_full_path(command, (Input(root, path) for path in paths))

        return most, await self._check_promised(spec, command, by_path, len(missing) * _BATCH)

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
        paths = len(command.outputs) * len(Indexes.parse(spec.indexes))
        above = await off_loop(paths, _output_places, spec, definition)
        operation = Measure(command.cwd, above, True, 1)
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

    async def _check_missing(
        self, spec: JobSpec, command: Command, errors: dict[Input, int]
    ) -> list[str]:
        """Refuse a job for an input that is amiss, unless an earlier job may yet make it."""
        if not errors:
            return []
        _check_readable(command, errors)
        by_path = partial(_by_full_path, command, errors)
        return await self._check_promised(spec, command, by_path, len(errors))

    async def _check_promised(
        self, spec: JobSpec, command: Command, missing: Missing, count: int
    ) -> list[str]:
        """An input is looked at again before a refusal: its maker may have just succeeded."""
        if (first := await self._upstream.first_unpromised(spec, missing, count)) is None:
            return []
        if spec.dependencies and not (first.may_appear or first.input.root):
            sizes, _ = await self._measure(spec.account, command.cwd, [first.input])
            if sizes[first.input] >= 0:
                raise _OutdatedError
        return [_warn_or_refuse(command, first)]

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


def _option_and_path(command: Command, each: Input) -> str:
    return f"{'--cwd' if each == command.rooted else '--input'} {each}"


def _by_full_path(command: Command, inputs: Iterable[Input]) -> dict[bytes, Input]:
    """No output goes to a root, so a name under one matches none."""
    return {
        bytes(x) if x.root else os.path.normpath(os.path.join(command.cwd, x.path)): x
        for x in inputs
    }


def _check_readable(command: Command, errors: dict[Input, int]) -> None:
    for each, code in errors.items():
        if code != errno.ENOENT:
            cause = folders.explain(OSError(code, os.strerror(code)))
            if code == errno.EINVAL:
                cause = "It is neither a file nor a folder"
            raise BadInputError(f"{_option_and_path(command, each)} cannot be read: {cause}.")


def _warn_or_refuse(command: Command, unpromised: Unpromised) -> str:
    """The warning for an input that no job declares, if an earlier one may leave any file."""
    missing = unpromised.input
    given = _option_and_path(command, missing)
    if unpromised.may_appear:
        return f"{given} does not exist yet. Unless an earlier job makes it, this one cannot run."
    where = "on any worker" if missing.root else f"in {readable(command.cwd)}"
    remedy = "If another job makes it, name that job in --after."
    if b"*" in missing.path or b"?" in missing.path:
        remedy = "A pattern is not expanded. For many files, name their folder."
    raise BadInputError(f"{given} does not exist {where}. {remedy}")


def _by_option(tasks: JobTasks) -> list[list[Input]]:
    """For each `--input`, what it is for each of the first tasks, or just what it is for all."""
    expander, options = Expander(tasks.command), []
    for number, (_, template) in enumerate(expander.input_templates):
        first = islice(_tasks(tasks.indexes, tasks.rows, [template]), MAX_TASKS_PLACED)
        options.append([*_for_each_task(first, [template], partial(expander.input, number))])
    return options


def _later_paths(tasks: JobTasks, number: int) -> list[bytes]:
    """One `--input` of the tasks after those, in batches whose paths are parted by NUL bytes.

    Of a grid's tasks, only the first with each value of it is here.
    """
    expander, rows = Expander(tasks.command), tasks.rows
    _, template = expander.input_templates[number]
    later: Iterator[tuple[int, Row]]
    later = islice(_tasks(tasks.indexes, rows, [template]), MAX_TASKS_PLACED, None)
    if isinstance(rows, GridRows) and INDEX_COLUMN not in template.columns:
        later = _later_at(rows, first_positions(rows.factors_of(template.columns)))
    paths = (x.path for x in _for_each_task(later, [template], partial(expander.input, number)))
    if not template.has_index:
        paths = (path for path in dict.fromkeys(paths))
    return [*iter(lambda: b"\0".join(islice(paths, _BATCH)), b"")]


def _output_places(spec: JobSpec, definition: Definition) -> list[bytes]:
    """The first of the outputs' folders and outputs. Working them out checks that each is inside.

    A large grid is tried with each value once, and an array, whose digits lead nowhere else, with
    its first tasks. Workers check every task's outputs again.
    """
    expander, rows = Expander(definition.command), definition.rows
    templates = expander.output_templates
    tasks = _tasks(Indexes.parse(spec.indexes), rows, templates)
    if isinstance(rows, GridRows):
        factors = rows.factors_of({column for x in templates for column in x.columns})
        positions = chain.from_iterable(x.positions for x in factors)
        tasks = chain(islice(tasks, MAX_TASKS_PLACED), _later_at(rows, positions))
    elif not rows:
        tasks = islice(tasks, _BATCH)
    outputs = _for_each_task(tasks, templates, expander.outputs)
    paths = [path.rstrip(b"/") for each in outputs for path in each]
    return [*filter(None, dict.fromkeys([*map(os.path.dirname, paths), *paths]))][:_BATCH]


def _later_at(rows: GridRows, positions: Iterable[int]) -> Iterator[tuple[int, Row]]:
    """Of the tasks at these positions, those that the scheduler is not told of."""
    return ((x + 1, rows[x]) for x in positions if x >= MAX_TASKS_PLACED)


def _for_each_task(
    tasks: Iterable[tuple[int, Row]], templates: list[Template], do: Callable[[int, Row], T]
) -> Iterator[T]:
    for index, row in tasks:
        try:
            yield do(index, row)
        except BadInputError as error:
            if any(template.placeholders for template in templates):
                raise BadInputError(f"Task {index}: {error}") from None
            raise
