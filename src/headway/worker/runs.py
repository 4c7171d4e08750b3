"""What the worker's state machine keeps about each lease, and each attempt that runs in it."""

from collections import deque
from collections.abc import Container
from enum import Enum, auto
from math import inf

from msgspec.structs import replace

from headway.model.jobs import Failure, Outcome
from headway.model.messages import Grant, Started, Terms, Ticket
from headway.model.units import format_duration, format_size
from headway.worker.events import Key, Lodging, Sign

STAGING_SLACK_SECONDS = 1.0
"""A lease that allows nothing for staging still has this, which the server counts as on time."""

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
        self.runs: dict[Key, Run] = {}
        self.staging: dict[Key, Lodging | None] = {}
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

    def key(self, entry: tuple[Grant, int]) -> Key:
        return Key(self.terms.job, *entry[0].tickets[entry[1]])

    def take_from_queue(self, only: Container[Ticket] | None) -> tuple[Ticket, ...]:
        queued = {grant.tickets[place]: (grant, place) for grant, place in self.queue}
        taken = tuple(ticket for ticket in queued if only is None or ticket in only)
        for ticket in taken:
            del queued[ticket]
        self.queue = deque(queued.values())
        return taken


class Run:
    def __init__(self, key: Key, lease: HeldLease, gpus: tuple[str, ...], now: float) -> None:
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
        self.next_signal: tuple[float, Sign] | None = None
        self.killed = False
        self.staged = False

    def ran(self, now: float) -> float:
        return (now if self.frozen_at is None else self.frozen_at) - self.origin

    @property
    def time_up(self) -> float:
        time = self.lease.terms.time
        return inf if time is None or self.frozen_at is not None else self.origin + time

    @property
    def deadline(self) -> float:
        """When something must next be done about it."""
        lease = self.lease
        pause_at = inf if lease.said_paused else lease.pause_at
        if not self.ending:
            return min(self.time_up, lease.notice_at, pause_at)
        signal_at = self.next_signal[0] if self.next_signal else inf
        return min(signal_at, pause_at, inf if self.killed else lease.evict_by)


class Homeward:
    """An attempt that has exited, and whose files are being seen to."""

    def __init__(self, run: Run, outcome: Outcome, now: float) -> None:
        self.lease, self.started, self.outcome = run.lease, run.started, outcome
        self.vacate_at = now + VACATE_SECONDS
        self.give_up_at = inf

    @property
    def cut_short(self) -> Outcome:
        """A success counts only with its outputs."""
        return judge(
            self.outcome, Ending.INTERRUPTED if self.outcome.succeeded else None, self.lease.terms
        )


def interrupted(outcome: Outcome) -> Outcome:
    return replace(
        outcome, failure=Failure.LOST, interrupted=True, message="Its worker was stopped."
    )


def judge(outcome: Outcome, ending: Ending | None, terms: Terms) -> Outcome:
    """Put the worker's reason for ending an attempt in place of how its process died."""
    if ending is Ending.PREEMPTED:
        return replace(outcome, failure=None, interrupted=True)
    if ending is Ending.INTERRUPTED:
        return interrupted(outcome)
    if ending is Ending.TIME:
        limit = format_duration(terms.time or 0)
        return replace(outcome, failure=Failure.TIME, message=f"It passed its --time of {limit}.")
    # A peak between two measurements counts too, so that a limit does not hold by luck.
    if ending is Ending.MEMORY or 0 < terms.needs.memory < (outcome.peak_memory or 0):
        limit, peak = format_size(terms.needs.memory), format_size(outcome.peak_memory or 0)
        message = f"It passed its --memory of {limit}, with {peak} in use."
        return replace(outcome, failure=Failure.MEMORY, message=message)
    return outcome
