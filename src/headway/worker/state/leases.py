"""What the worker's state machine keeps about each lease, and each attempt that runs in it."""

from collections import deque
from collections.abc import Container
from enum import Enum, auto
from math import inf

from msgspec.structs import replace

from headway.model.files import OutputStamps
from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptId, AttemptKey, Grant, Started, Terms
from headway.model.units import format_duration, format_size
from headway.worker.state.events import Workspace

STAGING_SLACK_SECONDS = 1.0
"""A lease that allows nothing for staging still has this, which the server counts as on time."""

BACKGROUND_SECONDS = 600.0
"""Without `--time`, work that a command has left in the background is waited for so long."""

VACATE_SECONDS = 0.1
"""The server hears that an attempt holds nothing more, if its files take longer than this."""


class Ending(Enum):
    """Why an attempt is being ended. The first reason stands."""

    TIME = auto()
    MEMORY = auto()
    PREEMPTED = auto()
    INTERRUPTED = auto()
    LEFTOVERS = auto()


class HeldLease:
    """Its times are on the worker's own clock."""

    def __init__(self) -> None:
        self.queue: deque[tuple[Grant, int]] = deque()
        self.runs: dict[AttemptKey, Run] = {}
        self.staging: dict[AttemptKey, Workspace | None] = {}
        """Those at the head of the queue whose files are ready, or are being made so."""
        self.returning = 0
        self.frozen = False
        self.known_memory = 0
        self.failures = 0
        """In a row."""

    def agree(self, terms: Terms, now: float, skew: float) -> None:
        self.terms = terms
        self.start_by = now + terms.start_within + STAGING_SLACK_SECONDS * terms.staged
        self.pause_at = terms.pause_at + skew
        self.evict_by = terms.evict_by + skew
        self.notice_at = self.evict_by - terms.notice
        self.vacate_at = min(self.pause_at, self.notice_at)
        self.said_paused = self.said_ready = False
        self.each = terms.needs.amounts()
        """What each of its running tasks holds, GPUs apart."""
        self.each.pop("gpus", None)

    @property
    def memory(self) -> int:
        return sum(run.memory for run in self.runs.values())

    def key(self, entry: tuple[Grant, int]) -> AttemptKey:
        return AttemptKey(self.terms.job, *entry[0].attempts[entry[1]])

    def take_from_queue(self, only: Container[AttemptId] | None) -> tuple[AttemptId, ...]:
        queued = {grant.attempts[position]: (grant, position) for grant, position in self.queue}
        taken = tuple(attempt for attempt in queued if only is None or attempt in only)
        for attempt in taken:
            del queued[attempt]
        self.queue = deque(queued.values())
        return taken


class Run:
    def __init__(
        self, key: AttemptKey, lease: HeldLease, gpus: tuple[str, ...], now: float
    ) -> None:
        self.key = key
        self.lease = lease
        self.gpus = gpus
        self.holding: dict[str, int] = {}
        self.origin = now
        """When it started, moved later by the time that it has spent paused."""
        self.frozen_at: float | None = None
        self.started: Started | None = None
        self.memory = 0
        self.ending: Ending | None = None
        self.terminate_at = self.kill_at = inf
        self.killed = False
        self.checkpointing = False
        self.exited_after: float | None = None
        """For how long its command ran, if that has left work in the background."""
        self.staged = False
        self.stamps: OutputStamps | None = None

    def ran(self, now: float) -> float:
        return (now if self.frozen_at is None else self.frozen_at) - self.origin

    @property
    def time_up(self) -> float:
        time = self.lease.terms.time
        if time is None and self.exited_after is not None:
            time = self.exited_after + BACKGROUND_SECONDS
        return inf if time is None or self.frozen_at is not None else self.origin + time

    @property
    def deadline(self) -> float:
        """When something must next be done about it."""
        lease = self.lease
        pause_at = inf if lease.said_paused else lease.pause_at
        if not self.ending:
            return min(self.time_up, lease.notice_at, pause_at)
        if self.killed:
            return pause_at
        return min(self.terminate_at, self.kill_at, pause_at, lease.evict_by)


class OutputUpload:
    """An attempt that has exited, and whose files are being seen to."""

    def __init__(self, run: Run, outcome: Outcome, now: float) -> None:
        self.lease, self.started, self.outcome = run.lease, run.started, outcome
        self.stamps = run.stamps
        self.vacate_at = now + VACATE_SECONDS
        self.give_up_at = inf

    @property
    def cut_short(self) -> Outcome:
        """Neither a success nor a checkpoint counts without its files."""
        outcome = replace(self.outcome, checkpointed=False)
        return interrupted(outcome) if outcome.succeeded else outcome


def interrupted(outcome: Outcome) -> Outcome:
    return replace(
        outcome.headed("Its worker was stopped."), failure=Failure.LOST, interrupted=True
    )


def judge(outcome: Outcome, run: Run) -> Outcome:
    """Put the worker's reason for ending an attempt in place of how its process died."""
    ending, terms = run.ending, run.lease.terms
    if ending is Ending.PREEMPTED:
        return replace(outcome, failure=None, interrupted=True)
    if ending is Ending.INTERRUPTED:
        return interrupted(outcome)
    if ending is Ending.TIME:
        return replace(outcome.headed(_too_long(run)), failure=Failure.TIME)
    if ending is Ending.MEMORY or 0 < terms.needs.memory < (outcome.peak_memory or 0):
        limit, peak = format_size(terms.needs.memory), format_size(outcome.peak_memory or 0)
        message = f"It passed its --memory of {limit}, with {peak} in use."
        return replace(outcome.headed(message), failure=Failure.MEMORY)
    return outcome


def _too_long(run: Run) -> str:
    time = run.lease.terms.time
    passed = f"its --time of {format_duration(time)}" if time else None
    if run.exited_after is None:
        return f"It passed {passed}."
    return (
        "Its command exited, and what that had started in the background still ran after "
        f"{passed or format_duration(BACKGROUND_SECONDS)}. "
        "Add `wait` to the script, or end its helpers before it exits."
    )
