"""What a deputy's state machine keeps about each lease, and each attempt that runs in it."""

from collections import Counter, deque
from collections.abc import Container, Iterable, Mapping
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.model import patience
from headway.model.commands import Command
from headway.model.files import OutputStamps
from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptId, AttemptKey, Grant, Started, Terms
from headway.model.resources import Needs
from headway.model.units import format_duration, format_size
from headway.worker.state.events import Workspace

STAGING_SLACK_SECONDS = 1.0
"""Extra time for a staged task to start, which the server still counts as on time."""

BACKGROUND_SECONDS = 600.0
"""Without `--time`, work that a command has left in the background is waited for this long."""

LATEST_EARLY_WARNING_SECONDS = 30.0
"""A warning that is due before its task has started comes after half its time, or this long."""

VACATE_SECONDS = 0.1
"""If collecting an attempt's files takes longer, the server is told that its resources are free."""

ORPHAN_MARGIN_SECONDS = 2.0
"""An attempt that has no worker is killed this long before the server may start it elsewhere."""
ORPHAN_NOTICE_SHARE = 0.25
"""At most this share of the wait for a new worker is given up to the attempt's grace time."""


class EndReason(Enum):
    """Why an attempt is being ended. The first reason stands."""

    TIME = auto()
    MEMORY = auto()
    GPU_MEMORY = auto()
    PREEMPTED = auto()
    INTERRUPTED = auto()
    LEFTOVERS = auto()


class Overdraft(NamedTuple):
    """An attempt had more of a GPU's memory than its part, when it was measured `at` some time."""

    gpu: str
    memory: int
    limit: int
    at: float


class HeldLease:
    """A lease that this worker holds. Its times are on the worker's own clock."""

    def __init__(self) -> None:
        self.queue: deque[tuple[Grant, int]] = deque()
        """The attempts that have not started, each as a grant and a position in its `attempts`."""
        self.runs: dict[AttemptKey, Run] = {}
        self.staging: dict[AttemptKey, Workspace | None] = {}
        """The workspaces of attempts at the head of the queue. None is one that is not ready."""
        self.uploading = 0
        """How many of its attempts have exited, and wait for their files to be collected."""
        self.paused = False
        self.known_memory = 0
        """The memory that the server was last told of."""
        self.failures = 0
        """How many of its attempts have failed in a row."""
        self.awaited_gpus: frozenset[str] = frozenset()
        """The GPUs for which its next task waits because they are overdrawn."""

    def set_terms(self, terms: Terms, now: float, skew: float) -> None:
        """`skew` is what turns a time of the server's into one of the worker's, when added."""
        self.terms = terms
        self.start_by = now + terms.start_within
        if terms.staged or terms.gated or terms.main_port:
            self.start_by += STAGING_SLACK_SECONDS
        self.pause_at = terms.pause_at + skew
        self.evict_by = terms.evict_by + skew
        self.notice_at = self.evict_by - terms.notice
        self.vacate_at = min(self.pause_at, self.notice_at)
        self.reported_paused = False
        self.reported_ready = False
        self.task_amounts = terms.needs.amounts()
        """What each of its running tasks holds, apart from GPUs."""
        self.task_amounts.pop("gpus", None)

    @property
    def memory(self) -> int:
        return sum(run.memory for run in self.runs.values())

    def key(self, grant: Grant, position: int) -> AttemptKey:
        index, attempt = grant.attempts[position]
        return AttemptKey(self.terms.job, index, attempt)

    def take_from_queue(self, only: Container[AttemptId] | None) -> tuple[AttemptId, ...]:
        """Remove these attempts from the queue, or all if None, and return those removed."""
        queued = {grant.attempts[position]: (grant, position) for grant, position in self.queue}
        taken = tuple(attempt for attempt in queued if only is None or attempt in only)
        for attempt in taken:
            del queued[attempt]
        self.queue = deque(queued.values())
        return taken


