"""Moving bookings out of the way of queued jobs, during one pass over the main queue.

A booking moves only into room that is left by the pass's backfill reservations, so no job is
delayed for one that comes after it.
"""

from collections.abc import Callable, Sequence
from math import inf

from headway.core.calendar.leases import Lease, Places
from headway.core.calendar.overlay import BackfillOverlay
from headway.core.calendar.preemption import Anywhere
from headway.core.calendar.schedules import shortest_slice
from headway.core.calendar.shuffling import Shuffle, Shuffler
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.policies import HostPolicy
from headway.core.promises.moves import BookingMover
from headway.core.reasons.moves import LetJobStart
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.model.jobs import Preempt
from headway.model.resources import Needs

MAX_EFFORT = 10_000
"""A pass moves nothing more once it has looked at so many places since its last move."""


class MakingWay:
    def __init__(self, mover: BookingMover, overlay: BackfillOverlay, policy: HostPolicy) -> None:
        self._mover = mover
        self._calendar = mover.calendar
        self._overlay = overlay
        self._policy = policy
        self._latest: tuple[int, Shuffler] | None = None
        """The shuffler in use, with the version of the overlay that it was made for."""
        self._former_effort = 0
        self._effort_of_trying = 0

    def to_start(
        self,
        group: Group,
        hosts: Sequence[WorkerTimeline],
        lease_on: Callable[[Places], Lease | None],
    ) -> Lease | None:
        """A lease that starts now in room that bookings had. They move only if there is one."""
        if not self._mover.in_the_way(hosts, -inf, inf):
            return None
        shuffler = self._shuffler()
        if self._former_effort + shuffler.effort > MAX_EFFORT:
            return None
        shuffle = self._shuffle_to_start(shuffler, group, hosts)
        if not (shuffle and shuffle.moves):
            return None
        with self._calendar.trial() as trial:
            self._make(shuffle)
            trial.keep_if(lease := lease_on(shuffle.places))
        if lease:
            self._record(group.job)
        else:
            self._overlay.follow(shuffle.moves, -1)
        return lease

    def could_start(self, group: Group, hosts: Sequence[WorkerTimeline]) -> bool:
        """Whether `to_start` might find room. It moves nothing, and has an effort of its own."""
        if not self._mover.in_the_way(hosts, -inf, inf):
            return False
        if self._effort_of_trying > MAX_EFFORT:
            return True
        shuffler = self._mover.shuffler(self._overlay.unclaimed)
        shuffle = self._shuffle_to_start(shuffler, group, hosts)
        self._effort_of_trying += shuffler.effort
        return bool(shuffle and shuffle.moves)

    def to_reserve(self, group: Group, timelines: Sequence[WorkerTimeline], before: float) -> bool:
        """Move bookings if a job's backfill reservation can then begin `before` some time."""
        now, shape, span = self._mover.clock.now, group.shape, group.least_span
        if not self._mover.in_the_way(timelines, now, before + span):
            return False
        request = Anywhere(shape, timelines, self._policy)
        found = self._shuffler().earliest(shape, request, now, span, before)
        if not (found and (shuffle := found[1]).moves):
            return False
        self._make(shuffle)
        self._record(group.job)
        return True

    def _shuffle_to_start(
        self, shuffler: Shuffler, group: Group, hosts: Sequence[WorkerTimeline]
    ) -> Shuffle | None:
        """Room for a task to run to its limit or, failing that, to keep all but its CPUs."""
        request, now = Anywhere(group.shape, hosts, self._policy), self._mover.clock.now
        end, soon = now + group.span, now + shortest_slice(0)
        if shuffler.totals.hold(group.shape, -inf, end) and (
            shuffle := shuffler.make_room(request, -inf, end)
        ):
            return shuffle
        if group.job.preempt in (Preempt.AUTO, Preempt.PAUSE) and group.needs != Needs(
            group.needs.cpus
        ):
            return shuffler.make_room(request, -inf, inf, pauses_at=soon)
        return None

    def _shuffler(self) -> Shuffler:
        if self._latest and self._latest[0] != self._overlay.version:
            self._former_effort += self._latest[1].effort
            self._latest = None
        if not self._latest:
            self._latest = (self._overlay.version, self._mover.shuffler(self._overlay.unclaimed))
        return self._latest[1]

    def _make(self, shuffle: Shuffle) -> None:
        self._calendar.move(shuffle.moves)
        self._overlay.follow(shuffle.moves)

    def _record(self, job: Job) -> None:
        self._mover.record(LetJobStart(job.id))
        self._latest, self._former_effort = None, 0
