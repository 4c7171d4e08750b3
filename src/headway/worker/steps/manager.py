"""Answering the requests of steps' callers, and ending the steps of callers who have gone.

A step's processes are its attempt's: the process manager measures, pauses, kills and reaps them.
A step is kept after its end, until its caller has read all and closed it.
"""

import logging
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

from headway.model.jobs import Stream
from headway.model.messages import AttemptKey, Profile, StepCall, StepReply
from headway.model.steps import (
    ABANDONED_SECONDS,
    POLL_SECONDS,
    Attach,
    Close,
    Connect,
    Done,
    Exec,
    Gone,
    NotYet,
    Opening,
    Read,
    Refused,
    Resize,
    SendSignal,
    StepResult,
    Write,
)
from headway.worker import open_files
from headway.worker.polling import signals
from headway.worker.polling.mailbox import Mailbox
from headway.worker.processes import trees
from headway.worker.processes.launch import Launch
from headway.worker.processes.manager import ProcessManager
from headway.worker.steps import opening
from headway.worker.steps.opening import Opened
from headway.worker.steps.step import Step

_ABANDONED = "It was killed, since the command that fed it had gone."

_Work = Callable[[], Opened | Done | Refused]

logger = logging.getLogger(__name__)


class _Name(NamedTuple):
    """The server vouches for the job, so no caller can name another user's step."""

    attempt: AttemptKey
    key: str


class _Waiting(NamedTuple):
    call: StepCall
    until: float