class Run:
    """An attempt from its start until the last of its processes has exited."""

    def __init__(
        self,
        key: AttemptKey,
        lease: HeldLease,
        gpus: tuple[str, ...],
        now: float,
        command: Command | None,
    ) -> None:
        self.key = key
        self.lease = lease
        self.gpu_ids = gpus
        self.gpus: Mapping[str, int] = {}
        """The thousandths of each GPU that are counted as its own."""
        self.holding: dict[str, int] = {}
        """The resources that are counted as its own, apart from GPUs."""
        self.began = now
        self.origin = now
        """When the attempt started, moved later by the time that it has spent paused."""
        self.paused_at: float | None = None
        self.holds_cpus = True
        """False throughout its lease's pause, even during a turn in which its processes run."""
        self.started: Started | None = None
        self.memory = 0
        self.overdraft: Overdraft | None = None
        self.end_reason: EndReason | None = None
        self.terminate_at = inf
        self.kill_at = inf
        self.killed = False
        self.checkpointing = False
        self.ends_leftovers = bool(command and command.end_leftovers)
        self.explains_end = bool(command and command.explain_end)
        self.warning = command.warning if command else None
        self.warned_after = -inf
        """For how long it had run when it was last warned of its time limit."""
        self.exited_after: float | None = None
        """For how long the command ran, if it has exited and left work in the background."""
        self.staged = False
        self.stamps: OutputStamps | None = None
        self.orphan_notice_at = inf
        self.orphan_kill_at = inf
        """When it is told to end, and when it is killed, if no worker has come by then."""

    @property
    def is_interrupted(self) -> bool:
        return self.end_reason in (EndReason.INTERRUPTED, EndReason.PREEMPTED)

    def on_orphaned(self, now: float, least_wait: float) -> None:
        wait = max(patience.seconds_for(now - self.began), least_wait) - ORPHAN_MARGIN_SECONDS
        notice = min(self.lease.terms.grace, wait * ORPHAN_NOTICE_SHARE)
        self.orphan_kill_at = now + wait
        self.orphan_notice_at = self.orphan_kill_at - notice

    def on_adopted(self) -> None:
        self.orphan_notice_at = inf
        self.orphan_kill_at = inf

    def run_time(self, now: float) -> float:
        """For how long the attempt has run, without its pauses."""
        return (now if self.paused_at is None else self.paused_at) - self.origin

    @property
    def time_limit_at(self) -> float:
        limit = self.lease.terms.time
        if limit is None and self.exited_after is not None:
            limit = self.exited_after + BACKGROUND_SECONDS
        if limit is None or self.paused_at is not None:
            return inf
        return self.origin + limit

    @property
    def warn_at(self) -> float:
        """When it is to be warned of its time limit. A limit that is raised is warned of again."""
        if self.warning is None or self.paused_at is not None or self.end_reason:
            return inf
        after = self.warn_after
        return self.origin + after if after > self.warned_after else inf

    @property
    def warn_after(self) -> float:
        """For how long it is to have run by then."""
        limit = self.lease.terms.time
        if self.warning is None or limit is None:
            return inf
        if limit > self.warning.seconds:
            return limit - self.warning.seconds
        # At its very start, it would have no handler yet, and no steps.
        return min(limit / 2, LATEST_EARLY_WARNING_SECONDS)

    @property
    def deadline(self) -> float:
        """When the attempt must next be paused or signalled."""
        lease = self.lease
        pause_at = inf if lease.reported_paused else lease.pause_at
        if not self.end_reason:
            return min(
                self.time_limit_at, self.warn_at, lease.notice_at, self.orphan_notice_at, pause_at
            )
        if self.killed:
            return pause_at
        return min(self.terminate_at, self.kill_at, self.orphan_kill_at, pause_at, lease.evict_by)


