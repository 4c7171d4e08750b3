"""Waiting until a step's resources are free within its job, and holding them while it runs."""

import json
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from math import inf
from typing import Any, NamedTuple

from headway import Step
from headway_slurm.errors import SlurmError
from headway_slurm.srun import layout, programs
from headway_slurm.srun.allocation import Allocation, is_enclosing
from headway_slurm.srun.layout import Share
from headway_slurm.srun.programs.ledger import Ledger
from headway_slurm.srun.shape import BAD_GRES, NoStepError, Shape
from headway_slurm.srun.watcher import Watcher

_POLL_SECONDS = 0.02
_REMOTE_POLL_SECONDS = 0.2


class Claim(NamedTuple):
    step_id: int
    shares: list[Share]


class RemoteLedger:
    """The ledger, for an srun that is not on its job's first node. A step there holds its locks."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._answers: Iterator[bytes] = programs.lines(step)

    def look(self) -> Any:
        return self._call("look")

    def take(self, step_id: int, claim: object) -> Any:
        return self._call("take", step_id, claim)

    def queue(self, line: int) -> None:
        self._call("queue", line)

    def _call(self, *request: object) -> Any:
        self._step.write(json.dumps(request).encode() + b"\n")
        for answer in self._answers:
            return json.loads(answer)
        raise SlurmError("The job has ended.")


class Claims:
    def __init__(self, allocation: Allocation, watcher: Watcher, cleanup: ExitStack) -> None:
        self._allocation = allocation
        self._ledger: Ledger | RemoteLedger
        self._parent = None
        is_within = is_enclosing(str(allocation.task.number))
        if is_within and os.environ.get("SLURM_STEP_ID", "").isdecimal():
            self._parent = int(os.environ["SLURM_STEP_ID"])
        if is_within and os.environ.get("HEADWAY_NODE_RANK", "0") == "0":
            self._ledger, self._pause = Ledger(), _POLL_SECONDS
        else:
            step = cleanup.enter_context(programs.start(allocation.task, 0, "ledger"))
            watcher.add(step)
            self._ledger, self._pause = RemoteLedger(step), _REMOTE_POLL_SECONDS

    def claim(
        self, shape: Shape, *, overlap: bool, seconds: float, on_busy: Callable[[], None]
    ) -> Claim:
        """Wait at most so long. A step that overlaps waits for nothing, and holds nothing."""
        give_up_at = time.monotonic() + seconds
        is_waiting = False
        while True:
            step_id, claims = self._ledger.look()
            if shares := self._place(shape, [] if overlap else self._taken(claims)):
                held = [] if overlap else [self._held(shape, share) for share in shares]
                if self._ledger.take(step_id, [self._parent, held]):
                    return Claim(step_id, shares)
            elif time.monotonic() >= give_up_at:
                raise NoStepError(self._allocation.task.number, "Requested nodes are busy")
            elif is_waiting or give_up_at < inf:
                time.sleep(self._pause)
            else:
                # Of a loop's many equal steps, only the first in line keeps looking.
                is_waiting = True
                on_busy()
                self._ledger.queue(zlib.crc32(repr((shape, self._parent)).encode()))

    def check(self, shape: Shape) -> None:
        """Refuse a step that would not fit if it had the job to itself."""
        if self.fits(shape):
            return
        job = self._allocation
        if self.fits(shape._replace(megabytes=0, megabytes_per_cpu=0)):
            cause = f"The job has {job.megabytes}M on each node."
            raise NoStepError(job.task.number, "Memory specification can not be satisfied", cause)
        if self.fits(shape._replace(gpus=0, gpus_per_node=0, gpus_per_task=0, megabytes=0)):
            cause = f"The step needs more GPUs than the job has, which is {job.gpus} on each node."
            raise NoStepError(job.task.number, BAD_GRES, cause)
        raise NoStepError(job.task.number, "More processors requested than permitted")

    def fits(self, shape: Shape) -> bool:
        return self._place(shape, []) is not None

    def _place(self, shape: Shape, taken: list[Share]) -> list[Share] | None:
        job = self._allocation
        return layout.place(shape, layout.rooms(job, taken), job.gpus if job.asked_for_gpus else 0)

    def _held(self, shape: Shape, share: Share) -> Share:
        """GPUs that neither the job nor the step has asked for are seen, and not held."""
        is_unasked = shape.has_all_gpus and not self._allocation.asked_for_gpus
        return share._replace(gpus=()) if is_unasked else share

    def _taken(self, claims: dict[str, Any]) -> list[Share]:
        """A step that runs within another may use what that holds."""
        others = dict(claims)
        parent = self._parent
        while str(parent) in others:
            parent, _ = others.pop(str(parent))
        return [Share(*share) for _, shares in others.values() for share in shares]
