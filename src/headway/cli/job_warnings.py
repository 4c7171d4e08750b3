"""Saying that a job's scripts changed under it, or that results were ignored."""

from collections.abc import Iterator

from headway.cli.output import plain, say
from headway.cli.results import short_digest, task_name
from headway.model.task_table import ChangedScript, JobWarnings
from headway.model.units import plural

_SCRIPTS_SHOWN = 5
_VERSIONS_SHOWN = 5
_INDEXES_WIDTH = 50


def say_warnings(job: int, warnings: JobWarnings) -> None:
    for line in warning_lines(job, warnings):
        say(line)


def warning_lines(job: int, warnings: JobWarnings) -> Iterator[str]:
    for script in warnings.changed_scripts[:_SCRIPTS_SHOWN]:
        yield from _changed_lines(job, script)
    if (more := len(warnings.changed_scripts) - _SCRIPTS_SHOWN) > 0:
        yield f"The same goes for {plural(more, 'more script')}."
    if warnings.changed_scripts:
        yield "To have every task run the code that was submitted, use --snapshot."
    for note in warnings.snapshot_notes:
        yield f"Warning: {plain(note)}"
    if bad := warnings.bad_results:
        others = f" and {plural(bad.tasks - 1, 'other')}" if bad.tasks > 1 else ""
        yield f"Warning: {task_name(job, bad.index, bad.values)}{others} left no usable result."
        yield f"  {plain(bad.problem)}"


def _changed_lines(job: int, script: ChangedScript) -> Iterator[str]:
    name = plain(script.name)
    yield f"Warning: The tasks of job {job} ran {script.versions:,} versions of {name}:"
    for version in script.first[:_VERSIONS_SHOWN]:
        indexes = version.indexes
        if len(indexes) > _INDEXES_WIDTH:
            indexes = indexes[:_INDEXES_WIDTH].rpartition(",")[0] + ",..."
        yield f"  {plain(short_digest(version.digest))}  {plural(version.tasks, 'task')}: {indexes}"
    if script.versions > _VERSIONS_SHOWN:
        yield f"  And {script.versions - _VERSIONS_SHOWN:,} more."