class OutputUpload:
    """An attempt that has exited, and whose outputs and checkpoint are being collected."""

    def __init__(self, run: Run, outcome: Outcome, now: float) -> None:
        self.lease = run.lease
        self.started = run.started
        self.stamps = run.stamps
        self.outcome = outcome
        self.vacate_at = now + VACATE_SECONDS
        self.give_up_at = inf

    @property
    def outcome_without_files(self) -> Outcome:
        """The outcome if the upload is given up: neither a success nor a checkpoint then counts."""
        outcome = replace(self.outcome, checkpointed=False)
        return interrupted(outcome) if outcome.succeeded else outcome


def gpu_shares(gpus: Iterable[str], needs: Needs) -> Counter[str]:
    """The thousandths that these needs take of each GPU. One that is listed twice gives two."""
    shares: Counter[str] = Counter()
    for gpu in gpus:
        shares[gpu] += needs.each_gpu.share
    return shares


def interrupted(outcome: Outcome) -> Outcome:
    return replace(
        outcome.headed("Its worker was stopped."), failure=Failure.LOST, interrupted=True
    )


def apply_end_reason(outcome: Outcome, run: Run) -> Outcome:
    """Put the worker's reason for ending an attempt in place of how its process died."""
    end_reason = run.end_reason
    memory_limit = run.lease.terms.needs.memory
    peak_memory = outcome.peak_memory or 0
    if end_reason is EndReason.PREEMPTED:
        return replace(outcome, failure=None, interrupted=True)
    if end_reason is EndReason.INTERRUPTED:
        return interrupted(outcome)
    if end_reason is EndReason.TIME:
        return replace(outcome.headed(_time_limit_message(run)), failure=Failure.TIME)
    if end_reason is EndReason.GPU_MEMORY and run.overdraft:
        return replace(outcome.headed(_overdraft_message(run.overdraft)), failure=Failure.MEMORY)
    if end_reason is EndReason.MEMORY or 0 < memory_limit < peak_memory:
        message = _memory_limit_message(memory_limit, peak_memory)
        return replace(outcome.headed(message), failure=Failure.MEMORY, out_of_memory=True)
    return outcome


def cause_of_end(run: Run, was_stopped: bool) -> str:
    """Why an attempt is being ended. An order to stop does not say why it was given."""
    terms = run.lease.terms
    if run.end_reason is EndReason.TIME and terms.time:
        return f"It passed its time limit of {format_duration(terms.time)}."
    if run.end_reason is EndReason.TIME:
        return _time_limit_message(run)
    if run.end_reason is EndReason.MEMORY:
        return _memory_limit_message(terms.needs.memory, run.memory)
    if run.end_reason is EndReason.GPU_MEMORY and run.overdraft:
        return _overdraft_message(run.overdraft)
    if run.end_reason is EndReason.PREEMPTED:
        return "It was preempted."
    if not was_stopped:
        return "Its worker is stopping, or has lost the server."
    if terms.nodes:
        return "It was cancelled or requeued, or another of its nodes was lost or passed a limit."
    return "It was cancelled or requeued."


def _memory_limit_message(limit: int, used: int) -> str:
    return f"It passed its memory limit of {format_size(limit)}, with {format_size(used)} in use."


def _overdraft_message(overdraft: Overdraft) -> str:
    return (
        f"It passed its part of GPU {overdraft.gpu}, which is {format_size(overdraft.limit)}, with "
        f"{format_size(overdraft.memory)} in use, and another task has a part of that GPU. "
        "Retry it with more GPU memory."
    )


def _time_limit_message(run: Run) -> str:
    time = run.lease.terms.time
    passed = f"its time limit of {format_duration(time)}" if time else None
    if run.exited_after is None:
        return f"It passed {passed}."
    return (
        "Its command exited, and what that had started in the background still ran after "
        f"{passed or format_duration(BACKGROUND_SECONDS)}. "
        'Add "wait" to the script, or end its helpers before it exits.'
    )
