"""The processes of every running attempt: starting, signalling, measuring and reaping them.

An attempt has exited only when all of its processes have, and so when it has no `roots` left. An
unforeseen error in handling an attempt kills that attempt, which then ends as a failure.
"""

import os
import select
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from headway.files import redirects
from headway.model.jobs import Failure, Outcome
from headway.model.measurements import Measurements
from headway.model.messages import AttemptKey
from headway.worker.config import WorkerConfig
from headway.worker.devices.readings import GpuReading
from headway.worker.failures import log_internal_error
from headway.worker.output.capture import Capture
from headway.worker.output.logs import Logs
from headway.worker.output.pipes import Pipes
from headway.worker.processes import background, checkpointing, private_files, trees
from headway.worker.processes.attempt import Attempt
from headway.worker.processes.job_threads import JobThreads
from headway.worker.processes.launch import Launch, Setting
from headway.worker.processes.result_files import ResultFolder
from headway.worker.processes.roots import Roots
from headway.worker.processes.starter import Starter
from headway.worker.state.events import (
    Event,
    Exited,
    Explain,
    Measured,
    SendSignal,
    SignalKind,
    Spawn,
    Spawned,
)

HUNG_LAUNCH_SECONDS = 1.0
"""An attempt that is told to end while it is being started is given up after this long."""

_NUMBERS = {
    # A stopped process acts on SIGTERM only once it is continued.
    SignalKind.TERMINATE: (signal.SIGTERM, signal.SIGCONT),
    SignalKind.KILL: (signal.SIGKILL,),
    SignalKind.STOP: (signal.SIGSTOP,),
    SignalKind.CONTINUE: (signal.SIGCONT,),
}
_STOP_ROUNDS = 10


class Observer(Protocol):
    """What is told about processes that have streams to a caller."""

    def on_launched(self, launch: Launch) -> None: ...

    def on_reaped(self, pid: int, status: int) -> None: ...

    def on_terminating(self, key: AttemptKey) -> None: ...

    def on_exited(self, key: AttemptKey) -> None:
        """None of the attempt's processes is left. Its logs are still open."""


class _Exit(NamedTuple):
    reaped_at: float
    status: int
    cpu_seconds: float


