"""Follows a step's tasks to their end: signals, limits, Slurm's messages and the exit code."""

import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from math import inf
from typing import NamedTuple, Self

from headway import HeadwayError, Step
from headway_slurm.errors import SlurmError, say
from headway_slurm.ids import format_indexes
from headway_slurm.srun.events import ENDING_SIGNALS, Events, Exited, Failed, Signalled, Started
from headway_slurm.srun.launch import Launch
from headway_slurm.units import parse_count, parse_limit
from headway_slurm.values import Values, parsed

_KILL_WAIT_SECONDS = 30
_GIVE_UP_SECONDS = 32
_SECOND_INTERRUPT_SECONDS = 1.0
_REPORT_SECONDS = 0.1
"""Tasks that end alike within this time share a message."""


class Rules(NamedTuple):
    """When a step is ended. 0 seconds is no limit."""

    time_limit: int
    wait_after_first: int
    kill_on_bad_exit: bool
    quit_on_interrupt: bool
    forward_interrupt: bool

    @classmethod
    def of(cls, values: Values) -> Self:
        return cls(
            time_limit=parsed(values, "time", lambda x: parse_limit(x) or 0) or 0,
            wait_after_first=parsed(values, "wait", parse_count) or 0,
            kill_on_bad_exit=bool(parsed(values, "kill-on-bad-exit", lambda x: int(x or 1))),
            quit_on_interrupt="quit-on-interrupt" in values,
            forward_interrupt="disable-status" in values,
        )


def exit_code(codes: Iterable[int]) -> int:
    """The highest signal plus 128, if any task had one, and else the highest code."""
    codes = [0, *codes]
    return 128 - min(codes) if min(codes) < 0 else max(codes)


