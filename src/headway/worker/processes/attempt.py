"""One running attempt: which processes it has, what they use, and what their exits come to."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from math import inf

from headway.model.jobs import Failure, Outcome, Recipient, Stream
from headway.model.measurements import sum_if_known
from headway.model.messages import AttemptKey
from headway.worker.devices.readings import GpuReading
from headway.worker.output.capture import Capture
from headway.worker.processes import (
    background,
    checkpointing,
    cpu,
    gpu_use,
    memory,
    oom_kills,
    result_files,
    trees,
)
from headway.worker.processes.background import BackgroundWork
from headway.worker.processes.environment import checkpoint_folder
from headway.worker.processes.launch import Launch, is_holder
from headway.worker.processes.meter import Meter
from headway.worker.state.events import (
    Backgrounded,
    Event,
    GpuMemoryMeasured,
    Lingering,
    SendSignal,
    SignalKind,
    Spawn,
)

AWAIT_LAUNCH_SECONDS = 0.005
"""The result of a start is looked for after this long, if nothing has woken the loop before."""


class Attempt:
    def __init__(self, spawn: Spawn, started: float) -> None:
        self.key = spawn.key
        self.started = started
        self.checkpoint_folder = checkpoint_folder(spawn)
        self.ends_leftovers = bool(spawn.grant.command and spawn.grant.command.end_leftovers)
        self.launch = Launch(spawn)
        self.early_signals: list[SignalKind | SendSignal] = []
        """What it was sent while it was being started."""
        self.await_at = time.monotonic() + AWAIT_LAUNCH_SECONDS
        self.give_up_at = inf
        self.captures: dict[Stream, Capture] = {}
        self.pid = 0
        self.roots: set[int] = set()
        self.seen: set[int] = set()
        """The attempt's processes when last listed, by which an orphan is recognised."""
        self.code: int | None = None
        """The command's exit code once it has one, or the number of its signal, negated."""
        self.gpus = tuple(dict.fromkeys(spawn.gpus))
        self.meter = Meter(time.monotonic())
        self.oom_kills_before = oom_kills.count() if spawn.terms.needs.memory else None
        """The kernel's count when it started. It is read only for a task that has `--memory`."""
        self.killed = False
        self.paused = False
        self.step_pids: set[int] = set()
        """The commands of its steps. Each leads a session, and is a root."""
        self.background: BackgroundWork | None = None
        self.checkpoint: checkpointing.CheckpointRequest | None = None
        self.lingering = False
        """Whether the command has exited, and nothing that it left is waited for."""
        self.notes: list[str] = []
        self.internal_error: str | None = None

    def tree(self, children: trees.ChildLister | None = None) -> list[int]:
        """All its processes, parents first."""
        tree = trees.with_descendants(self.roots, children or trees.child_lister())
        self.seen = set(tree)
        return tree

    def in_sessions(self, leaders: Collection[int]) -> list[int]:
        """Its roots in these sessions, and all below them."""
        roots = [pid for pid in self.roots if os.getsid(pid) in leaders]
        return trees.with_descendants(roots, trees.child_lister())

    def recipients(self, to: Recipient) -> list[int]:
        """A holder stands for no command, so only its steps are ever signalled."""
        has_command = not is_holder(self.launch.spawn)
        if to is Recipient.COMMAND:
            return [self.pid] if has_command and self.code is None else []
        if to is Recipient.ALL:
            tree = self.tree()
            return [pid for pid in tree if has_command or pid != self.pid]
        return self.in_sessions(self.step_pids)

    def sample(self, memory_limit: int, children: trees.ChildLister) -> int:
        """Add what its processes use to its meter, and return their memory."""
        tree = self.tree(children)
        meter = self.meter
        now = time.monotonic()
        if meter.wants_cpu_time(now) and (seconds := cpu.seconds_of(tree)) is not None:
            meter.add_cpu_time(seconds, now)
        threshold = min(meter.peak_memory, memory_limit or meter.peak_memory)
        held = memory.held_by(tree, exact_above=threshold)
        if held:  # Else they have exited, and wait to be reaped.
            meter.add_memory(held, now)
        return held

    def sample_gpus(
        self,
        readings: Mapping[str, GpuReading],
        is_alone_on: Callable[[AttemptKey, str], bool],
        children: trees.ChildLister,
    ) -> list[GpuMemoryMeasured]:
        pids = set(self.tree(children))
        uses = {
            gpu: gpu_use.attribute(
                readings.get(gpu, GpuReading()), pids, is_alone_on(self.key, gpu)
            )
            for gpu in self.gpus
        }
        self.meter.add_gpus(
            busy=sum_if_known(use.busy for use in uses.values()),
            memory=sum_if_known(use.memory for use in uses.values()),
            now=time.monotonic(),
        )
        return [GpuMemoryMeasured(self.key, gpu, use.proven_memory) for gpu, use in uses.items()]

    def classify_leftovers(self) -> list[Event]:
        if self.checkpoint:
            if not self.checkpoint.is_done(self.roots):
                return []
        elif self.code == 0 and not self.ends_leftovers:
            is_first_check = self.background is None
            if self.background is None:
                self.background = BackgroundWork(self.pid, background.RECENT_SECONDS)
            if self.background.is_running(self.roots):
                return [Backgrounded(self.key)] if is_first_check else []
        self.lingering = True
        return [Lingering(self.key)]

    def outcome(self, ended: float) -> Outcome:
        captures = self.captures
        code = self.code
        request = self.checkpoint
        if request and request.exit_code is not None:
            code = request.exit_code
        assert code is not None
        failure = None
        if code > 0:
            failure = Failure.EXIT
        elif code < 0:
            failure = Failure.SIGNAL
        outcome = Outcome(
            started=self.started,
            ended=ended,
            exit_code=code if code >= 0 else None,
            signal=-code if code < 0 else None,
            failure=failure,
            message=" ".join(self.notes) or None,
            peak_memory=self.meter.peak_memory or None,
            use=self.meter.at_end(time.monotonic()),
            stdout=captures[Stream.STDOUT].held if Stream.STDOUT in captures else b"",
            stderr=captures[Stream.STDERR].held if Stream.STDERR in captures else b"",
            result=result_files.take(path) if (path := self.launch.result_file) else None,
            scripts=self.launch.scripts,
        )
        if self.oom_kills_before is not None and not self.killed:
            outcome = oom_kills.apply_verdict(outcome, self.oom_kills_before)
        if request:
            outcome = request.apply_verdict(outcome)
        elif self.background and (failed := self.background.failures):
            outcome = outcome.noting(
                f"In the background, {background.format_names(failed)} failed."
            )
        for capture in captures.values():
            if capture.problem:
                return outcome.spoiled(capture.problem)
        return outcome
