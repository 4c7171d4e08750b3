"""The entries of the calendar: leases, which have begun, and reservations, which back promises.

    PROPOSED ──▶ STAGING ──▶ RUNNING ◀──▶ PAUSED
        ├──────────────────────▲
        ╰──────▶ STANDBY ──────╯
    and from any but the first to ENDED

A lease's place on the calendar is changed only by `Calendar`, so that trials can undo it. Its tasks
and what has been said to its workers are changed only by `state.leases`.
"""

from collections.abc import Container
from enum import StrEnum
from math import inf
from typing import NamedTuple, TypedDict

from msgspec import Struct, field

from headway.core.calendar.availability import TICK_SECONDS
from headway.core.calendar.schedules import LATE_SECONDS, RunSchedule
from headway.core.reasons.base import Occupant
from headway.core.reasons.story import Ending, Placement, Stolen
from headway.model.gpus import Allocation, total_gpus
from headway.model.grouping import FIRST_GROUP, GroupId
from headway.model.jobs import Preempt
from headway.model.messages import AttemptId
from headway.model.resources import Needs


class LeaseState(StrEnum):
    PROPOSED = "proposed"
    """A pass is considering it. It has no id, and is not on the calendar."""
    STAGING = "staging"
    """The lease's task spans several workers, and may not start until each of them is ready."""
    STANDBY = "standby"
    """The lease is off the calendar, and its task waits on its worker for a relay's slot."""
    RUNNING = "running"
    PAUSED = "paused"
    """All its workers have said that its processes are stopped."""
    ENDED = "ended"


NEXT_STATES = {
    LeaseState.PROPOSED: {LeaseState.STAGING, LeaseState.STANDBY, LeaseState.RUNNING},
    LeaseState.STANDBY: {LeaseState.RUNNING, LeaseState.ENDED},
    LeaseState.STAGING: {LeaseState.RUNNING, LeaseState.ENDED},
    LeaseState.RUNNING: {LeaseState.PAUSED, LeaseState.ENDED},
    LeaseState.PAUSED: {LeaseState.RUNNING, LeaseState.ENDED},
    LeaseState.ENDED: set(),
}
_PAUSED = LeaseState.PAUSED
_STANDBY = LeaseState.STANDBY


class Place(Struct, frozen=True, array_like=True):
    """One worker's part in an entry: the needs of each of its slots, and the devices of all."""

    worker: str
    needs: Needs
    devices: tuple[Allocation, ...] = ()

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(each.device for each in self.devices) if self.devices else ()

    @property
    def gpu_amount(self) -> float:
        return total_gpus(self.devices) if self.devices else 0

    @property
    def granted(self) -> Needs:
        return self.needs.as_granted(self.devices)


Places = tuple[Place, ...]


class Reservation(Struct, frozen=True, omit_defaults=True):
    """Room that is promised to a booking or to a job.

    A booking has one on each of its workers. A job's is `width` slots side by side, each long
    enough for the same whole number of its `tasks`, one after another.
    """

    id: int
    places: Places
    schedule: RunSchedule
    job: int = 0
    group: GroupId = FIRST_GROUP
    booking: int = 0
    width: int = 1
    tasks: int = 0
    inside: int = 0
    """For a job's: the booking on whose timelines it is, in place of the main ones."""

    @property
    def worker(self) -> str:
        return self.places[0].worker

    @property
    def occupant(self) -> Occupant:
        if self.booking:
            return Occupant("booking", self.booking)
        return Occupant("reservation", self.job)

    @property
    def is_open(self) -> bool:
        """Whether a booking has taken possession: all that it displaced has been reported gone."""
        return self.schedule.start == -inf

    @property
    def late_at(self) -> float:
        """When a job that has not started by its reservation has missed it."""
        return self.schedule.start + LATE_SECONDS + TICK_SECONDS

    @property
    def rounds(self) -> int:
        return self.tasks // self.width

    @property
    def round_seconds(self) -> float:
        """For how long one task has its slot at a stretch."""
        return (self.schedule.first_stop - self.schedule.start) / self.rounds


class Move(NamedTuple):
    """A booking's reservation on one worker, and the place that it is to have instead."""

    node: Reservation
    place: Place


class Gang(Struct, omit_defaults=True):
    """The nodes of a task that runs on several workers at once."""

    names: dict[str, str]
    """The name of each worker that it began on, by identity and in order of rank."""
    unready: tuple[str, ...] = ()
    """The workers for whose address and inputs the others wait."""
    addresses: dict[str, str] = {}
    """Where each worker that is ready can be reached by the others."""
    main_port: int = 0
    """A port that its first worker has found free."""
    started: tuple[str, ...] = ()
    """The workers that have reported its start."""
    ending: Ending | None = None
    """How the task has fared on the nodes that have ended."""
    never_started: int = 0
    """On how many of those it is known never to have started."""
    first_place: Place | None = None
    """What its first node was given. It is kept from when any node ends."""
    decided: bool = False
    """Whether the only node that runs its command has ended, so that no other's end counts."""

    @property
    def has_failed(self) -> bool:
        return self.ending is not None and not self.ending.outcome.succeeded

    @property
    def is_stopping(self) -> bool:
        return self.decided or self.has_failed