class Supervisor:
    def __init__(self, launch: Launch, rules: Rules, events: Events) -> None:
        self._launch = launch
        self._rules = rules
        self._events = events
        self._running: dict[int, Step] = {}
        self._codes: dict[int, int | None] = {}
        self._unreported: list[int] = []
        self._sent: list[int] = []
        """The signals so far, for tasks that are still starting."""
        self._timers: dict[Callable[[], None], float] = {}
        self._interrupted_at = -inf
        self._is_ending = False
        self._has_given_up = False
        self._failure_code = 0
        self._complaints: set[str] = set()
        self._raw_mode = ExitStack()

    def run(self) -> int:
        if self._rules.time_limit:
            self._after(self._rules.time_limit, self._on_time_limit)
        with self._raw_mode:
            while len(self._codes) < len(self._launch.seats) and not self._has_given_up:
                self._turn()
        self._report()
        return self._failure_code or self._exit_code()

    def _turn(self) -> None:
        match self._events.next(min(self._timers.values(), default=inf)):
            case Started(rank, step):
                self._on_started(rank, step)
            case Exited(rank, code):
                self._on_exited(rank, code)
            case Signalled(number):
                self._on_signal(number)
            case Failed(error):
                self._on_failure(error)
        for action, due in list(self._timers.items()):
            if due <= time.monotonic():
                del self._timers[action]
                action()

    def _on_started(self, rank: int, step: Step) -> None:
        self._running[rank] = step
        for number in self._sent:
            self._events.in_background(partial(step.signal, number))
        if rank == 0 and self._launch.has_terminal:
            self._raw_mode.enter_context(step.raw_mode())

    def _on_exited(self, rank: int, code: int | None) -> None:
        self._running.pop(rank, None)
        self._codes[rank] = code
        if rank == 0:
            self._raw_mode.close()
        if code:
            self._unreported.append(rank)
            self._after(_REPORT_SECONDS, self._report)
        if len(self._codes) == len(self._launch.seats) or self._is_ending:
            return
        if len(self._codes) == 1 and self._rules.wait_after_first:
            self._after(self._rules.wait_after_first, self._on_waited)
        if code and self._rules.kill_on_bad_exit:
            self._report()
            say(f"srun: Terminating StepId={self._launch.name}")
            self._terminate()
        elif self._launch.exchange:
            self._events.in_background(partial(self._launch.exchange.on_exit, rank, code))

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGINT:
            self._on_interrupt()
        elif number in ENDING_SIGNALS:
            say("srun: forcing job termination")
            self._abort()
        else:
            self._send(number)

    def _on_interrupt(self) -> None:
        is_second = time.monotonic() - self._interrupted_at < _SECOND_INTERRUPT_SECONDS
        self._interrupted_at = time.monotonic()
        if self._is_ending:
            self._has_given_up = True
            self._failure_code = 128 + signal.SIGINT
        elif self._rules.quit_on_interrupt:
            self._abort()
        elif is_second or self._rules.forward_interrupt:
            say(f"srun: sending Ctrl-C to StepId={self._launch.name}")
            self._terminate(signal.SIGINT)
        else:
            say("srun: interrupt (one more within 1 sec to abort)")
            say(f"srun: StepId={self._launch.name} {_tasks(self._unfinished())}: running")

    def _on_failure(self, error: Exception) -> None:
        if not isinstance(error, SlurmError | HeadwayError | OSError):
            raise error
        self._report()
        if str(error) and str(error) not in self._complaints:
            self._complaints.add(str(error))
            say(f"srun: error: {error}")
        if not self._failure_code:
            stated = error.exit_code if isinstance(error, SlurmError) else 1
            self._failure_code = stated if stated != 1 else self._exit_code() or 1
        self._terminate()

    def _on_time_limit(self) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%S")
        step = f"STEP {self._launch.name} ON {self._launch.worker_of(0)}"
        say(f"slurmstepd: error: *** {step} CANCELLED AT {now} DUE TO TIME LIMIT ***")
        self._terminate()

    def _on_waited(self) -> None:
        say(f"srun: First task exited {self._rules.wait_after_first}s ago")
        say(f"srun: StepId={self._launch.name} {_tasks(self._unfinished())}: running")
        self._abort()

    def _terminate(self, number: int = signal.SIGTERM) -> None:
        if not self._is_ending:
            self._is_ending = True
            self._send(number)
            self._after(_KILL_WAIT_SECONDS, self._abort)

    def _abort(self) -> None:
        if signal.SIGKILL not in self._sent:
            self._is_ending = True
            wait = f"Waiting up to {_GIVE_UP_SECONDS} seconds for job step to finish."
            say(f"srun: Job step aborted: {wait}")
            self._send(signal.SIGKILL)
            self._after(_GIVE_UP_SECONDS, self._give_up)

    def _give_up(self) -> None:
        say("srun: error: Timed out waiting for job step to complete")
        self._has_given_up = True
        self._failure_code = self._failure_code or 128 + signal.SIGKILL

    def _send(self, number: int) -> None:
        self._sent.append(number)
        for step in self._running.values():
            self._events.in_background(partial(step.signal, number))

    def _report(self) -> None:
        groups = defaultdict(list)
        for rank in sorted(self._unreported):
            groups[self._launch.worker_of(rank), self._codes[rank] or 0].append(rank)
        self._unreported.clear()
        for (worker, code), ranks in groups.items():
            how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
            say(f"srun: error: {worker}: {_tasks(ranks)}: {how}")

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.setdefault(action, time.monotonic() + seconds)

    def _unfinished(self) -> list[int]:
        return [seat.rank for seat in self._launch.seats if seat.rank not in self._codes]

    def _exit_code(self) -> int:
        return exit_code(code for code in self._codes.values() if code)


def _tasks(ranks: list[int]) -> str:
    """As in `tasks 0,2-3`."""
    groups = groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    runs = [[rank for _, rank in run] for _, run in groups]
    text = format_indexes(range(run[0], run[-1] + 1) for run in runs)
    return f"task {text}" if len(ranks) == 1 else f"tasks {text}"
