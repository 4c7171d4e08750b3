"""Jobs as Slurm lists them. Every command that shows or changes jobs works on these entries."""

import os
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain
from math import ceil
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from headway import Failure, QueueAttempt, QueueJob, QueueTask, State, TaskRange
from headway_slurm import hostlist, patterns, states
from headway_slurm.ids import format_indexes, parse_indexes
from headway_slurm.record import Record
from headway_slurm.states import JobState
from headway_slurm.units import MEGABYTE

_OUT_OF_MEMORY_STATUS = (0, 125)


class Entry(Struct, frozen=True, kw_only=True):
    """A job that is no array, one element of an array, or several that have never started."""

    job: QueueJob
    record: Record
    now: datetime
    state: JobState
    reason: str
    number: int
    """Slurm's raw id: an element's own number, or else the job's."""
    index: int | None = None
    """The task's index, if this is one task."""
    indexes: tuple[range, ...] = ()
    """The indexes, if this stands for a set of elements."""
    throttle: int | None = None
    """The array's `%` limit, where it is shown with the indexes."""
    attempts: tuple[QueueAttempt, ...] = ()

    @property
    def is_array(self) -> bool:
        return is_array(self.job, self.record)

    @property
    def id(self) -> str:
        if self.indexes:
            return f"{self.job.id}_[{self.array_task}]"
        return f"{self.job.id}_{self.index}" if self.is_array else str(self.job.id)

    @property
    def array_task(self) -> str:
        if self.indexes:
            return format_elements(self.indexes) + (f"%{self.throttle}" if self.throttle else "")
        return str(self.index) if self.is_array else ""

    @property
    def order(self) -> tuple[int, int]:
        return self.job.id, self.indexes[0].start if self.index is None else self.index

    @property
    def finished(self) -> bool:
        return self.state not in states.UNFINISHED

    @property
    def attempt(self) -> QueueAttempt | None:
        """The run that is shown. One that waits to run again shows none."""
        return self.attempts[-1] if self.attempts and self.state is not JobState.PENDING else None

    @property
    def restarts(self) -> int:
        return len(self.attempts) - bool(self.attempt)

    @property
    def eligible(self) -> datetime | None:
        """Since when nothing but room has kept it from starting, as far as that is known."""
        if self.state is JobState.PENDING and self.reason in (states.HELD, states.DEPENDENCY):
            return None
        due = max(filter(None, (self.job.submitted, self.job.not_before)), default=None)
        return min(due, self.started) if due and self.started else due

    @property
    def started(self) -> datetime | None:
        """One that has ended without running starts as it ends."""
        return self.attempt.started if self.attempt else self.ended

    @property
    def ended(self) -> datetime | None:
        if not self.finished:
            return None
        return (self.attempt and self.attempt.ended) or self.job.ended or self.now

    @property
    def elapsed(self) -> int:
        if not self.started:
            return 0
        return max(int((self.ended or self.now).timestamp()) - int(self.started.timestamp()), 0)

    @property
    def limit(self) -> int | None:
        """In seconds, rounded up to a minute."""
        seconds = self.attempt.time if self.attempt else self.job.time
        return None if seconds is None else ceil(seconds / 60) * 60

    def end_if_started_at(self, start: datetime | None) -> datetime | None:
        """When it ended, or else when it will reach its limit."""
        if self.ended or not start or self.limit is None:
            return self.ended
        return start + timedelta(seconds=self.limit)

    @property
    def status(self) -> tuple[int, int]:
        """The exit code and the signal. They are never both 0 for one that has failed."""
        attempt = self.attempt
        if not (attempt and self.finished):
            return 0, 0
        if attempt.failure is Failure.MEMORY:
            return _OUT_OF_MEMORY_STATUS
        if attempt.signal:
            return 0, attempt.signal
        return attempt.exit_code or int(self.state is JobState.FAILED), 0

    @property
    def workers(self) -> tuple[str, ...]:
        return self.attempt.workers if self.attempt else ()

    @property
    def nodelist(self) -> str:
        return hostlist.compress(self.workers)

    @property
    def cpus_per_node(self) -> int:
        return self.attempt.cpus if self.attempt else self.job.cpus

    @property
    def cpus(self) -> int:
        return self.cpus_per_node * self.job.nodes

    @property
    def tasks(self) -> int:
        return sum(self.record.tasks_on_nodes(self.job.nodes))

    @property
    def megabytes_per_node(self) -> int:
        """0 if it has no limit."""
        return ceil(((self.attempt.memory if self.attempt else self.job.memory) or 0) / MEGABYTE)

    @property
    def gpus_per_node(self) -> int:
        """A part of a GPU counts as one."""
        return len(self.attempt.gpus) if self.attempt else ceil(self.job.gpus)

    @property
    def gres(self) -> str:
        gres = self.record.gres or (f"gpu:{self.gpus_per_node}" if self.gpus_per_node else "")
        return ",".join(f"gres:{each}" for each in gres.split(",") if each)

    @property
    def command(self) -> str:
        return self.record.command if self.record.batch else self.job.command

    @property
    def reservation(self) -> str:
        return self.record.reservation or self.job.booking or ""

    @property
    def dependency(self) -> str:
        """What it still waits for."""
        if self.reason != states.DEPENDENCY:
            return ""
        if not self.record.dependency:
            return ",".join(f"afterany:{job}(unfulfilled)" for job in self.job.awaits)
        return ",".join(f"{term}(unfulfilled)" for term in self._open_dependencies())

    def _open_dependencies(self) -> list[str]:
        terms: list[str] = []
        for clause in self.record.dependency.split(","):
            kind, *jobs = clause.split(":")
            terms += [f"{kind}:{job}" for job in jobs] or [kind]
        awaited = {"", *map(str, self.job.awaits)}
        return [x for x in terms if x.partition(":")[2].partition("_")[0] in awaited] or terms

    @property
    def stdout(self) -> str:
        return self._path(self.record.stdout)

    @property
    def stderr(self) -> str:
        return self._path(self.record.stderr or self.record.stdout)

    @property
    def stdin(self) -> str:
        return self._path(self.record.stdin) or os.devnull

    def _path(self, pattern: str) -> str:
        index = self.index if self.is_array and self.index is not None else patterns.NO_INDEX
        values: dict[str, int | str] = {"A": self.job.id, "a": index, "j": self.number}
        values |= {"J": self.number, "u": self.job.user, "x": self.job.name}
        if self.workers:
            values |= {"N": self.workers[0], "n": 0, "t": 0, "s": "batch"}
        return os.path.join(self.job.cwd, patterns.expand(pattern, values)) if pattern else ""

    def elements(self) -> Iterator["Entry"]:
        """An entry for each of its tasks."""
        if not self.indexes:
            yield self
            return
        count = sum(map(len, self.indexes))
        tasks = TaskRange(indexes=format_indexes(self.indexes), count=count, state=State.WAITING)
        for index, number in self.job.numbers(tasks):
            yield replace(self, index=index, number=number, indexes=())


