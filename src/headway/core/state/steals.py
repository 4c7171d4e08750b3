"""Requests for tasks in a lane's queue, and the tasks that such requests have freed."""

from collections.abc import Collection, Mapping
from math import inf
from typing import Final, NamedTuple

from headway.core.reasons.story import Stolen
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.tasks import Stage


class StealRequest(NamedTuple):
    job: int
    lane: int
    thief: str
    tasks: list[int]
    asked: float


class StolenTask(NamedTuple):
    """A task that is ready again, and is set aside for its thief until the turn ends."""

    thief: str
    reason: Stolen


class Steals:
    def __init__(self) -> None:
        self._last_id = 0
        self._requests: dict[int, StealRequest] = {}
        self.requests: Final[Mapping[int, StealRequest]] = self._requests
        """The requests that have not been answered."""
        self._stolen: dict[Group, dict[int, StolenTask]] = {}
        self.groups: Final[Collection[Group]] = self._stolen.keys()
        """The groups that have had tasks set aside in this turn."""
        self._resting_until: dict[int, float] = {}

    def stolen_of(self, group: Group) -> Mapping[int, StolenTask]:
        return self._stolen.get(group, {})

    def ready_for(self, group: Group, worker: str) -> int:
        """How many of a group's ready tasks are not set aside for another worker."""
        if group not in self._stolen:
            return group.ready
        return group.ready - sum(task.thief != worker for task in self._stolen[group].values())

    def may_steal(self, job: Job, now: float) -> bool:
        return now >= self._resting_until.get(job.id, -inf)

    def add_request(self, request: StealRequest) -> int:
        self._last_id += 1
        self._requests[self._last_id] = request
        return self._last_id

    def take_request(self, id: int) -> StealRequest | None:
        return self._requests.pop(id, None)

    def set_aside(self, group: Group, index: int, task: StolenTask) -> None:
        self._stolen.setdefault(group, {})[index] = task

    def claim(self, group: Group, index: int) -> StolenTask | None:
        return self._stolen[group].pop(index, None)

    def drop_cancelled(self) -> None:
        """A task may have been cancelled since its victim gave it up."""
        for group, stolen in self._stolen.items():
            for index in [x for x in stolen if group.job.tasks.stage(x) is not Stage.READY]:
                del stolen[index]

    def release_unclaimed(self, now: float, rest_seconds: float) -> list[int]:
        """Let any worker have what a thief could not take. Returns those jobs, which now rest."""
        ids = [group.job.id for group, stolen in self._stolen.items() if stolen]
        self._stolen.clear()
        if ids:
            resting = {id: until for id, until in self._resting_until.items() if until > now}
            self._resting_until = resting | dict.fromkeys(ids, now + rest_seconds)
        return ids

    def shift(self, seconds: float) -> None:
        self._requests.clear()
        self._resting_until = {id: until + seconds for id, until in self._resting_until.items()}