class Lease(Struct, omit_defaults=True, eq=False, kw_only=True):
    """Resources that workers hold for one task, or for a lane of tasks."""

    id: int = 0
    job: int
    group: GroupId = FIRST_GROUP
    user: str
    state: LeaseState = LeaseState.PROPOSED

    # The limits on each of its tasks.
    time: float | None
    grace: float
    span: float
    """The longest that one task can hold its slot."""
    staging: float = 0.0
    """The part of the span that is for fetching inputs."""
    preempt: Preempt = Preempt.AUTO
    notice: float = 0.0
    """How long before an eviction the tasks are told to go."""

    # Its place on the calendar.
    places: Places
    """One for each of its nodes that has not ended."""
    width: int = 1
    origin: float
    """The latest moment from which one of its tasks counts its time limit."""
    schedule: RunSchedule
    booking: int = 0
    booked_until: float = -inf
    """Until then it is inside its booking's reservation, and takes nothing from anyone else."""
    yields_to: int = 0
    """The head of the queue, if it was started ahead of that job on condition of giving way."""
    overtook: int = 0
    """A job that it has overtaken, and gives way to again after a pause for some other job."""
    quick_until: float = inf
    """For a quick start: when it pauses, to go on only once its job's turn in the queue comes."""
    queued_at: float = 0.0
    """For a quick start: since when its job had waited, which is its place in the queue."""
    vacated: Place | None = None
    """What it held, once its task has exited and only sends its outputs."""

    # Its tasks.
    lane: bool = False
    relay: int = 0
    """The relay in which it holds a slot, or stands by for one. See `state.relays`."""
    reserved: bool = False
    """It began in a reservation, has room for every task that it was given, and gets no more."""
    tasks: dict[int, float | None] = field(default_factory=dict)
    """The index of each task that was sent to the worker, and when it started, if it has."""
    cancelled: set[int] = field(default_factory=set)
    """The tasks whose attempts their user has asked to end."""
    requeued: set[int] = field(default_factory=set)
    """The indexes of the tasks that are being stopped in order to run again."""
    adopts: AttemptId | None = None
    """An attempt that it took over from a lane."""
    split_from: int = 0
    """The id of that lane, under which its worker may still know the attempt."""
    gang: Gang | None = None
    placement: Placement | None = None
    stolen: dict[int, Stolen] = field(default_factory=dict)
    """How each task came here, of those that were stolen."""
    staged_by: float = -inf
    """When its inputs are expected."""

    # What its workers have been told.
    revision: int = 0
    """How often its terms have been sent, so that an answer to older terms is recognised."""
    recalling: bool = False

    # Pauses.
    paused_by_user: bool = False
    paused_workers: tuple[str, ...] = ()
    """The workers that have stopped its processes under its latest terms."""
    measured_memory: int = 0
    ran: float = 0.0
    """How much of its time it had used when it last paused."""
    paused_at: float = 0.0
    paused_for: float = 0.0
    """The total length of its pauses, apart from one that is under way."""
    lent_to: int = 0
    """The job for whose quick start it is paused, or is pausing."""
    lent_for: float = 0.0
    """The part of `paused_for` that was for quick starts."""
    entered: bool = False
    """Whether a step has been opened in it, so that someone may be waiting on it."""

    @property
    def worker(self) -> str:
        return self.places[0].worker

    @property
    def occupant(self) -> Occupant:
        return Occupant("job", self.job)

    @property
    def paused(self) -> bool:
        return self.state is _PAUSED

    @property
    def is_standby(self) -> bool:
        return self.state is _STANDBY

    @property
    def has_ended(self) -> bool:
        return self.state is LeaseState.ENDED

    @property
    def is_newcomer(self) -> bool:
        """Whether it began as a quick start, and has not had its turn in the queue."""
        return self.quick_until < inf

    @property
    def refillable(self) -> bool:
        return self.lane and not self.reserved

    @property
    def pausable(self) -> bool:
        return self.preempt is Preempt.AUTO or self.preempt is Preempt.PAUSE

    @property
    def evictable(self) -> bool:
        """Whether its tasks may be ended early, to run again later."""
        if self.is_newcomer:  # It has no planned end, so it would keep every later promise out.
            return True
        if self.preempt is Preempt.AUTO:
            return self.time is None or self.schedule.evicted
        return self.preempt is Preempt.CHECKPOINT or self.preempt is Preempt.RESTART

    @property
    def needs_force(self) -> bool:
        """Whether it takes `--force` to evict it. A newcomer would otherwise still be waiting."""
        return self.preempt is Preempt.AUTO and not self.is_newcomer

    @property
    def tasks_started(self) -> int:
        return sum(started is not None for started in self.tasks.values())

    def is_among(self, ids: Container[int]) -> bool:
        """Whether a worker means this lease by any of these ids."""
        return self.id in ids or self.split_from in ids

    def has_started_on(self, worker: str) -> bool:
        return worker in self.gang.started if self.gang else self.tasks_started > 0

    def time_paused(self, now: float) -> float:
        if self.paused:
            return self.paused_for + max(now - self.paused_at, 0.0)
        return self.paused_for

    def is_pausing(self, now: float) -> bool:
        """Whether its time to pause has come, and its workers have yet to say that it has."""
        return not self.paused and self.schedule.pause_at <= now

    def is_being_evicted(self, now: float) -> bool:
        """Whether its tasks have been told to go."""
        return self.schedule.evicted and self.schedule.end - self.notice <= now


class LeaseChanges(TypedDict, total=False):
    """The fields that decide what a lease holds and when: all that the calendar will change."""

    state: LeaseState
    places: Places
    width: int
    time: float | None
    span: float
    origin: float
    schedule: RunSchedule
    booking: int
    booked_until: float
    yields_to: int
    overtook: int
    quick_until: float
    vacated: Place
    paused_by_user: bool
    measured_memory: int
    ran: float


Entry = Lease | Reservation