def is_array(job: QueueJob, record: Record) -> bool:
    """Any sweep is one."""
    return bool(record.array) or job.indexes != "1"


def entries_of(job: QueueJob, now: datetime) -> Iterator[Entry]:
    """Its started tasks, and then one entry for each state that its other tasks are in."""
    record = Record.of(job.annotations)
    for task in job.started_tasks:
        state, reason = _of_started(task)
        yield Entry(
            job=job,
            record=record,
            now=now,
            state=state,
            reason=reason,
            number=task.number,
            index=task.index,
            attempts=tuple(task.attempts),
        )
    by_state: dict[JobState, list[TaskRange]] = {}
    for tasks in job.unstarted_tasks:
        by_state.setdefault(_of_unstarted(tasks)[0], []).append(tasks)
    for state, alike in by_state.items():
        _, reason = _of_unstarted(max(alike, key=attrgetter("count")))
        entry = Entry(job=job, record=record, now=now, state=state, reason=reason, number=job.id)
        if is_array(job, record):
            runs = chain.from_iterable(parse_indexes(tasks.indexes) for tasks in alike)
            indexes = tuple(sorted(runs, key=attrgetter("start")))
            yield replace(entry, indexes=indexes, throttle=job.max_parallel)
        else:
            yield replace(entry, index=1)


def _of_started(task: QueueTask) -> tuple[JobState, str]:
    last = task.attempts[-1]
    if task.state.finished:
        return states.of_finished(task.state, last.failure)
    if task.ending:
        return JobState.COMPLETING, states.NO_REASON
    if task.state is State.WAITING or (task.state is State.PAUSED and last.ended):
        return states.of_waiting(task.reason_code)
    state = JobState.SUSPENDED if task.state is State.PAUSED else JobState.RUNNING
    return state, states.NO_REASON


def _of_unstarted(tasks: TaskRange) -> tuple[JobState, str]:
    if tasks.state.finished:
        return states.of_finished(tasks.state, None)
    return states.of_waiting(tasks.reason_code)


def format_elements(runs: tuple[range, ...]) -> str:
    """As Slurm does: with a step only if all are evenly spaced, over five, and span over ten."""
    count, first, last = sum(map(len, runs)), runs[0][0], runs[-1][-1]
    if count > 5 and last - first > 10:
        even = range(first, last + 1, (last - first) // (count - 1))
        if len(even) == count and all(_is_within(run, even) for run in runs):
            return format_indexes([even])
    return format_indexes(consecutive(runs))


def _is_within(run: range, even: range) -> bool:
    return run.start in even and (len(run) == 1 or run.step == even.step)


def consecutive(runs: Iterable[range]) -> tuple[range, ...]:
    """The same ascending indexes, in as few runs without a step as can be."""
    joined: list[range] = []
    for run in runs:
        for part in [run] if run.step == 1 else (range(index, index + 1) for index in run):
            if joined and joined[-1].stop == part.start:
                joined[-1] = range(joined[-1].start, part.stop)
            else:
                joined.append(part)
    return tuple(joined)
