"""WfFormat 1.5, the JSON in which WfCommons records a run of a workflow.

Tasks of one program that have the same parents and the same children become one sweep, as a user
would submit them.
"""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from math import ceil
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from headway.model.limits import MAX_NUMBER, MAX_TRACE_NUMBER
from headway.model.resources import Offer
from headway.sim.traces import File, Malformed, Record, Step, Trace

_Number = Annotated[float, Meta(ge=0, le=MAX_TRACE_NUMBER)]


class _Part(Struct, rename="camel", frozen=True):
    pass


class _Task(_Part, frozen=True):
    id: str
    name: str = ""
    parents: list[str] = []
    children: list[str] = []
    input_files: list[str] = []
    output_files: list[str] = []


class _File(_Part, frozen=True):
    id: str
    size_in_bytes: Annotated[float, Meta(ge=0, le=MAX_NUMBER)]


class _Specification(_Part, frozen=True):
    tasks: list[_Task]
    files: list[_File] = []


class _Command(_Part, frozen=True):
    program: str = ""


class _Run(_Part, frozen=True):
    id: str
    runtime_in_seconds: _Number
    core_count: _Number = 1
    command: _Command = _Command()


class _Cpu(_Part, frozen=True):
    core_count: _Number = 0


class _Machine(_Part, frozen=True):
    cpu: _Cpu = _Cpu()


class _Execution(_Part, frozen=True):
    tasks: list[_Run]
    machines: list[_Machine] = []


class _Workflow(_Part, frozen=True):
    specification: _Specification
    execution: _Execution


class _Instance(_Part, frozen=True):
    workflow: _Workflow
    name: str = "workflow"


class _Versioned(_Part, frozen=True):
    schema_version: str | float = ""


def _decode(text: str) -> _Instance:
    try:
        version = str(msgspec.json.decode(text, type=_Versioned).schema_version)
        if re.fullmatch(r"0\..{1,5}|1\.[0-4]", version):
            remedy = "Convert it with WfFormat's wfcommons-migrate-instance.py."
            raise Malformed(0, f"it is in WfFormat {version}, and Headway reads 1.5. {remedy}")
        return msgspec.json.decode(text, type=_Instance, strict=False)
    except msgspec.ValidationError as error:
        raise Malformed(0, f"it is not a run in WfFormat 1.5: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise Malformed(0, f"it is not valid JSON: {error}.") from None


def read_wfformat(text: str) -> Trace:
    instance = _decode(text)
    specification = instance.workflow.specification
    execution = instance.workflow.execution
    tasks = {task.id: task for task in specification.tasks}
    runs = {run.id: run for run in execution.tasks}
    files = {each.id: File(each.id, ceil(each.size_in_bytes)) for each in specification.files}
    _check(specification.tasks, runs, files)

    parents, children = _edges(tasks)
    sweeps: defaultdict[object, list[_Task]] = defaultdict(list)
    for id, task in tasks.items():
        kind = (runs[id].command.program or task.name, ceil(runs[id].core_count))
        sweeps[kind, frozenset(parents[id]), frozenset(children[id])].append(task)
    sweep_of = {task.id: number for number, sweep in enumerate(sweeps.values()) for task in sweep}

    core_counts = [machine.cpu.core_count for machine in execution.machines]
    trace = Trace(site=[Offer(cpus=ceil(cores), memory=0) for cores in core_counts if cores])
    for task in (task for sweep in sweeps.values() for task in sweep):
        run = runs[task.id]
        step = Step(
            program=run.command.program or task.name,
            sweep=sweep_of[task.id],
            after=tuple(sorted({sweep_of[parent] for parent in parents[task.id]})),
            outputs=tuple(files[id] for id in dict.fromkeys(task.output_files)),
        )
        record = Record(
            id=task.id,
            user=instance.name,
            submit=0.0,
            run=run.runtime_in_seconds,
            limit=None,
            cpus=max(ceil(run.core_count), 1),
            inputs=tuple(files[id] for id in dict.fromkeys(task.input_files)),
            step=step,
        )
        trace.records.append(record)
    return trace


def _check(tasks: list[_Task], runs: dict[str, _Run], files: dict[str, File]) -> None:
    ids: set[str] = set()
    for task in tasks:
        if task.id in ids:
            raise Malformed(0, f"there are two tasks {task.id!r}.")
        ids.add(task.id)
    for task in tasks:
        if task.id not in runs:
            raise Malformed(0, f"the task {task.id!r} has no run time under `execution`.")
        for id in {*task.parents, *task.children} - ids:
            raise Malformed(0, f"the task {task.id!r} names a task {id!r}, which is not there.")
        for id in {*task.input_files, *task.output_files} - files.keys():
            raise Malformed(0, f"the task {task.id!r} names a file {id!r}, which has no size.")


def _edges(tasks: dict[str, _Task]) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """Each task's parents, and each task's children. Either end may state an edge."""
    parents = {id: set(task.parents) for id, task in tasks.items()}
    children = {id: set(task.children) for id, task in tasks.items()}
    for id, task in tasks.items():
        for child in task.children:
            parents[child].add(id)
        for parent in task.parents:
            children[parent].add(id)
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        raise Malformed(0, f"the task {error.args[1][0]!r} waits for itself.") from None
    return parents, children
