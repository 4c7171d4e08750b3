"""Jobs, tasks and attempts, in words."""

import shlex
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from headway.cli.output import coloured, local_time, localised, plain
from headway.cli.results import pair_lines, scripts_field, task_name
from headway.cli.use import gpu_fields, use_fields
from headway.client.submission import Options
from headway.model.jobs import Condition, Preempt, Promise, State
from headway.model.resources import Needs, describe_amounts, gpu_needs
from headway.model.task_words import ending
from headway.model.units import format_duration, format_size, plural
from headway.model.views import AttemptInfo, JobDetails, JobInfo, Reason, TaskDetails, TaskInfo

_CONDITIONS = {
    Condition.SUCCESS: "after",
    Condition.END: "after any end of",
    Condition.FAILURE: "after the failure of",
    Condition.START: "after the start of",
}


def elapsed(item: JobInfo | JobDetails | TaskInfo | AttemptInfo) -> str | None:
    if item.started is None:
        return None
    return format_duration(((item.ended or datetime.now(UTC)) - item.started).total_seconds())


def tally(job: JobInfo | JobDetails) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in job.counts.items() if count)


def promise_word(promise: Promise | None) -> str | None:
    return promise and promise.replace("_", " ")


def reason_lines(reason: Reason) -> list[str]:
    lines = [localised(reason.reason_parts)]
    if start := local_time(reason.expected_start, full=True):
        lines.append(f"Expected start: {start}.")
    return lines


def time_lines(options: Options, promised: bool = True) -> Iterator[str]:
    """The times that were typed, in full, so that a mistake shows at once."""
    if isinstance(start := options.get("not_before"), datetime):
        yield f"It starts no sooner than {local_time(start, full=True)}."
    if isinstance(end := options.get("deadline"), datetime):
        verb = "is" if promised else "would be"
        yield f"It {verb} promised to end by {local_time(end, full=True)}."


def job_lines(job: JobDetails, values: Mapping[str, str]) -> Iterator[str]:
    """`values` are those of its task, if it has only one."""
    yield f"Job {job.id} ({plain(job.name)}) of {job.user}: {coloured(job.state)}"
    gpus = gpu_needs(job.gpus or None, job.gpu_memory, job.gpu_model)
    needs = replace(gpus, cpus=job.cpus, memory=job.memory or 0)
    deadline = local_time(job.deadline, full=True)
    attempt = None if job.state is State.WAITING else job.attempt
    yield from fields(
        Command=job.command,
        Folder=job.cwd,
        Commit=str(job.git) if job.git else None,
        Snapshot=_snapshot(job),
        Inputs=shlex.join(job.inputs),
        Outputs=shlex.join(job.outputs),
        Partial=job.partial_outputs,
        Saves=job.checkpoint_dir,
        Tasks=f"{job.tasks:,} ({_shorten(job.indexes)}): {tally(job)}" if job.tasks > 1 else None,
        Needs=("at most " if job.varies else "") + _needs(needs, job.resources, job.time),
        Varies=", ".join(_range(name, *ends) for name, ends in job.varies.items()),
        Workers=_workers(job),
        Order="; ".join(_order(job)),
        Options=_options(job),
        From=local_time(job.not_before, full=True),
        Deadline=deadline and f"{deadline}: {promise_word(job.promise) or 'void'}",
        Elapsed=elapsed(job),
        Worker=attempt.worker if attempt else None,
        Scripts=scripts_field(attempt.scripts) if attempt else None,
        **(gpu_fields(attempt) if attempt else {}),
        **use_fields(job.use, of_many=job.tasks > 1),
        Now=None if job.state.finished else localised(job.reason_parts),
    )
    yield from pair_lines("Values", values)
    yield from pair_lines("Result", attempt.result if attempt else None)
    yield from ("", "Story")
    for line in job.story:
        yield f"  {local_time(line.at)}  {plain(line.text)}"
    for task in job.failures:
        yield ""
        yield from failure_lines(task, job.tasks > 1)
    if (more := job.counts[State.FAILED] - len(job.failures)) > 0:
        yield ""
        yield f"And {plural(more, 'more failed task')}: `headway tasks {job.id} --state failed`."


def _snapshot(job: JobDetails) -> str | None:
    if (snapshot := job.snapshot) is None:
        return None
    files = plural(snapshot.files, "file")
    return f"{snapshot.id[:12]}: {files} of {snapshot.folder}, {format_size(snapshot.size)}"


