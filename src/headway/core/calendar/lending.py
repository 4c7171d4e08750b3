"""Making room for a quick start on one worker, by pausing tasks that go on when it is over."""

from collections.abc import Callable, Sequence
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, LeaseState
from headway.core.calendar.replanning import FreeSpace, best_schedule, replan
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.timelines import WorkerTimeline


def choose_lenders(leases: Sequence[Lease], cpus: int) -> list[Lease]:
    """A minimal set with so many CPUs, of leases that come early in the list. Empty if none has."""
    chosen = []
    for lease in leases:
        if cpus <= 0:
            break
        chosen.append(lease)
        cpus -= cpus_of(lease)
    if cpus > 0:
        return []
    for lease in chosen[::-1]:
        if cpus + cpus_of(lease) <= 0:
            chosen.remove(lease)
            cpus += cpus_of(lease)
    return chosen


def cpus_of(lease: Lease) -> int:
    return lease.places[0].needs.cpus * lease.width


def pausing_now(schedule: RunSchedule, now: float) -> RunSchedule:
    """A schedule that holds just the same, and has its worker stop the processes at once."""
    return replace(schedule, runs=((-inf, now), (now, schedule.first_stop), *schedule.runs[1:]))


def make_room(
    calendar: Calendar,
    timeline: WorkerTimeline,
    newcomer: Lease,
    lenders: Sequence[Lease],
    now: float,
    can_wait: Callable[[Lease], bool],
) -> RunSchedule | None:
    """Plan the lenders as paused until a newcomer stops, and return the newcomer's schedule.

    Call it in a trial, and keep that only if there is a schedule. The newcomer is left off the
    calendar. Leases that were planned to go on after a lender's end are put off with it.
    """
    followers = [
        lease
        for lease in timeline.leases.values()
        if lease.schedule.next_run < inf
        and lease not in lenders
        and not (lease.lent_to or lease.booking)
        and can_wait(lease)
    ]
    pauses_ahead = {lease: len(lease.schedule.gaps()) for lease in lenders}
    for lease in followers:
        calendar.amend(lease, schedule=lease.schedule.without(lease.schedule.next_run, inf))
    for lease in lenders:
        _stop(calendar, lease, now, newcomer.quick_until)

    schedule = best_schedule(calendar, newcomer, now, evict=False)
    stop = min(newcomer.quick_until, newcomer.origin + newcomer.span)
    if schedule is None or schedule.first_stop < stop:
        return None
    placeholder = replace(newcomer, schedule=schedule)
    calendar.add(placeholder)

    for lease in lenders:
        if not replan(calendar, lease, now, _spares):
            return None
        # One more pause than this would be a wait behind some promise, for as long as that lasts.
        goes_on = lease.schedule.next_run <= stop
        if not goes_on or len(lease.schedule.gaps()) > pauses_ahead[lease] + 1:
            return None
    if not all(replan(calendar, lease, now, _spares) for lease in followers):
        return None
    calendar.remove(placeholder)
    return schedule


def _spares(schedule: RunSchedule) -> bool:
    return not schedule.evicted


def _stop(calendar: Calendar, lease: Lease, now: float, until: float) -> None:
    """Have a lease hold no CPUs. One that still runs is taken to pause now."""
    with calendar.lifted(lease):
        if not lease.paused:
            calendar.assign(lease, state=LeaseState.PAUSED, ran=now - lease.origin, yields_to=0)
        memory = FreeSpace(calendar.footprints(lease)).memory_to_keep(lease.measured_memory)
        end = min(until, lease.schedule.end)
        calendar.assign(lease, schedule=RunSchedule(-inf, end, (), kept_memory=memory))