class ProcessManager:
    observer: Observer
    """Set it before anything is spawned."""

    def __init__(
        self,
        config: WorkerConfig,
        mark: str,
        logs: Logs,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._worker = config.profile.name
        self._logs = logs
        self._wall_time = wall_time
        self._pipes = Pipes(poller)
        self._threads = JobThreads()
        self._results = ResultFolder(private_files.PrivateFiles(config, mark))
        self._last_ended: AttemptKey | None = None
        """Set if an attempt has ended since the folder of results was last emptied."""
        self._starter = Starter(config, mark, logs, self._threads, self._results, poller)
        self._attempts: dict[AttemptKey, Attempt] = {}
        self._launching: dict[AttemptKey, Attempt] = {}
        self._early_exits: dict[int, _Exit] = {}
        """Children that were reaped before they were known."""
        self._roots = Roots(self._attempts, mark)
        self._checkpoints: dict[AttemptKey, checkpointing.CheckpointRequest] = {}

    @property
    def keys(self) -> list[AttemptKey]:
        return [key for key in self._attempts if key not in self._launching]

    @property
    def is_launching(self) -> bool:
        """Whether an attempt is being started, and so is not yet among `keys`."""
        return bool(self._launching)

    def spawn(self, spawn: Spawn) -> Spawned:
        """Begin to start an attempt.

        It counts as started at once, so that the server never takes it for one that has not.
        """
        attempt = Attempt(spawn, self._wall_time())
        self._attempts[spawn.key] = self._launching[spawn.key] = attempt
        self._starter.start(attempt.launch)
        return Spawned(spawn.key, attempt.started)

    def read(self, descriptor: int, now: float) -> None:
        """Handle a descriptor that is ready, if it is one of this manager's."""
        if descriptor == self._starter.descriptor:
            self._starter.on_ready()
        else:
            self._pipes.read(descriptor, now)

    def run_due(self, now: float) -> list[Event]:
        """Take in the attempts that have been started, and do what is due for checkpoints."""
        for attempt in self._launching.values():
            if now >= attempt.await_at:
                attempt.await_at = inf
                attempt.launch.is_awaited = True
        events = [event for x in self._starter.take() for event in self._on_launched(x, now)]
        if not self._launching:
            self._early_exits.clear()
        if self._last_ended and not self._attempts:
            self._remove(self._results.contents(), self._last_ended.job)
            self._last_ended = None
        self._threads.end_idle(now)
        for key, request in list(self._checkpoints.items()):
            if request.holds_wrappers:
                try:
                    request.poll()
                except Exception as error:
                    self._fail(self._attempts[key], "checkpoint", error)
        for attempt in [x for x in self._launching.values() if now >= x.give_up_at]:
            attempt.launch.is_abandoned = True
            self._threads.detach(attempt.key.job)
            problem = f"It never started on {self._worker}, where a file system does not answer."
            events.append(self._fail_to_start(attempt, problem))
        return events

    def next_wake(self, now: float) -> float:
        """Do what is due for pipes, and return when to call `run_due`."""
        wake = self._pipes.run_due(now)
        for request in self._checkpoints.values():
            if request.holds_wrappers:
                wake = min(wake, now + checkpointing.POLL_SECONDS)
        for attempt in self._launching.values():
            wake = min(wake, attempt.await_at, attempt.give_up_at)
        return wake

    def _on_launched(self, launch: Launch, now: float) -> list[Event]:
        if launch.is_abandoned or launch.pid is None:
            for capture in launch.captures.values():
                capture.close()
            if launch.console:
                launch.console.close()
            self._remove_private_files(launch)
        if launch.is_abandoned:
            if launch.pid and self._take_early_exit(launch) is None:
                trees.send_signal(
                    trees.with_descendants([launch.pid], trees.child_lister()), signal.SIGKILL
                )
            return []
        attempt = self._launching[launch.spawn.key]
        if launch.pid is None:
            return [self._fail_to_start(attempt, launch.problem)]
        del self._launching[attempt.key]
        attempt.pid = launch.pid
        attempt.captures = launch.captures
        for capture in attempt.captures.values():
            self._logs.on_started(capture.log)
        self._pipes.add(attempt.key, attempt.captures.values(), now)
        self.observer.on_launched(launch)
        if (exit := self._take_early_exit(launch)) is None:
            self._roots.add(attempt, attempt.pid)
        else:
            attempt.code = os.waitstatus_to_exitcode(exit.status)
            attempt.meter.add_reaped(exit.cpu_seconds)
            self._roots.adopt_orphans()
        for early in attempt.early_signals:
            if isinstance(early, SendSignal):
                self.send_signal(early)
            else:
                self.signal(attempt.key, early)
        return [] if exit is None else self._on_root_exited(attempt)

    def _remove_private_files(self, launch: Launch) -> None:
        self._remove(launch.private_files, launch.spawn.key.job)

    def _remove(self, paths: list[bytes], job: int) -> None:
        if paths:
            with suppress(RuntimeError):  # With no thread, they go when the deputy does.
                self._threads.submit(job, partial(private_files.remove, paths))

    def _take_early_exit(self, launch: Launch) -> _Exit | None:
        """That of a command that was reaped before its start was known."""
        exit = self._early_exits.pop(launch.pid or 0, None)
        return exit if exit and exit.reaped_at >= launch.began else None

    def _fail_to_start(self, attempt: Attempt, problem: str | None) -> Exited:
        del self._attempts[attempt.key], self._launching[attempt.key]
        # What it inherits is a stray of some attempt that is over.
        self._roots.inherit_unclaimed(attempt)
        trees.send_signal(attempt.tree(), signal.SIGKILL)
        for pid in list(attempt.roots):
            self._roots.remove(pid)
        outcome = Outcome(
            attempt.started, self._wall_time(), failure=Failure.START, message=problem
        )
        return Exited(attempt.key, outcome)

    def signal(self, key: AttemptKey, kind: SignalKind) -> None:
        if (attempt := self._attempts.get(key)) is None:
            return
        if key in self._launching:
            attempt.early_signals.append(kind)
            if kind not in (SignalKind.STOP, SignalKind.CONTINUE):
                attempt.give_up_at = min(attempt.give_up_at, time.monotonic() + HUNG_LAUNCH_SECONDS)
            return
        self._roots.adopt_orphans()
        try:
            self._signal(attempt, kind)
        except Exception as error:
            self._fail(attempt, "signal", error)

    def kill(self, key: AttemptKey, sentence: str) -> None:
        """Kill an attempt, with the cause for its message."""
        self._attempts[key].notes.append(sentence)
        self.signal(key, SignalKind.KILL)

    def explain(self, order: Explain) -> None:
        if (attempt := self._attempts.get(order.key)) is None or order.key in self._launching:
            return
        at = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(self._wall_time()))
        task = f"{order.key.job}.{order.key.task}"
        line = f"headway: *** Ending task {task} on {self._worker} at {at}. {order.cause} ***\n"
        stderr = attempt.launch.stderr
        if isinstance(stderr, Capture):
            stderr.drain()
            stderr.add(line.encode())
        elif stderr:
            work = partial(redirects.add_to, stderr, line.encode())
            with suppress(RuntimeError):  # The attempt's outcome has the cause too.
                self._threads.submit(order.key.job, work)

    def is_paused(self, key: AttemptKey) -> bool:
        return key in self._attempts and self._attempts[key].paused

    def setting_of(self, key: AttemptKey) -> Setting | None:
        """That of an attempt in which a step can be started now."""
        attempt = self._attempts.get(key)
        if attempt is None or key in self._launching:
            return None
        if attempt.paused or attempt.killed or attempt.lingering:
            return None
        return attempt.launch.setting

    def pids_of(self, key: AttemptKey) -> list[int]:
        self._roots.adopt_orphans()
        return self._attempts[key].tree()

    def add_step(self, key: AttemptKey, pid: int) -> None:
        """Make a child part of an attempt, which may have been paused or killed meanwhile."""
        if attempt := self._attempts.get(key):
            self._roots.add(attempt, pid)
            attempt.step_pids.add(pid)
        if attempt is None or attempt.killed or attempt.paused:
            number = signal.SIGSTOP if attempt and not attempt.killed else signal.SIGKILL
            trees.send_signal(trees.with_descendants([pid], trees.child_lister()), number)

    def kill_step(self, key: AttemptKey, pid: int) -> None:
        """Kill a step's session and all below it. A daemon that has left stays the attempt's."""
        if attempt := self._attempts.get(key):
            self._roots.adopt_orphans()
            trees.send_signal(attempt.in_sessions([pid]), signal.SIGKILL)

    def send_signal(self, order: SendSignal) -> None:
        """Pass on a signal of the user's choice. It means nothing to the manager."""
        if (attempt := self._attempts.get(order.key)) is None:
            return
        if order.key in self._launching:
            attempt.early_signals.append(order)
            return
        self._roots.adopt_orphans()
        try:
            trees.send_signal(attempt.recipients(order.to), order.number)
        except Exception as error:
            self._fail(attempt, "signal", error)

    def _signal(self, attempt: Attempt, kind: SignalKind) -> None:
        attempt.paused = kind is SignalKind.STOP
        if kind is SignalKind.STOP:
            attempt.meter.pause(time.monotonic())
        else:
            attempt.meter.resume(time.monotonic())
        if kind is SignalKind.CHECKPOINT:
            kind = SignalKind.CONTINUE if self._ask_to_checkpoint(attempt) else SignalKind.TERMINATE
        elif kind is SignalKind.KILL and not attempt.killed:
            attempt.killed = True
            if attempt.checkpoint:
                attempt.checkpoint.on_kill(attempt.roots)
        elif kind is SignalKind.TERMINATE and attempt.lingering:
            left = attempt.tree()
            if attempt.checkpoint:
                attempt.checkpoint.on_leftovers_terminated(left)
            names = background.names_of(left)
            attempt.notes.append(
                f"What it left running was ended: {background.format_names(names)}."
            )
        self._signal_tree(attempt, kind)
        if kind is SignalKind.TERMINATE:
            self.observer.on_terminating(attempt.key)

    def _signal_tree(self, attempt: Attempt, kind: SignalKind) -> None:
        done: set[int] = set()
        # The wrappers of a checkpoint stay stopped until they are killed.
        if attempt.checkpoint and kind is SignalKind.CONTINUE:
            done.update(attempt.checkpoint.stopped)
        # A process may fork between being found and being stopped, so stopping looks again.
        rounds = _STOP_ROUNDS if kind is SignalKind.STOP else 1
        for _ in range(rounds):
            tree = [pid for pid in attempt.tree() if pid not in done]
            if not tree:
                break
            if kind is SignalKind.CONTINUE:  # Else a shell would find its foreground job stopped.
                tree.reverse()
            elif kind is SignalKind.STOP:
                trees.stop_shells(tree)
            for number in _NUMBERS[kind]:
                trees.send_signal(tree, number)
            done.update(tree)
            self._roots.adopt_orphans()

    def measure(self, limits: dict[AttemptKey, int]) -> list[Event]:
        """Measure the memory and CPU time of these attempts, each given with its limit or 0.

        The memory is exact wherever it could set a peak or pass the limit.
        """
        self._roots.adopt_orphans()
        children = trees.child_lister()
        events: list[Event] = []
        for key, limit in limits.items():
            attempt = self._attempts[key]
            try:
                held = attempt.sample(limit, children)
            except Exception as error:
                self._fail(attempt, "measure", error)
                continue
            events.append(Measured(key, held))
            # No signal says that a process has left its session, so that is polled for here.
            events += self._check_leftovers(attempt)
        return events

    def measure_gpus(
        self, readings: Mapping[str, GpuReading], is_alone_on: Callable[[AttemptKey, str], bool]
    ) -> list[Event]:
        """Give each attempt its part of these readings."""
        self._roots.adopt_orphans()
        children = trees.child_lister()
        events: list[Event] = []
        for key in self.keys:
            if self._attempts[key].gpus:
                events += self._attempts[key].sample_gpus(readings, is_alone_on, children)
        return events

    def use_so_far(self) -> list[tuple[AttemptKey, Measurements]]:
        now = time.monotonic()
        return [(key, self._attempts[key].meter.so_far(now)) for key in self.keys]

    def reap(self) -> list[Event]:
        """Reap the children that have exited, and return what that means for their attempts."""
        affected: dict[AttemptKey, Attempt] = {}
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
                if not pid:
                    break
                cpu_seconds = usage.ru_utime + usage.ru_stime
                self.observer.on_reaped(pid, status)
                for request in self._checkpoints.values():
                    request.on_exit(pid, status)
                if attempt := self._roots.remove(pid):
                    attempt.meter.add_reaped(cpu_seconds)
                    affected[attempt.key] = attempt
                    if pid == attempt.pid and attempt.code is None:
                        attempt.code = os.waitstatus_to_exitcode(status)
                    elif attempt.background:
                        attempt.background.on_exit(pid, status)
                elif self._launching:
                    self._early_exits[pid] = _Exit(time.monotonic(), status, cpu_seconds)
        self._roots.adopt_orphans()
        exited = (attempt for attempt in affected.values() if attempt.key not in self._launching)
        return [event for attempt in exited for event in self._on_root_exited(attempt)]

    def _on_root_exited(self, attempt: Attempt) -> list[Event]:
        if not attempt.roots:
            self._roots.inherit_unclaimed(attempt)
        if not attempt.roots:
            return [Exited(attempt.key, self._close(attempt))]
        if attempt.killed:
            self.signal(attempt.key, SignalKind.KILL)
            return []
        return self._check_leftovers(attempt)

    def _fail(self, attempt: Attempt, action: str, error: Exception) -> None:
        """Kill an attempt after an unforeseen error. It ends, as any does, once it is reaped."""
        if attempt.internal_error is None:
            attempt.internal_error = log_internal_error(attempt.key, action, self._worker, error)
        attempt.killed = True
        attempt.checkpoint = None
        self._checkpoints.pop(attempt.key, None)
        trees.send_signal(attempt.tree(), signal.SIGKILL)

    def _ask_to_checkpoint(self, attempt: Attempt) -> bool:
        request = checkpointing.CheckpointRequest(
            attempt.roots, attempt.pid, attempt.checkpoint_folder, self._threads, attempt.key.job
        )
        if request.send():
            attempt.checkpoint = self._checkpoints[attempt.key] = request
            return True
        attempt.notes.append(checkpointing.NOT_CAUGHT)
        return False

    def _check_leftovers(self, attempt: Attempt) -> list[Event]:
        """Once the command has exited, say whether what is left of it is waited for."""
        if attempt.code is None or attempt.lingering or attempt.killed:
            return []
        try:
            return attempt.classify_leftovers()
        except Exception as error:
            self._fail(attempt, "wait for", error)
            return []

    def _close(self, attempt: Attempt) -> Outcome:
        self._checkpoints.pop(attempt.key, None)
        del self._attempts[attempt.key]
        self._last_ended = attempt.key
        self._remove_private_files(attempt.launch)
        try:
            self.observer.on_exited(attempt.key)
            self._pipes.finish(attempt.key, attempt.captures.values())
            outcome = attempt.outcome(self._wall_time())
        except Exception as error:
            self._fail(attempt, "finish", error)
            outcome = Outcome(attempt.started, self._wall_time())
        if attempt.internal_error:
            return replace(outcome.headed(attempt.internal_error), failure=Failure.SIGNAL)
        return outcome
