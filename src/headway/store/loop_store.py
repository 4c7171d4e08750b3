"""The state file as the scheduler's loop uses it."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from headway.core.events import (
    Changes,
    JobRequest,
    PrepareRevival,
    Reported,
    Request,
    Requeue,
    Retry,
    Snapshot,
    Submit,
)
from headway.core.state.job import Job
from headway.model.commands import Command, Definition, LogLimits
from headway.model.messages import AttemptId, Ended, Grant, Hello, Order, Prefetch, Started
from headway.store.reader import Reader
from headway.store.revivals import Revivals
from headway.store.writer import Writer


class LoopStore:
    def __init__(
        self,
        reader: Reader,
        writer: Writer,
        checkpoints: Callable[[int, Command], bytes],
        log_limits: LogLimits | None = None,
    ) -> None:
        """`checkpoints` gives the folder that a job keeps them in."""
        self._reader = reader
        self._writer = writer
        self._checkpoints = checkpoints
        self._log_limits = log_limits or LogLimits()
        self._revivals = Revivals(reader)

    def snapshot(self) -> Snapshot:
        return self._reader.snapshot()

    def jobs_needed_by(self, request: Request, in_memory: Mapping[int, Job]) -> list[Job]:
        if isinstance(request, Submit):
            ids = [id for id in request.spec.dependencies if id not in in_memory]
        elif isinstance(request, Retry | Requeue):
            ids = self._with_dependencies(self._revivals.of_whole_retry(request.job), in_memory)
        elif isinstance(request, PrepareRevival):
            ids = [request.request.job, *self._with_dependencies(request.dependants, in_memory)]
        elif isinstance(request, JobRequest):
            ids = [request.job]
        else:
            ids = []
        reader = self._reader
        return [in_memory.get(id) or reader.job(id) for id in reader.listings.existing(ids)]

    def _with_dependencies(self, ids: list[int], in_memory: Mapping[int, Job]) -> list[int]:
        """A finished job that is in memory is loaded too, which links it to its dependencies."""
        needed = set(ids)
        for id in self._reader.listings.existing(ids):
            spec = in_memory[id].spec if id in in_memory else self._reader.spec(id)
            needed.update(other for other in spec.dependencies if other not in in_memory)
        return sorted(needed)

    def jobs_reported(self, event: Reported, in_memory: Mapping[int, Job]) -> list[Job]:
        attempts: defaultdict[int, list[AttemptId]] = defaultdict(list)
        for report in event.reports:
            listed = (*report.running, *report.ended) if isinstance(report, Hello) else (report,)
            for each in listed:
                if isinstance(each, Started | Ended):
                    attempts[each.job].append((each.index, each.attempt))
        needed = []
        for id, reported in attempts.items():
            job = in_memory.get(id) or (self._reader.has_job(id) and self._reader.job(id))
            if job and job.progress.missing and any(job.missing(*each) for each in reported):
                needed += self.jobs_needed_by(Retry(id), in_memory)
        return needed

    def commit(self, changes: Changes, definitions: Mapping[int, Definition]) -> None:
        self._revivals.end_turn()
        self._writer.commit(changes, definitions)

    def complete(self, order: Grant | Prefetch) -> Order:
        reader = self._reader
        if isinstance(order, Prefetch):
            command = reader.command(order.job)
            rows = reader.rows(order.job, command, order.indexes)
            return replace(order, command=replace(command, grid=None), rows=rows)
        job, checkpoints = order.terms.job, order.terms.checkpoints
        command = replace(reader.command(job), log_limits=self._log_limits)
        histories = {}
        if checkpoints or command.outputs:
            reruns = (index for index, attempt in order.attempts if attempt > 1)
            histories = {index: reader.history(job, index) for index in reruns}
        return replace(
            order,
            command=replace(command, grid=None),
            rows=reader.rows(job, command, (index for index, _ in order.attempts)),
            checkpoints=self._checkpoints(job, command) if checkpoints else b"",
            histories=histories,
        )
