"""Slurm's states and reasons for Headway's."""

from enum import StrEnum

from headway import Failure, State


class JobState(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    COMPLETING = "COMPLETING"
    COMPLETED = "COMPLETED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    TIMEOUT = "TIMEOUT"
    NODE_FAIL = "NODE_FAIL"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"

    @property
    def code(self) -> str:
        """OUT_OF_MEMORY is `F`, since neither Nextflow nor Parsl knows `OOM`."""
        return "F" if self is JobState.OUT_OF_MEMORY else _CODES[self]


ACTIVE = frozenset({JobState.RUNNING, JobState.SUSPENDED, JobState.COMPLETING})
UNFINISHED = ACTIVE | {JobState.PENDING}

_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "OUT_OF_MEMORY": "OOM",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REQUEUED": "RQ",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
STATE_NAMES = tuple(_CODES)
"""All that a filter may name. No job is ever in those that `JobState` lacks."""

_FAILURES: dict[Failure | None, tuple[JobState, str]] = {
    Failure.EXIT: (JobState.FAILED, "NonZeroExitCode"),
    Failure.SIGNAL: (JobState.FAILED, "JobLaunchFailure"),
    Failure.START: (JobState.FAILED, "JobLaunchFailure"),
    Failure.TIME: (JobState.TIMEOUT, "TimeLimit"),
    Failure.MEMORY: (JobState.OUT_OF_MEMORY, "OutOfMemory"),
    Failure.LOST: (JobState.NODE_FAIL, "NodeDown"),
}

HELD = "JobHeldUser"
DEPENDENCY = "Dependency"
BEGIN_TIME = "BeginTime"
NO_REASON = "None"

_WAITS: dict[str | None, str] = {
    "paused_by_user": HELD,
    "dependency": DEPENDENCY,
    "dependency_to_fail": DEPENDENCY,
    "dependency_to_start": DEPENDENCY,
    "dependency_on_task": DEPENDENCY,
    "partner": DEPENDENCY,
    "singleton": DEPENDENCY,
    "not_before": BEGIN_TIME,
    "max_parallel": "JobArrayTaskLimit",
    "awaits_booking": "Reservation",
    "awaits_room_in_booking": "Reservation",
    "outlasts_booking": "Reservation",
    "kept_for_another": "Priority",
    "no_backfilling": "Priority",
    "promised_too_soon": "Priority",
    "no_workers": "ReqNodeNotAvail",
    "workers_excluded": "ReqNodeNotAvail",
    "awaits_worker": "ReqNodeNotAvail",
    "worker_away": "NodeDown",
    "awaits_silent_worker": "NodeDown",
    "no_worker_large_enough": "BadConstraints",
    "about_to_start": NO_REASON,
    "next_on_worker": NO_REASON,
    "staging": NO_REASON,
    "being_requeued": NO_REASON,
    "awaits_cancel": NO_REASON,
    None: NO_REASON,
}
"""By `reason_code`. Any other wait is for resources."""


def parse_state(text: str) -> str:
    """The name of a state, from its name or its code. Raises ValueError for anything else."""
    for name, code in _CODES.items():
        if text.upper() in (name, code):
            return name
    raise ValueError(text)


def of_waiting(reason_code: str | None) -> tuple[JobState, str]:
    return JobState.PENDING, _WAITS.get(reason_code, "Resources")


def of_finished(state: State, failure: Failure | None) -> tuple[JobState, str]:
    """A skipped task is what Slurm makes of one under `kill_invalid_depend`."""
    match state:
        case State.SUCCEEDED:
            return JobState.COMPLETED, NO_REASON
        case State.CANCELLED:
            return JobState.CANCELLED, NO_REASON
        case State.SKIPPED:
            return JobState.CANCELLED, "DependencyNeverSatisfied"
        case _:
            return _FAILURES.get(failure, (JobState.FAILED, "SystemFailure"))