class StepManager:
    """It is also its process manager's `Observer`."""

    def __init__(self, processes: ProcessManager, profile: Profile, poller: select.epoll) -> None:
        self._processes = processes
        self._profile = profile
        self._poller = poller
        self._steps: dict[_Name, Step] = {}
        self._consoles: dict[AttemptKey, Step] = {}
        """Those of running attempts, whether or not their callers have come."""
        self._opening: set[_Name] = set()
        self._opened: Mailbox[tuple[_Name, Opened | Done | Refused]] = Mailbox(poller)
        self._early_exits: dict[int, int] = {}
        """The statuses of children that were reaped while a step was being started."""
        self._waiting: list[_Waiting] = []

    @property
    def is_in_use(self) -> bool:
        return bool(self._steps or self._consoles or self._opening or self._waiting)

    def turn(
        self, calls: list[StepCall], ready: list[int], now: float, server_is_reachable: bool
    ) -> list[StepReply]:
        """Move what can be moved, and return the replies that are due."""
        settled = self._take_opened(now) if self._opened.descriptor in ready else {}
        self._consoles = {key: step for key, step in self._consoles.items() if not step.is_over}
        for step in self._all():
            step.on_ready(ready)
            if step.has_lingered(now):
                self._end(step)
            # A caller cannot be blamed for an outage. One inside a paused task is paused too.
            is_paused = self._processes.is_paused(step.attempt)
            step.excuse_caller(is_paused or not server_is_reachable, now)
        # New requests come first, since a `Close` settles those that wait.
        waiting = [_Waiting(call, now + POLL_SECONDS) for call in calls] + self._waiting
        self._waiting = []
        replies = []
        for each in waiting:
            name = _Name(each.call.attempt, each.call.step)
            result = settled.get(name) or self._answer(name, each.call, now, now >= each.until)
            if result:
                replies.append(StepReply(each.call.id, result))
            else:
                self._waiting.append(each)
        for step in self._all():
            if now >= step.heard_at + ABANDONED_SECONDS:
                self._drop(step)
        return replies

    def next_wake(self) -> float:
        if not self.is_in_use:
            return inf
        times = [each.until for each in self._waiting]
        times += (min(x.linger_until, x.heard_at + ABANDONED_SECONDS) for x in self._all())
        return min(times, default=inf)

    # For the process manager

    def on_launched(self, launch: Launch) -> None:
        if launch.console:
            key = launch.spawn.key
            step = Step(key, launch.console, launch.pid, self._poller, time.monotonic())
            step.log = launch.captures[Stream.STDOUT].add if launch.console.is_terminal else None
            self._consoles[key] = step

    def on_reaped(self, pid: int, status: int) -> None:
        if self._opening:
            self._early_exits[pid] = status
        for step in self._steps.values():
            if step.pid == pid and step.is_running and not self._is_console(step):
                step.on_exit(status, time.monotonic())

    def on_terminating(self, key: AttemptKey) -> None:
        """An interactive shell ignores SIGTERM, and leaves when its terminal hangs up."""
        for step in self._all():
            is_interactive = step.streams.is_terminal and step.pid and trees.is_shell(step.pid)
            if step.attempt == key and is_interactive:
                _signal_group(step, signal.SIGHUP)

    def on_exited(self, key: AttemptKey) -> None:
        for step in self._all():
            if step.attempt == key and step.pid:
                step.finish()

    # Requests

    def _answer(self, name: _Name, call: StepCall, now: float, is_due: bool) -> StepResult | None:
        """The result of a request, or None if it is to wait."""
        request = call.request
        if name in self._opening:
            return NotYet() if is_due else None
        if (step := self._steps.get(name)) is None:
            return self._open(name, request, now) if isinstance(request, Opening) else Gone()
        step.heard_at = now
        match request:
            case Read():
                if not step.backlog.has(request.offset):
                    return Refused(f"The step has no output at offset {request.offset}.")
                printed = step.read(request.offset)
                return printed if printed.chunks or printed.is_last or is_due else None
            case Write():
                if not step.can_take(request):
                    return Refused(f"Some input before offset {request.offset} is missing.")
                written = step.write(request)
                has_data = written.offset >= request.offset + len(request.data)
                is_whole = has_data and not request.is_last
                return written if is_whole or written.is_closed or is_due else None
            case SendSignal() if request.serial > step.last_signal:
                step.last_signal = request.serial
                _signal_group(step, request.number)
            case Resize():
                step.streams.resize(request.terminal)
            case Close():
                self._drop(step)
        return Done()

    def _open(self, name: _Name, request: Opening, now: float) -> StepResult | None:
        if isinstance(request, Attach) and (console := self._consoles.get(name.attempt)):
            if console in self._steps.values():
                return Refused("Another caller has the task's console.")
            self._steps[name] = console
            console.heard_at = now
            return Done()
        if (task := self._processes.setting_of(name.attempt)) is None:
            return NotYet()
        worker = self._profile.name
        if not open_files.has_room_for_step(self._profile.offer.cpus):
            return Refused(f"{worker} can open no more files for steps. Raise its limit on them.")
        work: _Work
        match request:
            case Exec():
                work = partial(opening.start, request, task, self._profile)
            case Connect():
                pids = self._processes.pids_of(name.attempt)
                work = partial(opening.connect, request, pids, self._profile)
            case Attach():
                return Refused("The task has no console.")
        try:
            threading.Thread(target=self._open_in_thread, args=(name, work), daemon=True).start()
        except RuntimeError:
            return Refused(f"The task's account may start no more processes on {worker}.")
        self._opening.add(name)
        return None

    def _open_in_thread(self, name: _Name, work: _Work) -> None:
        signals.block_in_this_thread()
        try:
            result = work()
        except Exception:
            logger.exception("Cannot start a step of job %d.", name.attempt.job)
            result = Refused(f"Internal error, which {self._profile.name} has logged.")
        self._opened.put((name, result))

    def _take_opened(self, now: float) -> dict[_Name, Done | Refused]:
        """Take in the steps that have started, and return the answers for the others."""
        settled = {}
        for name, result in self._opened.take():
            self._opening.remove(name)
            if not isinstance(result, Opened):
                settled[name] = result
                continue
            step = Step(name.attempt, result.streams, result.pid, self._poller, now)
            self._steps[name] = step
            if result.pid in self._early_exits:
                step.on_exit(self._early_exits.pop(result.pid), now)
            elif result.pid:
                self._processes.add_step(name.attempt, result.pid)
        if not self._opening:
            self._early_exits.clear()
        return settled

    # Ends

    def _end(self, step: Step) -> None:
        if step.pid and not step.is_over:
            self._processes.kill_step(step.attempt, step.pid)
        step.finish()

    def _drop(self, step: Step) -> None:
        """Forget a step. Its command is killed first, or it would take its input for complete."""
        self._steps = {name: each for name, each in self._steps.items() if each is not step}
        if self._is_console(step):
            del self._consoles[step.attempt]
            if step.needs_caller:
                self._processes.kill(step.attempt, _ABANDONED)
            step.finish()
        else:
            self._end(step)

    def _is_console(self, step: Step) -> bool:
        return self._consoles.get(step.attempt) is step

    def _all(self) -> set[Step]:
        return {*self._steps.values(), *self._consoles.values()}


def _signal_group(step: Step, number: int) -> None:
    if step.pid and step.is_running:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(step.pid, number)
