"""The scheduler: `handle(events, now) -> actions`.

It reads no clock, does no I/O and draws no random number, so the same events at the same times
always give the same actions. A call has four steps:

1. What has happened: the time that has passed, and then the events, in order.
2. Promises: each that may have been disturbed is planned again, or marked as at risk.
3. What is free goes to planned tasks, then to leases that were cut short, then to the queues.
   Workers that are still idle may steal, and tasks that still wait may call for pilots.
4. What changed on the calendar is sent to the workers and stored, and alarms are set.
"""

import gc
from collections.abc import Container, Iterable
from math import inf

from headway.core import clock, reports, requests
from headway.core.alarms import Subject
from headway.core.dependencies import settle
from headway.core.dispatch import prefetching, stealing
from headway.core.dispatch.dispatcher import Pass
from headway.core.dispatch.pledged import start_planned
from headway.core.dispatch.relief import relieve
from headway.core.events import (
    Actions,
    Changes,
    ClockStepped,
    Disbanded,
    Disconnected,
    Event,
    PilotNews,
    Reported,
    Shared,
    Snapshot,
    Unarchive,
)
from headway.core.invariants import check_invariants
from headway.core.jobs import Job
from headway.core.membership import absence, dismissal, joining, outcasts, suitability
from headway.core.pilots import demand, lifecycle
from headway.core.pilots.pool import Pool
from headway.core.planning.leases import LATE_SECONDS, Lease, Planned
from headway.core.planning.policies import Policies
from headway.core.planning.timeline import TICK_SECONDS, on_grid
from headway.core.planning.usage import Use
from headway.core.promises import coverage, deadlines, seats
from headway.core.world import World
from headway.model.errors import HeadwayError
from headway.model.jobs import BookingState, Promise

_DEFAULT_POLICIES = Policies()


def collect_garbage_seldom() -> None:
    """For drivers. Planning makes many objects and few cycles, and a full collection is slow."""
    gc.set_threshold(20_000, 20, 50)


