"""The scheduler: `handle(events, now) -> actions`.

It reads no clock, does no I/O and draws no random number, so the same events at the same times
always give the same actions. A call applies its events in order, gives up what absent workers have
kept too long, and then makes one pass over the queue.
"""

from collections.abc import Container, Iterable

from headway.core import reports, requests
from headway.core.dependencies import settle
from headway.core.dispatch.dispatcher import Pass
from headway.core.events import (
    Actions,
    Changes,
    Disconnected,
    Event,
    Reported,
    Snapshot,
    Unarchive,
)
from headway.core.invariants import check_invariants
from headway.core.jobs import Job
from headway.core.world import World
from headway.model.errors import HeadwayError


class Scheduler:
    def __init__(self, snapshot: Snapshot, now: float, present: Container[str] = ()) -> None:
        """Start from what was stored. A worker that is not `present` is away until its `Hello`."""
        world = self.world = World(snapshot.counters, now)
        for profile in snapshot.workers:
            reports.enrol(world, profile).spared_until = now + reports.RESTART_PATIENCE_SECONDS
            if profile.identity not in present:
                reports.disconnect(world, profile.identity)
        self._add_jobs(snapshot.jobs)
        for lease in snapshot.leases:
            world.add_lease(lease)
        for job in snapshot.jobs:
            world.queue.place(job)
        self._archive(snapshot.jobs)

    def handle(self, events: Iterable[Event], now: float) -> Actions:
        world = self.world
        world.now = now
        actions = world.actions = Actions(Changes(world.counters))
        visitors: list[Job] = []
        for event in events:
            if isinstance(event, Reported):
                reports.receive(world, event.worker, event.reports)
            elif isinstance(event, Disconnected):
                reports.disconnect(world, event.worker)
            elif isinstance(event, Unarchive):
                visitors += self._add_jobs(event.jobs)
            else:
                try:
                    actions.answers.append(requests.answer(world, event))
                except HeadwayError as error:
                    actions.answers.append(error)
            settle(world)
        reports.give_up_overdue(world)

        changed = actions.changes.jobs
        for job in changed.values():
            world.queue.place(job)
        Pass(world).run()
        for job in changed.values():
            world.queue.place(job)
            actions.changes.pages[job.id], job.tasks.changed_pages = job.tasks.changed_pages, set()
        self._archive([*changed.values(), *visitors])
        return actions

    def next_wake(self) -> float:
        """When to call `handle` again if no event comes first. May be infinite."""
        return reports.next_deadline(self.world)

    def check_invariants(self) -> None:
        """Recompute every derived figure, and raise AssertionError where one is wrong."""
        check_invariants(self.world)

    def _add_jobs(self, jobs: list[Job]) -> list[Job]:
        world = self.world
        jobs = [world.jobs.setdefault(job.id, job) for job in jobs]
        for job in jobs:
            world.add_job(job)
        return jobs

    def _archive(self, candidates: list[Job]) -> None:
        """Forget finished jobs that nothing unfinished depends on. They are in the store."""
        jobs = self.world.jobs
        for job in candidates:
            if job.finished:
                dependencies = [jobs[id] for id in job.spec.dependencies if id in jobs]
                for dependency in dependencies:
                    dependency.dependants.pop(job.id, None)
        for job in candidates:
            if job.finished:
                for id in (job.id, *job.spec.dependencies):
                    if (other := jobs.get(id)) and other.finished and not other.dependants:
                        del jobs[id]
