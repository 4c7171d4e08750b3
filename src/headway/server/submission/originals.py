"""The submission of a stored job, as it would have to be sent to make that job again.

A job is stored with its submission, so an option needs no code here to be given again. Only the
bulky fields, which the job has anyway, and the terms that can change come from the job itself.
"""

from typing import Any

from msgspec.structs import replace

from headway.model.commands import Command
from headway.model.jobs import Condition, JobSpec, scheduling_options
from headway.model.requests import SnapshotRequest, Submission, Text, to_text
from headway.model.row_pages import TextRows
from headway.model.views import moment
from headway.store.reader import Reader


def for_storing(submission: Submission) -> Submission:
    """Without what `original_of` takes from the job, and what holds for one request only."""
    return replace(
        submission,
        argv=submission.argv[:1],
        env={},
        rows=None,
        script=None,
        prologue=None,
        stdin_data=None,
        snapshot=None,
        key=None,
        cwd_proof=None,
        attached=False,
    )


def original_of(reader: Reader, id: int, spec: JobSpec, stored: Submission | None) -> Submission:
    """With the terms that the job has now, after any `update` or `retry`."""
    command = reader.command(id)
    submission = stored or _before_format_3(spec, command)
    needs = spec.groups[0].needs
    terms = scheduling_options(spec) | {
        "memory": needs.memory or None,
        "gpu_memory": max(group.needs.each_gpu.memory for group in spec.groups) or None,
    }
    return replace(
        submission,
        argv=[*map(to_text, command.argv)],
        env={name.decode(): to_text(value) for name, value in command.env.items()},
        rows=TextRows(reader.table(id)) or None,
        script=_text(command.script),
        prologue=_text(command.prologue or None),
        stdin_data=command.stdin_data,
        snapshot=SnapshotRequest(job=id) if command.snapshot else None,
        **{name: None if name in submission.per_task else x for name, x in terms.items()},
        **_dependencies(spec),
    )


def _dependencies(spec: JobSpec) -> dict[str, Any]:
    """By their numbers, since `last` is another job by now."""
    found: dict[str, list[int | str]] = {x.value: [*getattr(spec, x)] for x in Condition}
    for task in spec.after_tasks:
        found[task.condition].append(f"{task.job}.{task.index}")
    return {**found, "after_each": [*spec.after_each]}


def _before_format_3(spec: JobSpec, command: Command) -> Submission:
    """Earlier formats did not store the submission. These are all the options that they had."""
    needs = spec.groups[0].needs
    return Submission(
        argv=[],
        cwd=to_text(command.cwd),
        rooted=to_text(bytes(command.rooted)) if command.rooted else None,
        sandbox=bool(spec.portable),
        env_stated=[name.decode() for name in command.env_stated],
        literal=[*command.literal],
        shell=command.shell,
        scripts=command.scripts,
        umask=command.umask,
        name=spec.name,
        array=spec.indexes if command.columns == () else None,
        columns=[*command.columns] if command.columns else None,
        cpus=needs.cpus if command.cpus_stated else None,
        gpus=needs.gpus or None,
        resources=dict(needs.resources),
        nodes=spec.nodes if command.nodes_stated or spec.nodes > 1 else None,
        on=[*spec.on],
        prefer=[*spec.prefer],
        not_before=moment(spec.not_before),
        deadline=moment(spec.deadline),
        now=spec.immediate,
        booking=f"b{spec.booking}" if spec.booking else None,
        stdout=_text(command.stdout),
        stderr=_text(command.stderr),
        inputs=[to_text(bytes(each)) for each in command.inputs],
        outputs=[*map(to_text, command.outputs)],
    )


def _text(raw: bytes | None) -> Text | None:
    return None if raw is None else to_text(raw)