class Scheduler:
    def __init__(
        self,
        snapshot: Snapshot,
        now: float,
        policies: Policies = _DEFAULT_POLICIES,
        present: Container[str] = (),
    ) -> None:
        """Start from what was stored. A worker that is not `present` is away until its `Hello`."""
        world = self.world = World(snapshot.counters, snapshot.edition, on_grid(now), policies)
        world.roster.run_as_user = snapshot.run_as_user
        world.pool = Pool(snapshot.sites, snapshot.pilots)
        for member in snapshot.workers:
            joining.enrol(world, member)
        self._add_jobs(snapshot.jobs)
        self._restore_calendar(snapshot)
        for identity in list(world.roster.workers):
            if identity not in present:
                absence.disconnect(world, identity, spared=True)
        for job in snapshot.jobs:
            if job.progress.promise in (Promise.PLANNED, Promise.AT_RISK):
                deadlines.pledge(world, job, coverage.group_of(world, job))
                world.alarms.set(Subject.JOB, job.id, world.now)
        for job in snapshot.jobs:
            world.requeue(job)
            if job.id not in world.pledges:
                self._set_job_alarm(job)
        self._archive(snapshot.jobs)

    def handle(self, events: Iterable[Event], now: float) -> Actions:
        world, events = self.world, list(events)
        world.now = on_grid(now)
        actions = world.actions = Actions(Changes(world.counters))
        if events and isinstance(events[0], ClockStepped):
            clock.step(world, events[0].by)
        self._ring_alarms()
        visitors = [job for event in events for job in self._apply(event)]
        absence.give_up_overdue(world)
        outcasts.release_those_due(world)

        seats.upkeep(world)
        deadlines.upkeep(world)
        deadlines.trim_plans(world)

        stealing.drop_void(world)
        start_planned(world)
        relieve(world)
        for job in actions.changes.jobs.values():
            world.requeue(job)
        if world.queues[0].flooded:  # Its order then rests on what each user holds by now.
            for id, lease in actions.changes.leases.items():
                self._account(id, lease)
        if not world.shutting_down:
            self._serve_queues()
        stealing.release_unclaimed(world)
        deadlines.trim_plans(world)

        if world.pool.sites or world.pool.pilots:
            demand.upkeep(world)
        dismissal.upkeep(world)
        self._flush_calendar()
        prefetching.send_ahead(world)
        for job in actions.changes.jobs.values():
            world.requeue(job)
            self._set_job_alarm(job)
            actions.changes.pages[job.id], job.tasks.changed_pages = job.tasks.changed_pages, set()
        self._archive([*actions.changes.jobs.values(), *visitors])
        return actions

    def next_wake(self) -> float:
        """When to call `handle` again if no event comes first. May be infinite."""
        world = self.world
        soon = world.now + TICK_SECONDS if world.doubted_jobs else inf
        workers = min(absence.next_deadline(world), dismissal.next_deadline(world))
        return min(soon, world.alarms.next(), workers)

    def check_invariants(self) -> None:
        """Recompute every derived figure, and raise AssertionError where one is wrong."""
        check_invariants(self.world)

    def _serve_queues(self) -> None:
        world = self.world
        world.awaiting_data.clear()
        for booking in (*world.calendar.rooms, 0):
            if world.queues[booking] or world.lanes or world.yielders:
                Pass(world, booking).run()
        world.alarms.set(Subject.DATA, 0, min(world.awaiting_data.values(), default=(inf,))[0])
        if world.policies.stealing:
            stealing.rebalance(world)

    def _restore_calendar(self, snapshot: Snapshot) -> None:
        world, calendar = self.world, self.world.calendar
        world.usage.update((user, Use(use.seconds, use.at)) for user, use in snapshot.usage.items())
        for booking in snapshot.bookings:
            world.add_booking(booking)
            world.alarms.set(Subject.BOOKING, booking.id, world.now)
        for planned in snapshot.planned:
            calendar.restore(planned)
            calendar.last_planned = max(calendar.last_planned, planned.id)
            if planned.job:
                self._set_row_alarm(planned)
            elif planned.course.start == -inf:
                calendar.open_seat(planned)
        calendar.former_planned.clear()
        world.doubted_jobs.update(calendar.plans)
        for lease in snapshot.leases:
            world.add_lease(lease)
            self._account(lease.id, lease)

    def _ring_alarms(self) -> None:
        world, calendar = self.world, self.world.calendar
        for subject, id in world.alarms.ring(world.now):
            if subject is Subject.JOB:
                world.doubted_jobs.add(id)
            elif subject is Subject.LEASE:
                calendar.loosened += (
                    track.column for track in calendar.tracks(calendar.leases[id])
                )
            elif subject is Subject.ROW:
                if (row := calendar.planned.get(id)) and not self._set_row_alarm(row):
                    calendar.unplan(row)
                    world.doubted_jobs.add(row.job)
            elif subject in (Subject.HOLDS, Subject.DATA, Subject.STEALS, Subject.PILOTS):
                pass  # Every turn sees to these.
            elif world.bookings[id].end <= world.now:
                seats.close(world, world.bookings[id], BookingState.ENDED)
            else:
                world.doubted_bookings.add(id)

    def _apply(self, event: Event) -> list[Job]:
        """Returns the jobs that it brought back from the archive."""
        world = self.world
        if isinstance(event, Reported):
            reports.receive(world, event.worker, event.reports)
        elif isinstance(event, Disconnected):
            absence.disconnect(world, event.worker, spared=event.engine_down)
        elif isinstance(event, Disbanded):
            absence.write_off_joined(world)
        elif isinstance(event, Shared):
            suitability.note_folder(world, event)
        elif isinstance(event, PilotNews):
            lifecycle.hear(world, event)
        elif isinstance(event, Unarchive):
            return self._add_jobs(event.jobs)
        elif not isinstance(event, ClockStepped):
            # A request must not take what a disturbed promise needs.
            seats.upkeep(world)
            deadlines.upkeep(world)
            try:
                world.actions.answers.append(requests.answer(world, event))
            except HeadwayError as error:
                world.actions.answers.append(error)
        settle(world)
        return []

    def _flush_calendar(self) -> None:
        world, calendar, changes = self.world, self.world.calendar, self.world.actions.changes
        for id, old in list(calendar.former_courses.items()):
            if (lease := calendar.leases.get(id)) and (new := lease.course) != old:
                if (new.pause_at, new.evict_by) == (old.pause_at, old.evict_by):
                    world.save(lease)
                else:
                    world.grant(lease)
        for id, former in calendar.former_planned.items():
            if (planned := calendar.planned.get(id)) != former:
                changes.planned[id] = planned
                if planned is None:
                    world.alarms.set(Subject.ROW, id, inf)
                elif planned.job:
                    self._set_row_alarm(planned)
        calendar.former_courses.clear()
        calendar.former_planned.clear()
        for id, lease in changes.leases.items():
            self._account(id, lease)

    def _account(self, id: int, lease: Lease | None) -> None:
        """Bring a lease's alarm, and its user's share of the cluster, up to date."""
        world, time, share = self.world, inf, 0.0
        if lease and lease.paused:
            time = lease.course.next_run
            time += (LATE_SECONDS + TICK_SECONDS) * (time <= world.now)
        elif lease:
            time, cpus, gpus = lease.origin if lease.refilled else inf, 0, 0
            for place in lease.places:
                cpus, gpus = cpus + place.needs.cpus * lease.width, gpus + len(place.gpus)
            share = max(cpus / world.roster.cpus, gpus / (world.roster.gpus or 1))
        world.alarms.set(Subject.LEASE, id, time if time > world.now else inf)
        user, old = world.shares.pop(id, (lease.user if lease else "", 0.0))
        if lease and not lease.paused:
            world.shares[id] = (user, share)
        if share != old:
            use = world.actions.changes.usage[user] = world.usage.setdefault(user, Use())
            use.change_share(world.now, share - old)

    def _set_row_alarm(self, row: Planned) -> bool:
        """Wake when a row is due, and again when it is late. Says whether it is not yet late."""
        world, start = self.world, row.course.start
        late = start + LATE_SECONDS + TICK_SECONDS
        world.alarms.set(Subject.ROW, row.id, start if start > world.now else late)
        return world.now < late

    def _set_job_alarm(self, job: Job) -> None:
        world, spec = self.world, job.spec
        ages = job.waiting_since + world.policies.queue.patience
        time = ages if world.now < ages < inf and job in world.queue_of(job) else inf
        if (spec.not_before or job.id in world.pledges) and not job.finished:
            deadline = (spec.deadline or inf) + TICK_SECONDS
            times = (time, job.review_at, spec.not_before or inf, deadline, inf)
            time = min(time for time in times if time > world.now)
        world.alarms.set(Subject.JOB, job.id, time)

    def _add_jobs(self, jobs: list[Job]) -> list[Job]:
        world = self.world
        jobs = [world.jobs.setdefault(job.id, job) for job in jobs]
        for job in jobs:
            world.add_job(job)
        return jobs

    def _archive(self, candidates: list[Job]) -> None:
        """Forget finished jobs that nothing unfinished depends on. They are in the store."""
        jobs = self.world.jobs
        finished = {job.id: job.spec.dependencies for job in candidates if job.finished}
        for id, dependencies in finished.items():
            for dependency in jobs.keys() & dependencies:
                jobs[dependency].dependants.pop(id, None)
        for id, dependencies in finished.items():
            for each in (id, *dependencies):
                if (job := jobs.get(each)) and job.finished and not job.dependants:
                    del jobs[each]
