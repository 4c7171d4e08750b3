"""What stands in the way of a booking, a deadline or an immediate start."""

from math import inf

from headway.core.reasons import obstacles
from headway.core.reasons.base import Occupant
from headway.model.resources import describe_amount, describe_room
from headway.model.units import format_duration, listed, plural
from headway.model.wording import worded
from headway.text.base import TimeWriter, command_hint, describe_holders, describe_occupant, only
from headway.text.fit import describe_nowhere

_MOST_NAMED = 3


def name_victim(victim: obstacles.Victim) -> str:
    return f"job {victim.job}" if victim.index is None else f"task {victim.job}.{victim.index}"


def describe_obstacle(obstacle: obstacles.Obstacle, time: TimeWriter) -> str:
    match obstacle:
        case obstacles.NeedsForce(victims):
            names = [
                f"{name_victim(x)} of {x.user} (running for {format_duration(x.ran_seconds)})"
                for x in victims
            ]
            remedy = command_hint("To do that, add --force.")
            return f"It would restart {listed(names, _MOST_NAMED)}.{remedy}"
        case obstacles.LifetimeEnds(worker, at):
            return f"The lifetime of {worker} ends at {time(at)}."
        case obstacles.Crowded(start, end, owners):
            names = [_name_with_owner(occupant, user) for occupant, user in owners.items()]
            return (
                f"Too little is free {_interval(start, end, time)}, or can be made free, "
                f"beside {listed(names, 5)}."
            )
        case obstacles.Held():
            return _describe_held(obstacle, time)
        case obstacles.GpusHeld(worker, gpus, start, end):
            subject = (
                f"GPUs {','.join(gpus)} of {worker} are"
                if len(gpus) > 1
                else f"GPU {gpus[0]} of {worker} is"
            )
            interval = _interval(start, end, time)
            return f"{subject} not free {interval} ({_list_holders(obstacle, 'gpus', time)})."
        case obstacles.PromisedAfterBooking(booking, worker, occupant, user, start, free_seconds):
            text = (
                f"What b{booking} has on {worker} is promised to "
                f"{_name_with_owner(occupant, user)} from {time(start)}."
            )
            if free_seconds >= 1:
                text += f" It can be extended by {format_duration(free_seconds)} at most."
            return text
        case obstacles.TakesTooLong(tasks, seconds, staging_seconds):
            subject = "It" if tasks == 1 else f"Its {plural(tasks, 'task')}"
            limits = _at_full_limits()
            if staging_seconds:
                limits += f", and {format_duration(staging_seconds)} to fetch inputs"
            return f"{subject} may take {format_duration(seconds)}, {limits}."
        case obstacles.BookingBeginsLate(booking, start, seconds):
            return (
                f"b{booking} begins at {time(start)}, and the job may then take "
                f"{format_duration(seconds)}, {_at_full_limits()}."
            )
        case obstacles.BookingEndsTooSoon(booking, end, needed_until, dependency):
            subject = f"It waits for job {dependency}, which" if dependency else "It"
            remedy = command_hint(
                "Make that longer with `headway extend`."
                if dependency
                else "Make that longer with `headway extend`, or leave out --in."
            )
            return (
                f"{subject} may run until {time(needed_until)}, and must fit in b{booking}, which "
                f"ends at {time(end)}.{remedy}"
            )
        case obstacles.DependenciesEndLate(jobs, end):
            late = f"may not end until {time(end)}" if end < inf else "cannot be planned"
            return (
                f"It waits for {listed([f'job {id}' for id in jobs], _MOST_NAMED)}, which {late}."
            )
        case _:
            return describe_nowhere(obstacle)


def _at_full_limits() -> str:
    return worded("at the full --time and --grace", page="at its full time limit and grace")


def _name_with_owner(occupant: Occupant, user: str) -> str:
    return f"{describe_occupant(occupant)} of {user}"


def _list_holders(held: obstacles.Held | obstacles.GpusHeld, kind: str, time: TimeWriter) -> str:
    holders = describe_holders(held.foreign_holders)
    # The tasks of one job often hold the same for as long, and are then named once.
    holdings = {(x.occupant, x.amount, x.notice, _whole_seconds(x)): x for x in held.holdings}
    count = len(holders) + len(holdings)
    del holders[_MOST_NAMED:]
    for holding in [*holdings.values()][: _MOST_NAMED - len(holders)]:
        holders.append(_describe_holding(holding, kind, time))
    if count > _MOST_NAMED:
        holders.append(f"{count - _MOST_NAMED:,} more")
    return "; ".join(holders)


def _describe_held(held: obstacles.Held, time: TimeWriter) -> str:
    interval = _interval(held.start, held.end, time)
    needed = describe_amount(held.kind, held.needed, held.each_gpu)
    free = describe_room(held.kind, held.free, held.each_gpu)
    place = f"b{held.booking} on {held.worker}" if held.booking else held.worker
    return (
        f"It needs {needed}, and {interval} {place} has "
        f"{only(held.free)}{free} free ({_list_holders(held, held.kind, time)})."
    )


def _whole_seconds(holding: obstacles.Holding) -> float | None:
    """The end of a holding, as far as its description shows that."""
    return holding.until // 1 if holding.notice is None and holding.until < inf else None


def _describe_holding(holding: obstacles.Holding, kind: str, time: TimeWriter) -> str:
    holder = _name_with_owner(holding.occupant, holding.user)
    holds = f"{holder} holds {describe_amount(kind, holding.amount)}"
    if holding.notice is not None:
        return f"{holds} and needs {format_duration(holding.notice)} of notice"
    if holding.until < inf:
        return f"{holds} until {time(holding.until)}"
    return f"{holds} with no time limit" if holding.occupant.kind == "job" else holds


def _interval(start: float, end: float, time: TimeWriter) -> str:
    return f"from {time(start)} to {time(end)}" if end < inf else f"from {time(start)} on"
