"""The job of an srun that is in none.

Its command only holds the resources, until srun gives it the step's exit code on its console.
"""

import os
import threading
from contextlib import suppress
from typing import Any, Self

from msgspec.structs import replace

from headway import (
    Client,
    Failure,
    HeadwayError,
    Job,
    State,
    Step,
    WaitTimeoutError,
)
from headway_slurm import hostlist, request
from headway_slurm.errors import SlurmError, say
from headway_slurm.srun import allocation, shape
from headway_slurm.srun.allocation import Allocation
from headway_slurm.srun.watcher import Watcher
from headway_slurm.values import Values

# It outlasts a signal to the whole job, so that the tasks have their time to save.
_HOLDER = b"""\
#!/bin/sh
trap '' HUP INT QUIT TERM USR1 USR2
read -r code || exit 1
exit "$code"
"""

_MAX_COMMAND_LENGTH = 4096
_PROMPT_SECONDS = 1.0
"""A job that starts within this time is not said to have been queued."""
_END_SECONDS = 30.0


class OwnJob:
    """As a context manager, it cancels the job unless that has been given its exit code."""

    def __init__(self, client: Client, command: list[str], values: Values) -> None:
        self._client = client
        self._command = command
        self._values = values
        with request.rejections():
            self._request = request.build(client, values, name=os.path.basename(command[0]))
        self._job: Job | None = None
        self._console: Step | None = None
        self._is_over = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._job and not self._is_over:
            with suppress(HeadwayError):
                self._job.cancel()
        if self._console:
            self._console.close()

    def test(self) -> None:
        """Say when it would start. No job is made, so none has a number."""
        from headway_slurm.times import format_time

        with request.rejections():
            estimate = self._client.dry_run(self._command, **self._options())
        start = format_time(estimate.expected_start) if estimate.expected_start else "Unknown"
        layout, workers = self._request.layout, hostlist.compress(self._request.workers)
        say(
            f"srun: Job 0 to start at {start} using {layout.cpus * layout.nodes} processors "
            f"on nodes {workers or '(null)'} in partition {self._request.record.partition}"
        )

    def submit(self) -> Job:
        with request.rejections():
            self._job = self._client.submit(self._command, **self._options())
        return self._job

    def wait(self, job: Job, watcher: Watcher, seconds: float | None) -> Allocation:
        """Wait until it runs. With `seconds`, it is given up if it is still queued by then."""
        refusals: list[HeadwayError] = []

        def attach() -> None:
            try:
                self._console = job.console()
                watcher.add(self._console)
            except HeadwayError as error:
                refusals.append(error)

        attaching = threading.Thread(target=attach, daemon=True)
        attaching.start()
        attaching.join(_PROMPT_SECONDS if seconds is None else seconds)
        was_queued = attaching.is_alive() and job.state is State.WAITING
        if was_queued and seconds is not None:
            raise SlurmError("Unable to allocate resources: Requested nodes are busy")
        if was_queued:
            self._inform(f"job {job.id} queued and waiting for resources")
        attaching.join()
        if refusals:
            self._is_over = job.done()
            cause = _cause(job) if self._is_over else refusals[0]
            raise SlurmError(f"Job allocation {job.id} has been revoked: {cause}")
        if was_queued:
            self._inform(f"job {job.id} has been allocated resources")
        options = self._request.options
        found = allocation.find(self._client, str(job.id), options["prologue"])
        # The shell that has run the prologue may have dropped bash's exported functions.
        env = options["env"] if options["clean_env"] else os.environ
        functions = {name: value for name, value in env.items() if name.startswith("BASH_FUNC_")}
        return found._replace(variables={**functions, **found.variables})

    def shape(self) -> shape.Shape:
        """That of a step which is the whole job."""
        layout, record = self._request.layout, self._request.record
        nodes = tuple(range(layout.nodes))
        return shape.Shape(
            tasks=sum(layout.tasks),
            node_counts=range(layout.nodes, layout.nodes + 1),
            required=nodes,
            allowed=nodes,
            most_per_node=max(layout.tasks),
            cpus_per_task=record.cpus_per_task or 1,
            gpus_per_task=record.gpus_per_task,
            has_all_gpus=not record.gpus_per_task,
            overcommit=record.overcommit,
            cyclic=shape.is_cyclic(self._values),
        )

    def finish(self, job: Job, code: int) -> int:
        """End the job with the step's exit code. Returns srun's, which is 0 only for a success."""
        assert self._console
        with suppress(BrokenPipeError):
            self._console.write(b"%d\n" % code)
        try:
            state = job.wait(_END_SECONDS).state
        except WaitTimeoutError:
            return code
        self._is_over = True
        if state is State.SUCCEEDED or job.tasks()[0].failure is Failure.EXIT:
            return code
        say(f"srun: Force Terminated job {job.id}: {_cause(job)}")
        return code or 1

    def _options(self) -> dict[str, Any]:
        """The prologue is left to `wait`, which needs to see what it sets."""
        command = request.readable(" ".join(self._command))[:_MAX_COMMAND_LENGTH]
        options = {x: value for x, value in self._request.options.items() if x != "prologue"}
        annotations = replace(self._request.record, command=command).annotations()
        return options | {"script": _HOLDER, "console": True, "annotations": annotations}

    def _inform(self, text: str) -> None:
        if "quiet" not in self._values:
            say(f"srun: {text}")


def _cause(job: Job) -> str:
    """Why a job has ended."""
    return job.tasks()[0].message or job.why().reason
