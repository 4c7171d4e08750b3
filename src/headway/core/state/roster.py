"""The workers that the scheduler knows, by identity.

A worker's *presence* says whether orders reach it, and whether it has been given up:

                 disconnected          given up
    PRESENT  ───────────────▶  AWAY  ──────────▶  LOST
       │ told to go, or signalled
       ▼
    LEAVING  ───────────────▶  LEFT  ──────────▶  RETIRED

A `Hello` takes it from any of these to PRESENT or LEAVING. A worker that has been given up is off
the roster, and keeps its `Worker` and its timeline only while something is promised or awaited
on it. One that is added in that state is UNCONFIRMED until its `Hello`, or LOST without one.
Whether a worker is drained or quarantined is a separate matter.

What must outlast a worker is kept under its name as an *absence*, until a worker of that name says
`Hello`: its drain, and that it was lost, for users to see. An absence has no timeline, so it plays
no part in scheduling.
"""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from itertools import count
from math import inf
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from headway.core.calendar.leases import Lease
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.calendar.traits import Traits
from headway.core.reasons import base, refusals
from headway.core.reasons.refusals import RefusalError
from headway.model.messages import GpuHolder, GpuProblems, Profile
from headway.model.resources import Offer
from headway.model.workers import WorkerState


class Presence(Enum):
    UNCONFIRMED = auto()
    """It has been added, and does not count as on the roster yet."""
    PRESENT = auto()
    LEAVING = auto()
    AWAY = auto()
    LEFT = auto()
    LOST = auto()
    RETIRED = auto()


_ON_DISCONNECT = {
    Presence.UNCONFIRMED: Presence.LOST,
    Presence.PRESENT: Presence.AWAY,
    Presence.LEAVING: Presence.LEFT,
}
_ON_LEAVE = {
    Presence.PRESENT: Presence.LEAVING,
    Presence.AWAY: Presence.LEFT,
    Presence.LOST: Presence.RETIRED,
}
_ON_GIVE_UP = {Presence.AWAY: Presence.LOST, Presence.LEFT: Presence.RETIRED}


class RosterVersion(Struct, frozen=True):
    """The epoch rises with a new target and with a shutdown, and each time restarts the version.

    The version rises with each join and each exit, and when a lost worker is no longer listed.
    """

    epoch: int = 0
    version: int = 0
    target: int = 0


class WorkerRecord(Struct, frozen=True, omit_defaults=True):
    """What is stored of a worker."""

    profile: Profile
    until: float | None = None
    draining: bool = False
    lost: bool = False
    drained_to_disband: bool = False
    """Whether it is draining only because the cluster is stopping. That ends with the process."""
    absent: bool = False
    """Whether this is the record of an absence."""
    lost_since: float | None = None
    """For an absence that is listed as lost, when contact ended."""


