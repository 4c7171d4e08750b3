"""Which stretches of a long queue a pass can skip, since their jobs' turns would change nothing.

A turn matters if the job can start, or would have room kept for it. Both are tried for imaginary
jobs with the least demands of a stretch, by the same rules as for real ones.
"""

from collections.abc import Iterator

from headway.core.calendar.leases import Places
from headway.core.calendar.schedules import shortest_slice
from headway.core.calendar.timelines import Partition
from headway.core.execution.launcher import Launcher
from headway.core.passes.backfill_hosts import PassHosts
from headway.core.passes.backfill_reservations import PassReservations
from headway.core.passes.backfill_schedules import PassSchedules
from headway.core.state.demands import Demand, Demands, Kind, stand_in
from headway.core.state.group import Group

MAX_EFFORT = 20_000
"""Nothing more is skipped once so many workers were looked at with no change to the calendar."""


class PassSkipping:
    def __init__(
        self,
        *,
        now: float,
        partition: Partition,
        reservations: PassReservations,
        hosts: PassHosts,
        schedules: PassSchedules,
        launcher: Launcher,
    ) -> None:
        self._now = now
        self._partition = partition
        self._reservations = reservations
        self._hosts = hosts
        self._schedules = schedules
        self._launcher = launcher
        self._worth_room: dict[tuple[Kind, Demand], bool] = {}
        self._starts: dict[tuple[Kind, Demand], bool] = {}
        """Whether each could start, at one version of the overlay."""
        self._version = -1
        self._effort_at_version = 0
        self.effort = 0
        """The part of the efforts of `hosts` and `schedules` that went into imaginary jobs."""

    def wanted(self, demands: Demands) -> bool:
        if self._reservations.awaited:
            return True
        keeps_room = self._reservations.would_keep_more()
        for kind, least in demands.items():
            if kind is None:
                return True
            for demand in least:
                if keeps_room and self._is_worth_room(kind, demand):
                    return True
                if self._could_start(kind, demand):
                    return True
        return False

    def _is_worth_room(self, kind: Kind, demand: Demand) -> bool:
        if (worth := self._worth_room.get((kind, demand))) is None:
            worth = self._reservations.is_worth_room(stand_in(kind, demand))
            self._worth_room[kind, demand] = worth
        return worth

    def _could_start(self, kind: Kind, demand: Demand) -> bool:
        if self._version != (version := self._reservations.overlay.version):
            self._version, self._effort_at_version = version, self.effort
            self._starts.clear()
        if (starts := self._starts.get((kind, demand))) is None:
            if self.effort - self._effort_at_version > MAX_EFFORT:
                return True
            before = self._hosts.effort + self._schedules.effort
            starts = self._starts[kind, demand] = self._has_room(stand_in(kind, demand))
            self.effort += self._hosts.effort + self._schedules.effort - before
        return starts

    def _has_room(self, group: Group) -> bool:
        """The ways in which a pass starts a task: to its limit, in a gap, or by moving bookings."""
        if group.cpus > self._partition.free_cpus:
            return False
        if not any(self._hosts.with_room(group)):
            return False
        if self._starts_until(group, self._now + group.span):
            return True
        if group.may_be_cut and self._starts_until(group, self._now + shortest_slice(0)):
            return True
        making_way = self._reservations.making_way
        return making_way is not None and making_way.could_start(
            group, [*self._hosts.with_room(group)]
        )

    def _starts_until(self, group: Group, end: float) -> bool:
        is_whole = end == self._now + group.span
        for places in self._places(group, end):
            proposal = self._launcher.propose(group, places, self._now)
            if is_whole and not proposal.booking:
                return True
            if self._schedules.scheduled(group.job, proposal, may_yield=True):
                return True
        return False

    def _places(self, group: Group, end: float) -> Iterator[Places]:
        if group.shape.count == 1:
            hosts = self._hosts.best_first(group, end)
            yield from filter(None, (self._hosts.place(group, x, end) for x, _ in hosts))
        elif places := self._hosts.place_gang(group, end):
            yield places
