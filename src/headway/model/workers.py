"""The states of a worker, and how many workers are enough."""

from enum import StrEnum


class WorkerState(StrEnum):
    READY = "ready"
    DRAINING = "draining"
    SET_ASIDE = "set_aside"
    LEAVING = "leaving"
    AWAY = "away"
    LOST = "lost"


def quorum(target: int) -> int:
    return max(target * 3 // 4, 1)