class Worker:
    def __init__(self, record: WorkerRecord, number: int) -> None:
        self.number: Final = number
        """It rises with each worker that is added, and is not stored."""
        self.profile = record.profile
        self.identity: Final = record.profile.identity
        self.name: Final = record.profile.name
        self.traits: Final = Traits(record.profile, inf if record.until is None else record.until)
        self.traits.set_closed(record.draining)
        self.presence = Presence.UNCONFIRMED if record.lost else Presence.PRESENT
        self.ready = True
        """Whether orders reach it, and it will carry them out."""
        self.away_since: float | None = None
        self.hung_up = False
        """Whether contact ended with its connection being closed, and not with silence."""
        self.back_at = -inf
        """When it last came back into contact."""
        self.restart_grace_until = -inf
        """Nothing of this worker's is given up before then."""
        self.restarting = False
        """Whether it has been told to restart, and has not said `Hello` since."""
        self.draining = record.draining
        self.drained_to_disband = record.drained_to_disband
        self.quarantined_until: float | None = None
        self.awaits: frozenset[str] = frozenset()
        """The workers that were cut off with it. It gets no new work until they are back too."""
        self.awaits_until = -inf
        self.idle_since: float | None = None
        self.gpu_holders: Mapping[str, GpuHolder] = {}
        """The GPUs that are in use by processes that Headway did not start."""
        self.gpu_problems = GpuProblems()
        self.spare_memory: int | None = None
        """How much more its tasks could take, as it last measured that."""
        self.crash_suspects: int | None = None
        """If it or a deputy went unasked: how many of their tasks had killed others before."""

    @property
    def record(self) -> WorkerRecord:
        until = self.traits.until if self.traits.until < inf else None
        return WorkerRecord(
            self.profile,
            until=until,
            draining=self.draining,
            lost=self.lost,
            drained_to_disband=self.drained_to_disband,
        )

    @property
    def leaving(self) -> bool:
        return self.presence in (Presence.LEAVING, Presence.LEFT, Presence.RETIRED)

    @property
    def lost(self) -> bool:
        """Whether it is off the roster, because it has left or has been given up."""
        return self.presence in (Presence.UNCONFIRMED, Presence.LOST, Presence.RETIRED)

    @property
    def state(self) -> WorkerState:
        if self.away_since is not None:
            return WorkerState.LOST if self.lost else WorkerState.AWAY
        if self.leaving:
            return WorkerState.LEAVING
        if self.draining:
            return WorkerState.DRAINING
        return WorkerState.READY if self.quarantined_until is None else WorkerState.SET_ASIDE

    def holders_of(self, gpus: Iterable[str]) -> tuple[base.GpuHolder, ...]:
        holders = self.gpu_holders
        return tuple(base.GpuHolder(gpu, holders[gpu].text) for gpu in gpus if gpu in holders)

    def is_used_only_by(self, account: str, gpu: str) -> bool:
        holder = self.gpu_holders.get(gpu)
        return holder is not None and holder.accounts == (account,)

    def trusted(self, now: float) -> bool:
        """Whether a promise can still rest on it. Just after a restart, every worker is away."""
        return self.ready or now < self.restart_grace_until


