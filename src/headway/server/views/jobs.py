"""Building what users see of jobs and tasks, from the store and the scheduler."""

from collections.abc import Awaitable, Callable
from itertools import islice

from msgspec.structs import asdict, replace

from headway.core.queries import Job, Stage
from headway.model.commands import Command, Expander
from headway.model.gpus import WHOLE_DEVICE
from headway.model.jobs import Attempt, Preempt, State, scheduling_options
from headway.model.results import decode_result
from headway.model.text import readable
from headway.model.users import Caller
from headway.model.views import (
    AttemptInfo,
    JobDetails,
    Reason,
    TaskDetails,
    TaskInfo,
    moment,
)
from headway.server.services.job_folders import JobFolders
from headway.server.views.needs import most_needs, varying_needs
from headway.server.views.snapshots import snapshot_info
from headway.server.views.task_table import AWAITING_ATTEMPT, listed_stages
from headway.server.views.task_values import TaskValues
from headway.server.views.use import JobUse
from headway.store.reader import Reader

FAILURES_SHOWN = 5


Tail = Callable[[Attempt], Awaitable[str]]
"""Gives the end of an attempt's standard error, as far as the caller may see it."""


class JobView:
    """One job as one caller may see it, at the moment of a request."""

    def __init__(
        self, caller: Caller, reader: Reader, folders: JobFolders, job: Job, use: JobUse, tail: Tail
    ) -> None:
        self._reader = reader
        self._folders = folders
        self._job = job
        self._use = use
        self._tail = tail
        self._values = TaskValues(reader, caller, job.id, job.spec)

    async def details(self, reason: Reason) -> JobDetails:
        reader, job = self._reader, self._job
        spec, needs, command = job.spec, most_needs(job.spec), reader.command(job.id)
        failed = [*islice(job.tasks.find([Stage.FAILED]), FAILURES_SHOWN)]
        checkpoints = self._checkpoints(command)
        partial_outputs = None
        latest = None
        if len(job.tasks) == 1:
            index = job.tasks.indexes[0]
            checkpoints = checkpoints and f"{checkpoints}/{index}"
            history = self._history([*reader.attempts(job.id, index, index)])
            latest = history[-1] if history else None
            partial_outputs = self._latest_partial(index, history)
        return JobDetails(
            **asdict(reader.info(job.id)),
            **scheduling_options(spec),
            cwd=str(command.rooted or readable(command.cwd)),
            git=command.git,
            snapshot=snapshot_info(command.snapshot),
            indexes=spec.indexes,
            cpus=needs.cpus,
            memory=needs.memory or None,
            gpus=0 if needs.each_gpu.is_by_memory else needs.gpu_amount,
            gpu_memory=needs.each_gpu.memory or None,
            gpu_model=needs.each_gpu.models,
            varies=varying_needs(spec),
            resources=dict(needs.resources),
            nodes=spec.nodes,
            on=spec.on,
            prefer=spec.prefer,
            sandbox=bool(spec.portable),
            inputs=[str(each) for each in command.inputs],
            outputs=[readable(path) for path in command.outputs],
            not_before=moment(spec.not_before),
            deadline=moment(spec.deadline),
            now=spec.immediate,
            booking=f"b{spec.booking}" if spec.booking else None,
            after=spec.after,
            after_any=spec.after_any,
            after_each=spec.after_each,
            after_failure=spec.after_failure,
            after_start=spec.after_start,
            after_tasks=spec.after_tasks,
            singleton=spec.singleton,
            not_on=spec.not_on,
            exclusive=spec.exclusive,
            first_node_only=spec.first_node_only,
            numbered=spec.numbered,
            warning=spec.warning,
            reason=reason.reason,
            reason_code=reason.reason_code,
            reason_parts=reason.reason_parts,
            story=reader.story(job.id),
            failures=[await self.task(index) for index in failed],
            attempt=latest,
            use=latest.use if latest else self._use.of_all_tasks(reader),
            checkpoint_dir=checkpoints,
            partial_outputs=partial_outputs,
        )

    def tasks(self, state: State | None, first: int, limit: int) -> list[TaskInfo]:
        reader, job = self._reader, self._job
        stages = listed_stages(job, state)
        indexes = list(islice(job.tasks.find(stages, first), limit))
        if not indexes:
            return []
        # Scattered tasks are looked up one by one, so as not to read all that lie between them.
        spans = [(i, i) for i in indexes] if state else [(indexes[0], indexes[-1])]
        latest = {a.index: a for span in spans for a in reader.attempts(job.id, *span)}
        return [
            self._task_info(index, latest.get(index), row)
            for index, row in zip(indexes, self._values.of(indexes), strict=True)
        ]

    async def task(self, index: int) -> TaskDetails:
        reader, job = self._reader, self._job
        attempts = list(reader.attempts(job.id, index, index))
        command = reader.command(job.id)
        (row,) = reader.rows(job.id, command, [index]) or [[]]
        checkpoints = self._checkpoints(command)
        history = self._history(attempts)
        latest = attempts[-1] if attempts else None
        return TaskDetails(
            **asdict(self._task_info(index, latest, self._values.of([index])[0])),
            job=job.id,
            argv=[readable(word) for word in Expander(command).argv(index, row)],
            history=history,
            checkpoint_dir=checkpoints and f"{checkpoints}/{index}",
            partial_outputs=self._latest_partial(index, history),
            stderr_tail=await self._tail(attempts[-1]) if attempts else "",
        )

    def _checkpoints(self, command: Command) -> str | None:
        job = self._job
        if job.spec.preempt is not Preempt.CHECKPOINT:
            return None
        return readable(self._folders.checkpoints(job.id, command))

    def _history(self, attempts: list[Attempt]) -> list[AttemptInfo]:
        """Each attempt of a task that checkpoints takes over the partial outputs of the last."""
        history = [self._attempt_info(attempt) for attempt in attempts]
        if self._job.spec.preempt is not Preempt.CHECKPOINT:
            return history
        taken_over = False
        for place in reversed(range(len(attempts))):
            if taken_over:
                history[place] = replace(history[place], partial_outputs=None)
            elif outcome := attempts[place].outcome:
                taken_over = outcome.succeeded or bool(outcome.partial_outputs)
        return history

    def _latest_partial(self, index: int, history: list[AttemptInfo]) -> str | None:
        if self._job.tasks.stage(index) is Stage.SUCCEEDED:
            return None
        return next((x.partial_outputs for x in reversed(history) if x.partial_outputs), None)

    def _task_info(self, index: int, attempt: Attempt | None, values: dict[str, str]) -> TaskInfo:
        job = self._job
        stage = job.tasks.stage(index)
        state = job.state_of(stage)
        number = job.number_of(index) if job.spec.numbered else None
        if attempt is None or stage in AWAITING_ATTEMPT:
            attempts = attempt.number if attempt else 0
            return TaskInfo(index, state, attempts, number=number, values=values)
        info = self._attempt_info(attempt)
        return TaskInfo(
            index,
            state,
            attempts=attempt.number,
            exit_code=info.exit_code,
            signal=info.signal,
            failure=info.failure,
            message=info.message,
            peak_memory=info.peak_memory,
            worker=info.worker,
            gpus=info.gpus,
            started=info.started,
            ended=info.ended,
            gpu_share=info.gpu_share,
            use=info.use,
            number=number,
            values=values,
            result=info.result,
            scripts=info.scripts,
        )

    def _attempt_info(self, attempt: Attempt) -> AttemptInfo:
        use = self._use
        needs, end = use.needs_of(attempt), attempt.outcome
        begun = AttemptInfo(
            attempt=attempt.number,
            worker=attempt.worker,
            cpus=needs.cpus,
            memory=needs.memory or None,
            gpus=attempt.gpus,
            resources=dict(needs.resources),
            time=attempt.time,
            started=moment(attempt.started),
            placed=attempt.placed,
            gpu_share=needs.each_gpu.share / WHOLE_DEVICE if attempt.gpus else None,
            gpu_memory=use.gpu_memory_of(attempt),
            use=use.of_attempt(attempt),
        )
        if end is None:
            return begun
        return replace(
            begun,
            ended=moment(end.ended),
            exit_code=end.exit_code,
            signal=end.signal,
            failure=end.failure,
            message=end.message,
            peak_memory=end.peak_memory,
            checkpointed=end.checkpointed,
            result=decode_result(end.result.json) if end.result and self._values.is_owner else None,
            scripts=end.scripts,
            partial_outputs=readable(end.partial_outputs) if end.partial_outputs else None,
        )