def _workers(job: JobDetails) -> str:
    terms = {
        "each to itself": job.exclusive,
        f"not {', '.join(job.not_on)}": job.not_on,
        "only the first runs the command": job.first_node_only and job.nodes > 1,
    }
    return "; ".join(words for words, applies in terms.items() if applies)


def _order(job: JobDetails) -> Iterator[str]:
    for condition, how in _CONDITIONS.items():
        tasks = (f"{x.job}.{x.index}" for x in job.after_tasks if x.condition is condition)
        if named := [*map(str, getattr(job, condition)), *tasks]:
            yield f"{how} {', '.join(named)}"
    if job.after_each:
        yield f"after each {', '.join(map(str, job.after_each))}"
    if job.singleton:
        yield "after earlier jobs of its name"


def _options(job: JobDetails) -> str:
    """The job's options that are not at their defaults, as they would be typed."""
    values = {
        "priority": job.priority,
        "retries": job.retries,
        "max-memory": job.max_memory and format_size(job.max_memory),
        "max-parallel": job.max_parallel,
        "max-failures": job.max_failures,
        "nodes": job.nodes if job.nodes > 1 else None,
        "on": " --on ".join(job.on),
        "prefer": " --prefer ".join(job.prefer),
        "in": job.booking,
        "preempt": None if job.preempt is Preempt.AUTO else job.preempt,
    }
    flags = {"no-rerun": job.no_rerun, "sandbox": job.sandbox and not job.outputs, "now": job.now}
    flags["notify"] = job.notify
    flags["no-quick-start"] = job.no_quick_start
    words = [f"--{name} {value}" for name, value in values.items() if value]
    words += [f"--{name}" for name, is_set in flags.items() if is_set]
    return " ".join(words)


def failure_lines(task: TaskDetails, of_many: bool) -> Iterator[str]:
    name = task_name(task.job, task.index, task.values) if of_many or task.values else "It"
    attempt = f" in attempt {task.attempts}" if task.attempts > 1 else ""
    yield f"{name} failed on {task.worker} after {elapsed(task)}{attempt}. {ending(task)}"
    yield from _quoted(task.stderr_tail)
    yield from partial_lines(task)


def partial_lines(task: TaskDetails) -> Iterator[str]:
    if task.partial_outputs:
        yield f"What it had written of its outputs is in {plain(task.partial_outputs)}"


def task_lines(task: TaskDetails, reason: Reason) -> Iterator[str]:
    yield f"Task {task.job}.{task.index}: {coloured(task.state)}"
    yield from fields(
        Command=shlex.join(task.argv),
        Saves=task.checkpoint_dir,
        Now=None if task.state.finished else localised(reason.reason_parts),
    )
    yield from pair_lines("Values", task.values)
    for attempt in task.history:
        gpus = gpu_needs(len(attempt.gpus) * (attempt.gpu_share or 1), None, ())
        needs = replace(gpus, cpus=attempt.cpus, memory=attempt.memory or 0)
        yield from ("", f"Attempt {attempt.attempt} on {attempt.worker}")
        yield from fields(
            Placed=attempt.placed,
            Started=local_time(attempt.started),
            Elapsed=elapsed(attempt),
            Needs=_needs(needs, attempt.resources, attempt.time),
            **gpu_fields(attempt),
            **use_fields(attempt.use),
            Scripts=scripts_field(attempt.scripts),
            Outcome=ending(attempt),
            Partial=attempt.partial_outputs,
        )
        yield from pair_lines("Result", attempt.result)
    if task.stderr_tail:
        yield from ("", "End of standard error")
        yield from _quoted(task.stderr_tail)


def _needs(needs: Needs, resources: dict[str, int], time: float | None) -> str:
    limit = f", for up to {format_duration(time)}" if time else ""
    return describe_amounts(needs.amounts() | resources, needs.each_gpu) + limit


def _range(need: str, least: float, most: float | None) -> str:
    upper = "no limit" if most is None else _amount(need, most)
    return f"--{need.replace('_', '-')} {_amount(need, least)} to {upper}"


def _amount(need: str, amount: float) -> str:
    if need == "time":
        return format_duration(amount)
    return format_size(int(amount)) if need in ("memory", "gpu_memory") else f"{amount:g}"


def fields(**values: str | None) -> Iterator[str]:
    return (f"  {name:<8} {plain(value)}" for name, value in values.items() if value)


def _quoted(text: str) -> Iterator[str]:
    return (f"  | {plain(line.expandtabs())}" for line in text.split("\n") if text)


def _shorten(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."
