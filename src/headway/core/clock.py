"""What a step of the wall clock means.

Whatever has begun keeps its length, so its times move with the clock. Whatever has not was promised
for a time of day, and is planned again for that time.
"""

from math import inf

from msgspec.structs import replace

from headway.core.alarms import Subject
from headway.core.planning.timeline import on_grid
from headway.core.world import World
from headway.model.jobs import BookingState


def step(world: World, by: float) -> None:
    calendar, by = world.calendar, on_grid(by)
    leases, planned = list(calendar.leases.values()), list(calendar.planned.values())
    for entry in planned:
        calendar.unplan(entry)
    for lease in leases:
        calendar.remove(lease)
    for column in calendar.columns.values():
        if column.traits.until < inf:
            column.traits.until += by
            column.timeline, column.floor = column.idle(), column.idle()
            world.save_worker(world.roster.workers[column.worker])
    for lease in leases:
        lease.origin, lease.booked_until = lease.origin + by, lease.booked_until + by
        lease.paused_at, lease.staged_by = lease.paused_at + by, lease.staged_by + by
        lease.tasks = {index: at and at + by for index, at in lease.tasks.items()}
        lease.course = lease.course.shifted(by)
        calendar.add(lease)
        world.save(lease)
    for booking in world.bookings.values():
        if booking.state is BookingState.ACTIVE:
            booking.start, booking.end = booking.start + by, booking.end + by
            world.actions.changes.bookings[booking.id] = booking
        world.alarms.set(Subject.BOOKING, booking.id, -inf)
    for entry in planned:
        active = entry.booking and world.bookings[entry.booking].state is BookingState.ACTIVE
        if active or (entry.job and world.jobs[entry.job].spec.immediate):
            calendar.restore(replace(entry, course=entry.course.shifted(by)))
    for worker in world.roster.workers.values():
        worker.spared_until += by
        if worker.away_since is not None:
            worker.away_since += by
        if worker.idle_since is not None:
            worker.idle_since += by
        if worker.aside_until is not None:
            worker.aside_until += by
    for store in world.catalog.stores.values():
        store.coming, store.busy_until = {}, -inf
    for job in world.jobs.values():
        job.awaits_data_since, job.steal_after = job.awaits_data_since + by, job.steal_after + by
    world.began, world.pool.review_at = world.began + by, -inf
    for standing in world.pool.sites.values():
        standing.next_step = -inf
        standing.record.setbacks = [
            replace(x, at=x.at + by, retry_at=x.retry_at + by) for x in standing.record.setbacks
        ]
        world.save_site(standing)
    for pilot in world.pool.pilots.values():
        pilot.asked, pilot.since = pilot.asked + by, pilot.since + by
        pilot.joined = pilot.joined and pilot.joined + by
        world.actions.changes.pilots[pilot.id] = pilot
    world.pool.needed_at.clear()
    world.thefts.clear()
    world.holds.clear()
    world.doubted_jobs.update(world.jobs)
