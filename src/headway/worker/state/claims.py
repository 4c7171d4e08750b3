"""How far a worker believes a deputy, which is a process of some user's.

It may speak of its own leases, jobs, probes and steps, and of times at which it had them.
"""

from msgspec.structs import replace

from headway.model.messages import Ended, Leaving, Lost, Output, ProbeReply, Started, StepReply
from headway.worker.state.deputies import Deputy
from headway.worker.state.events import Abandon, Collect
from headway.worker.state.protocol import AttemptsMeasured, FromDeputyItem, Logged

_MAX_LOGGED_CHARACTERS = 10_000


def believed(
    deputy: Deputy, items: list[FromDeputyItem], now: float, wall_time: float
) -> list[FromDeputyItem]:
    if not deputy.account.guest:  # The worker's own account could as well change the worker.
        return items
    jobs = {lease.job for lease in deputy.leases.values()}
    return [_corrected(deputy, x, now, wall_time) for x in items if _is_its_own(deputy, jobs, x)]


def _is_its_own(deputy: Deputy, jobs: set[int], item: FromDeputyItem) -> bool:
    match item:
        case Started() | Ended():
            lease = deputy.leases.get(item.lease)
            ends = item.ends if isinstance(item, Ended) else ()
            return lease is not None and all(x.job == lease.job for x in (item, *ends))
        case Output():
            return item.job in jobs
        case Collect() | Abandon():
            return item.key.job in jobs
        case ProbeReply():
            return item.id in deputy.probes
        case Logged() | Leaving() | AttemptsMeasured():
            return True
        case StepReply():
            return item.id in deputy.step_calls
        case Lost():
            return False
    return item.lease in deputy.leases


def _corrected(
    deputy: Deputy, item: FromDeputyItem, now: float, wall_time: float
) -> FromDeputyItem:
    if isinstance(item, Started | Ended):
        earliest = wall_time - (now - deputy.leases[item.lease].granted)
        if isinstance(item, Started):
            return replace(item, at=_clamp(item.at, earliest, wall_time))
        started = _clamp(item.outcome.started, earliest, wall_time)
        ended = _clamp(item.outcome.ended, started, wall_time)
        outcome = replace(item.outcome, started=started, ended=ended, partial_outputs=None)
        return replace(item, outcome=outcome)
    if isinstance(item, AttemptsMeasured):
        jobs = {lease.job for lease in deputy.leases.values()}
        return AttemptsMeasured([(key, use) for key, use in item.attempts if key.job in jobs])
    if isinstance(item, ProbeReply):
        return ProbeReply(item.id, item.shared)
    if isinstance(item, Logged):
        # Indented, so that no line of it can pass for the worker's own.
        lines = "\n    ".join(item.text[:_MAX_LOGGED_CHARACTERS].splitlines())
        return Logged(f"The deputy of {deputy.account.name} logged: {lines}")
    return item


def _clamp(time: float, earliest: float, latest: float) -> float:
    """In this order, a time that is not a number becomes the latest."""
    return max(earliest, min(latest, time))
