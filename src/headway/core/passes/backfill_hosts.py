"""Where a group has room now, in one pass over a queue, and which of those workers is best."""

from collections.abc import Iterator
from itertools import islice

from headway.core.calendar import packing
from headway.core.calendar.availability import Vector
from headway.core.calendar.layout import cpus_in
from headway.core.calendar.leases import Place, Places
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution.crashes import Crashes
from headway.core.execution.inputs import Inputs
from headway.core.passes.backfill_reservations import PassReservations
from headway.core.passes.placement import Placer
from headway.core.policies import HostPolicy
from headway.core.state.group import Group
from headway.core.state.roster import Roster
from headway.model.resources import Needs

HOSTS_RANKED = 32
"""The host policy chooses among so many workers at a time."""
_ONE_CPU = Needs()


class PassHosts:
    def __init__(
        self,
        *,
        now: float,
        partition: Partition,
        reservations: PassReservations,
        placer: Placer,
        roster: Roster,
        inputs: Inputs,
        crashes: Crashes,
        policy: HostPolicy,
    ) -> None:
        self._now = now
        self._partition = partition
        self._reservations = reservations
        self._overlay = reservations.overlay
        self._placer = placer
        self._roster = roster
        self._inputs = inputs
        self._crashes = crashes
        self._policy = policy
        self.effort = 0
        """How many workers it has looked at."""

    def best_first(self, group: Group, end: float) -> Iterator[tuple[WorkerTimeline, Vector]]:
        """Where a node fits from now until `end`, best first, and what is free there."""
        roster, shape = self._roster, group.shape
        are_many = len(self._partition.open) > HOSTS_RANKED
        if are_many and roster.gpus and len(shape.nodes) == 1:
            vacancies = self._partition.vacancies
            self.effort += len(vacancies.groups())
            candidates = packing.least_wasteful_first(vacancies, shape.nodes[0][0])
            are_many = len(candidates) > HOSTS_RANKED
        else:
            candidates = self._candidates(group)
        has_favourites = shape.prefer or roster.has_priorities or group.job.spec.reads
        if are_many and has_favourites:
            near = self._placer.holders(group)
            candidates.sort(
                key=lambda x: (x.traits.preference(shape), x.worker not in near, -x.traits.priority)
            )
        with_room = self._with_room_among(group, candidates)
        while batch := list(islice(with_room, max(HOSTS_RANKED, shape.count))):
            self._reservations.make(before=group.job)
            free = [(timeline, self._overlay.free_until(timeline, end)) for timeline in batch]
            free = [(timeline, amounts) for timeline, amounts in free if cpus_in(amounts)]
            yield from packing.ranked(self._policy, shape, self._now, free)

    def with_room(self, group: Group) -> Iterator[WorkerTimeline]:
        """The workers that take a group, and have room for one of its nodes at this instant."""
        return self._with_room_among(group, self._candidates(group))

    def _candidates(self, group: Group) -> list[WorkerTimeline]:
        """The open timelines or, where it pays to find them first, only those with room."""
        partition = self._partition
        if len(partition.open) <= HOSTS_RANKED or group.needs == _ONE_CPU:
            return [*partition.open.values()]
        self.effort += len(partition.vacancies.groups())
        return packing.with_room_now(partition.vacancies, group.shape)

    def _with_room_among(
        self, group: Group, candidates: list[WorkerTimeline]
    ) -> Iterator[WorkerTimeline]:
        roster, shape = self._roster, group.shape
        self.effort += len(candidates)
        return (
            timeline
            for timeline in candidates
            if packing.most_nodes(shape, timeline, timeline.free_now)
            and timeline.takes(shape)
            and roster[timeline.worker].ready
        )

    def place(self, group: Group, timeline: WorkerTimeline, end: float) -> Places:
        """A place for one task of one node, or none."""
        layout, free = timeline.layout, self._overlay.free_until(timeline, end)
        if not layout.slots(free, group.needs):
            return ()
        if self._crashes.must_keep_apart(group, timeline.worker):
            return ()
        needs = layout.sized(group.needs)
        gpus = layout.lasting_gpus(free, needs, timeline.free, end)
        return (Place(timeline.worker, needs, gpus),)

    def place_gang(self, group: Group, end: float) -> Places | None:
        must_keep_apart = self._crashes.must_keep_apart
        hosts = (
            host
            for host in self.best_first(group, end)
            if not must_keep_apart(group, host[0].worker)
        )
        if group.job.spec.reads:
            free = dict(hosts)
            hosts = ((x, free[x]) for x in self._inputs.nearest_first(group, [*free]))
        return packing.pack(group.shape, hosts)
