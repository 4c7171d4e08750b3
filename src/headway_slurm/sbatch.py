"""sbatch: submit a batch script."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from headway import Client, Job, State
from headway_slurm import VERSION, hostlist, prologue, script
from headway_slurm.errors import RejectedError, SlurmError, say
from headway_slurm.getopt import parse, unsupported
from headway_slurm.options import HETEROGENEOUS, SBATCH, SBATCH_VARIABLES, describe
from headway_slurm.request import Request, build, readable, rejections
from headway_slurm.streams import Streams
from headway_slurm.values import Values, as_arguments, merge

_MAX_COMMAND_LENGTH = 4096


def main(arguments: list[str]) -> int:
    given = parse(arguments, SBATCH)
    stated = given.last()
    if "version" in stated:
        print(VERSION)
        return 0
    if "help" in stated or "usage" in stated:
        print(describe("sbatch [OPTION...] [SCRIPT [ARGUMENT...]]", SBATCH))
        return 0
    inherited = parse(as_arguments(os.environ, SBATCH_VARIABLES, SBATCH), SBATCH)
    name, text = _script(stated, given.operands)
    ignore_pbs = "ignore-pbs" in stated | inherited.last()
    values = merge(script.directives(text, ignore_pbs=ignore_pbs), inherited.options, given.options)
    command = [script.find(given.operands[0]), *given.operands[1:]] if given.operands else []
    client = Client()
    try:
        with rejections():
            request = build(client, values, name=name)
            options = _options(request, values, name, text, command)
            if "test-only" in values:
                return _test(client, command or [name], options, request)
            job = client.submit(command or [name], **options)
    except RejectedError as error:
        if "test-only" in values:
            say(f"sbatch: error: {error.cause}")
            raise SlurmError(f"allocation failure: {error.summary}", bare=True) from None
        raise SlurmError(f"{error.cause}\nBatch job submission failed: {error.summary}") from None
    if "parsable" in values:
        print(job.id, flush=True)
    elif "quiet" not in values:
        print(f"Submitted batch job {job.id}", flush=True)
    return _wait(job) if "wait" in values else 0


def _script(stated: Values, operands: Sequence[str]) -> tuple[str, bytes]:
    """The job's default name, and its script."""
    if ":" in operands[:1]:
        raise unsupported("`:` between options", HETEROGENEOUS)
    if "wrap" in stated:
        if operands:
            raise SlurmError("Script arguments not permitted with --wrap option")
        return "wrap", script.wrap(stated["wrap"])
    if operands:
        return os.path.basename(operands[0]), script.read(operands[0])
    return "sbatch", script.read(None)


def _options(
    request: Request, values: Values, name: str, text: bytes, command: list[str]
) -> dict[str, Any]:
    options = request.options
    elements = request.array.size if request.array else 0
    streams = Streams.of(values, values.get("job-name") or name, elements)
    record = replace(
        request.record,
        batch=True,
        command=readable(" ".join(command))[:_MAX_COMMAND_LENGTH],
        stdin=readable(streams.stdin),
        stdout=readable(streams.stdout),
        stderr=readable(streams.stderr),
    )
    return {
        **options,
        **streams.keywords(),
        "script": text,
        "explain_end": True,
        "no_quick_start": options["no_quick_start"] or script.starts_pool_worker(text),
        "prologue": options["prologue"] + streams.prologue() + prologue.for_profiles(text),
        "annotations": record.annotations(),
    }


def _test(client: Client, command: list[str], options: dict[str, Any], request: Request) -> int:
    """No job is made, so none has a number. The nodes are those that are large enough."""
    from headway_slurm.times import format_time

    estimate = client.dry_run(command, **options)
    start = format_time(estimate.expected_start) if estimate.expected_start else "Unknown"
    say(
        f"sbatch: Job 0 to start at {start} "
        f"using {request.layout.cpus * request.layout.nodes} processors "
        f"on nodes {hostlist.compress(request.workers) or '(null)'} "
        f"in partition {request.record.partition}"
    )
    return 0


def _wait(job: Job) -> int:
    """The highest exit code of its elements, and at least 1 unless all of them succeeded."""
    if job.wait().state is State.SUCCEEDED:
        return 0
    return max((task.exit_code or 1 for task in job.iter_tasks(State.FAILED)), default=1)