class Roster:
    def __init__(self, version: RosterVersion) -> None:
        self.version = version
        self.has_measured_memory = False
        """Whether any worker has reported its spare memory."""
        self._workers: dict[str, Worker] = {}
        self.workers: Final[Mapping[str, Worker]] = self._workers
        self._by_name: dict[str, Worker] = {}
        self.by_name: Final[Mapping[str, Worker]] = self._by_name
        self._away: dict[str, Worker] = {}
        self.away: Final[Mapping[str, Worker]] = self._away
        self._numbers = count()
        self._by_number: dict[int, Worker] = {}
        self.by_number: Final[Mapping[int, Worker]] = self._by_number
        self._to_review: set[int] = set()
        self._quarantined: dict[str, Worker] = {}
        self.quarantined: Final[Mapping[str, Worker]] = self._quarantined
        self._regrouping: dict[str, Worker] = {}
        self.regrouping: Final[Mapping[str, Worker]] = self._regrouping
        self._absences: dict[str, WorkerRecord] = {}
        self.absences: Final[Mapping[str, WorkerRecord]] = self._absences
        """By name."""
        self.cpus = 0
        self.gpus = 0
        self.has_priorities = False
        self.shutting_down = False
        """Whether the server is stopping, so that nothing more is started or planned."""
        self.disbanding = False
        """Whether the cluster is stopping, so that the workers that joined it are sent away."""
        self.dismissed_local = ""
        """The name of the local worker, if it was sent away and is not to be started again."""
        self._changed: dict[str, Worker | None] = {}
        self._changed_absences: set[str] = set()
        self._stored_version = version

    def __getitem__(self, identity: str) -> Worker:
        return self._workers[identity]

    def find(self, name: str) -> Worker:
        if (worker := self._by_name.get(name)) is None or worker.lost:
            raise RefusalError(refusals.NoSuchWorker(name))
        return worker

    def matching(self, names: tuple[str, ...]) -> Iterator[Worker]:
        """The workers with any of these names, labels or racks. With none given, all."""
        return (x for x in self._workers.values() if not names or x.traits.is_among(names))

    def ready_among(self, timelines: Iterable[WorkerTimeline]) -> list[WorkerTimeline]:
        return [timeline for timeline in timelines if self._workers[timeline.worker].ready]

    def reaches(self, lease: Lease) -> bool:
        """Whether new terms would get to all of a lease's workers."""
        return all(self._workers[place.worker].ready for place in lease.places)

    def out_of_contact_since(self, identity: str, name: str) -> float | None:
        """None for a worker that is in contact, or is not listed."""
        absence = self._absences.get(name)
        if absence and absence.profile.identity == identity:
            return absence.lost_since
        return self._away[identity].away_since if identity in self._away else None

    # Coming and going

    def add(self, record: WorkerRecord) -> Worker:
        worker, profile = Worker(record, next(self._numbers)), record.profile
        self._workers[worker.identity] = self._by_name[worker.name] = worker
        self._by_number[worker.number] = worker
        self._to_review.add(worker.number)
        self.has_priorities |= profile.priority != 0
        self.cpus += profile.offer.cpus
        self.gpus += len(profile.offer.gpus)
        return worker

    def remove(self, worker: Worker) -> None:
        del self._workers[worker.identity]
        if self._by_name[worker.name] is worker:
            del self._by_name[worker.name]
        self._away.pop(worker.identity, None)
        del self._by_number[worker.number]
        self._to_review.add(worker.number)
        self._quarantined.pop(worker.identity, None)
        self._regrouping.pop(worker.identity, None)
        self.cpus -= worker.profile.offer.cpus
        self.gpus -= len(worker.profile.offer.gpus)
        self._changed[worker.identity] = None

    def on_hello(self, worker: Worker, leaving: bool, now: float) -> None:
        if worker.lost:
            absence = self._absences.get(worker.name)
            self.set_draining(worker, absence is not None and absence.draining)
            self._forget_absence(worker.name)
            if self.disbanding and worker.profile.joined:
                self.drain_to_disband(worker)
        self._move(worker, Presence.LEAVING if leaving else Presence.PRESENT)
        worker.away_since = worker.crash_suspects = None
        worker.restart_grace_until = -inf
        worker.restarting = False
        worker.back_at = now
        self._away.pop(worker.identity, None)

    def set_process(self, worker: Worker, pid: int, version: str) -> None:
        """A worker keeps its identity when a new process adopts its deputies."""
        if (pid, version) != (worker.profile.pid, worker.profile.version):
            worker.profile = replace(worker.profile, pid=pid, version=version)
            self._changed[worker.identity] = worker

    def set_offer(self, worker: Worker, offer: Offer) -> None:
        self.gpus += len(offer.gpus) - len(worker.profile.offer.gpus)
        worker.profile = replace(worker.profile, offer=offer)
        self._changed[worker.identity] = worker

    def expect_restart(self, worker: Worker) -> None:
        worker.restarting = True

    def on_leave(self, worker: Worker) -> None:
        if not worker.leaving:
            self._move(worker, _ON_LEAVE[worker.presence])

    def on_disconnect(self, worker: Worker, now: float, hung_up: bool) -> None:
        self._move(worker, _ON_DISCONNECT[worker.presence])
        worker.away_since = now
        worker.hung_up = hung_up
        self._away[worker.identity] = worker

    def on_give_up(self, worker: Worker) -> None:
        self._move(worker, _ON_GIVE_UP[worker.presence])

    def spare(self, worker: Worker, until: float) -> None:
        worker.restart_grace_until = until

    def set_suspects(self, worker: Worker, count: int | None) -> None:
        worker.crash_suspects = count

    # Absences

    def record_absence(self, worker: Worker) -> None:
        draining = worker.draining and not worker.drained_to_disband
        lost_since = None if worker.leaving else worker.away_since
        self._set_absence(
            WorkerRecord(worker.profile, draining=draining, absent=True, lost_since=lost_since)
        )

    def restore_absence(self, absence: WorkerRecord) -> None:
        self._absences[absence.profile.name] = absence

    def set_absence_draining(self, name: str, draining: bool) -> None:
        self._set_absence(replace(self._absences[name], draining=draining))

    def unlist(self, name: str) -> None:
        """Stop showing an absent worker as lost. Its drain stays."""
        if (absence := self._absences[name]).lost_since is not None:
            self._set_absence(replace(absence, lost_since=None))
            self._raise_version()

    def remove_absence(self, name: str) -> None:
        self.unlist(name)
        self._forget_absence(name)

    def _forget_absence(self, name: str) -> None:
        if self._absences.pop(name, None):
            self._changed_absences.add(name)

    def _set_absence(self, absence: WorkerRecord) -> None:
        name = absence.profile.name
        if absence.draining or absence.lost_since is not None:
            self._absences[name] = absence
            self._changed_absences.add(name)
        else:
            self._forget_absence(name)

    # What a worker takes

    def set_draining(self, worker: Worker, draining: bool) -> None:
        worker.draining = draining
        worker.drained_to_disband = False
        _update_closed(worker)
        self._changed[worker.identity] = worker

    def drain_to_disband(self, worker: Worker) -> None:
        if not worker.draining:
            self.set_draining(worker, True)
            worker.drained_to_disband = True

    def set_quarantine(self, worker: Worker, until: float | None) -> None:
        worker.quarantined_until = until
        _update_closed(worker)
        self._to_review.add(worker.number)
        if until is None:
            self._quarantined.pop(worker.identity, None)
        else:
            self._quarantined[worker.identity] = worker

    def begin_regrouping(self, worker: Worker, others: frozenset[str], until: float) -> None:
        worker.awaits = others
        worker.awaits_until = until
        self._regrouping[worker.identity] = worker
        _update_closed(worker)

    def end_regrouping(self, worker: Worker) -> None:
        worker.awaits = frozenset()
        del self._regrouping[worker.identity]
        _update_closed(worker)

    def set_idle_since(self, worker: Worker, since: float | None) -> None:
        if since != worker.idle_since:
            worker.idle_since = since
            self._to_review.add(worker.number)

    def set_gpu_holders(self, worker: Worker, holders: Mapping[str, GpuHolder]) -> None:
        worker.gpu_holders = holders

    def set_gpu_problems(self, worker: Worker, problems: GpuProblems) -> None:
        worker.gpu_problems = problems

    def set_spare_memory(self, worker: Worker, memory: int) -> None:
        worker.spare_memory = memory
        self.has_measured_memory = True

    # The cluster as a whole

    def set_dismissed_local(self, name: str) -> None:
        self.dismissed_local = name

    def set_target(self, target: int) -> None:
        if target != self.version.target:
            self._begin_epoch(target)

    def begin_shutdown(self) -> None:
        if not self.shutting_down:
            self.shutting_down = True
            self._begin_epoch(self.version.target)

    def begin_disbanding(self) -> None:
        if not self.disbanding:
            self.disbanding = True
            self._begin_epoch(self.version.target)

    def end_disbanding(self) -> None:
        self.disbanding = False

    def copy_stop_requests_from(self, earlier: "Roster") -> None:
        """What the administrator has asked for is not stored, and must outlast a failed commit."""
        self.shutting_down = earlier.shutting_down
        self.disbanding = earlier.disbanding
        self.dismissed_local = earlier.dismissed_local

    def shift(self, seconds: float) -> None:
        self._to_review.update(self._by_number)
        for worker in self._workers.values():
            if worker.traits.until < inf:
                worker.traits.shift(seconds)
                self._changed[worker.identity] = worker
            worker.restart_grace_until += seconds
            worker.back_at += seconds
            worker.awaits_until += seconds
            if worker.away_since is not None:
                worker.away_since += seconds
            if worker.idle_since is not None:
                worker.idle_since += seconds
            if worker.quarantined_until is not None:
                worker.quarantined_until += seconds

    def take_changes(self) -> dict[str, WorkerRecord | None]:
        """By identity. An absence has a key of its own, as its worker may still be stored too."""
        changed, self._changed = self._changed, {}
        records = {identity: x.record if x else None for identity, x in changed.items()}
        for name in sorted(self._changed_absences):
            records[f"absent/{name}"] = self._absences.get(name)
        self._changed_absences.clear()
        return records

    def take_to_review(self) -> set[int]:
        """The numbers of the workers whose presence or times have changed since the last call."""
        numbers, self._to_review = self._to_review, set()
        return numbers

    def take_new_version(self) -> RosterVersion | None:
        stored, self._stored_version = self._stored_version, self.version
        return None if stored is self.version else self.version

    def _move(self, worker: Worker, presence: Presence) -> None:
        was_lost = worker.lost
        worker.presence = presence
        worker.ready = presence is Presence.PRESENT
        self._to_review.add(worker.number)
        if worker.lost != was_lost:
            self._raise_version()
            self._changed[worker.identity] = worker

    def _raise_version(self) -> None:
        self.version = replace(self.version, version=self.version.version + 1)

    def _begin_epoch(self, target: int) -> None:
        self.version = RosterVersion(epoch=self.version.epoch + 1, version=0, target=target)


def _update_closed(worker: Worker) -> None:
    is_set_aside = worker.quarantined_until is not None
    worker.traits.set_closed(worker.draining or is_set_aside or bool(worker.awaits))
