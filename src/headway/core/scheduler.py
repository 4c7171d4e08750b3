"""The scheduler: `handle(events, now) -> actions`.

It reads no clock, does no I/O and draws no random number, so the same events at the same times
always give the same actions.
"""

import gc
from collections.abc import Callable, Iterable, Mapping
from math import inf

from headway.core.calendar.availability import TICK_SECONDS
from headway.core.events import (
    Actions,
    Answer,
    Changes,
    ClockStepped,
    Counters,
    Event,
    Request,
    Snapshot,
)
from headway.core.pilots.credentials import CREDENTIAL_POLICIES, CredentialPolicy
from headway.core.policies import Policies
from headway.core.state.timers import Subject
from headway.core.wiring import Parts
from headway.model.jobs import Promise

_DEFAULT_POLICIES = Policies()


def collect_garbage_seldom() -> None:
    """Planning makes many objects and few cycles. A full or a large middle collection is slow."""
    gc.set_threshold(20_000, 5, 170)


class Scheduler:
    def __init__(
        self,
        snapshot: Snapshot,
        now: float,
        policies: Policies = _DEFAULT_POLICIES,
        credential_policies: Mapping[str, CredentialPolicy] = CREDENTIAL_POLICIES,
    ) -> None:
        """Start from what was stored. Each worker is away until its `Hello`."""
        self._policies = policies
        self._credential_policies = credential_policies
        self._parts = Parts(snapshot, now, policies, credential_policies)
        self._phases = self._phase_table()
        self._events: list[Event] = []
        self._answers: list[Answer] = []
        self.queries = self._parts.queries
        self._restore(snapshot)

    def _phase_table(self) -> dict[str, Callable[[], None]]:
        """A turn runs these in order. Each group rests on those before it."""
        parts = self._parts
        return {
            # 1. Learn what has happened. Time comes first, since events are judged by it, and
            #    workers are given up last, since an event may be the word that was waited for.
            "step the clock": self._step_clock,
            "fire due timers": parts.due_timers.fire,
            "handle events": self._handle_events,
            "give up lost workers": parts.loss.give_up_overdue,
            "catch up with dependants": parts.dependencies.catch_up,
            "end regrouping": parts.regrouping.end_due,
            "end quarantines": parts.quarantine.release_due,
            "clear suspects": parts.crashes.clear_survivors,
            # 2. Repair promises before anything can take their room. A booking has fixed times
            #    and a deadline has slack, so bookings go first.
            "reconcile bookings": parts.booking_reconciler.reconcile,
            "release forgotten bookings": parts.idle_bookings.release_forgotten,
            "reconcile deadlines": parts.deadline_reconciler.reconcile,
            "release surplus reservations": parts.deadline_reconciler.release_surplus,
            # 3. Give out what is free, to the strongest claim first: what was promised, what was
            #    preempted, and then the queues. Only a worker that is still idle may steal.
            "drop cancelled steals": parts.steals.drop_cancelled,
            "start reserved tasks": parts.reserved_starts.run,
            "complete quick starts": parts.quick_start.complete,
            "resume preempted leases": parts.resuming.run,
            "move bookings to spare leases": parts.sparing.run,
            "top up extras": parts.topping_up.run,
            "order the queues": parts.publishing.order_queues,
            "serve the queues": parts.backfill.run,
            "fill and close relays": parts.relaying.run,
            "begin quick starts": parts.quick_start.begin,
            "shrink extras to spare leases": parts.shrinking.run,
            "steal queued tasks": parts.stealing.run,
            # 4. Deal with what is left over: room that is no longer needed, tasks that still wait,
            #    and workers that are still idle. Pilots go first, as they may keep such a worker.
            "release unclaimed steals": parts.stealing.release_unclaimed,
            "release reservations of started tasks": parts.deadline_reconciler.release_surplus,
            "borrow workers": parts.pilot_demand.reconcile,
            "retire workers": parts.retirement.retire_due,
            # 5. Now that nothing will change again, tell users and workers, and set the timers.
            "warn of restarts": self._warn_of_restarts,
            "observe idle bookings": parts.idle_bookings.observe,
            "send new schedules": parts.publishing.send_schedules,
            "prefetch inputs": parts.prefetching.run,
            "line up reserved jobs": parts.reserved_starts.follow_changes,
            "set timers": parts.publishing.follow_changes,
        }

    def handle(self, events: Iterable[Event], now: float) -> Actions:
        self._parts.clock.set(now)
        self._events = list(events)
        for name, phase in self._phases.items():
            try:
                phase()
            except Exception as error:
                error.add_note(f"In the phase: {name}")
                raise
        return Actions(self._take_changes(), self._parts.outbox.take(), self._answers)

    def next_wake(self) -> float:
        """When to call `handle` again if no event comes first. May be infinite."""
        parts = self._parts
        if parts.jobs.behind:
            return parts.clock.now
        at_once = parts.clock.now + TICK_SECONDS if parts.jobs.dirty else inf
        return min(
            at_once,
            parts.timers.next(),
            parts.loss.next_wake(),
            parts.regrouping.next_wake(),
            parts.retirement.next_wake(),
            parts.crashes.next_wake(),
        )

    def check_invariants(self) -> None:
        """Recompute every derived figure, and raise AssertionError where one is wrong."""
        self._parts.invariants.check()
        self._parts.quick_start.check_invariants()
        self._parts.relaying.check_invariants()

    def rebuilt(self, snapshot: Snapshot, now: float) -> "Scheduler":
        """A successor, for when this one is ahead of the store. It has met no worker yet."""
        successor = Scheduler(snapshot, now, self._policies, self._credential_policies)
        successor._parts.roster.copy_stop_requests_from(self._parts.roster)
        return successor

    def _step_clock(self) -> None:
        if self._events and isinstance(self._events[0], ClockStepped):
            self._parts.clock_step.apply(self._events[0].by)
            del self._events[0]

    def _handle_events(self) -> None:
        self._answers = self._parts.router.handle(self._events)

    def _warn_of_restarts(self) -> None:
        if self._answers:
            requests = (event for event in self._events if isinstance(event, Request))
            self._answers = [*map(self._parts.restart_warnings.revise, requests, self._answers)]

    def _take_changes(self) -> Changes:
        parts = self._parts
        of_jobs = parts.jobs.take_changes()
        return Changes(
            counters=Counters(
                job=parts.jobs.last_id,
                lease=parts.leases.last_id,
                booking=parts.bookings.last_id,
                pilot=parts.pilots.last_id,
            ),
            jobs=of_jobs.jobs,
            pages=of_jobs.pages,
            respecified=of_jobs.respecified,
            history=of_jobs.history,
            leases=parts.leases.take_changes(),
            reservations=parts.calendar.take_changes(),
            bookings=parts.bookings.take_changes(),
            usage=parts.usage.take_changes(),
            workers=parts.roster.take_changes(),
            roster_version=parts.roster.take_new_version(),
            now=parts.clock.now,
            sites=parts.sites.take_changes(),
            pilots=parts.pilots.take_changes(),
        )

    def _restore(self, snapshot: Snapshot) -> None:
        """Recompute all that is not stored, and have every promise checked at the first turn."""
        parts, now = self._parts, self._parts.clock.now
        for record in snapshot.workers:
            if record.absent:
                parts.roster.restore_absence(record)
            else:
                parts.joining.register(record)
        parts.jobs.load(snapshot.jobs)
        parts.dependencies.restore()
        for booking in snapshot.bookings:
            parts.queues.open(booking.id)
            parts.timers.set(Subject.BOOKING, booking.id, now)
        for reservation in sorted(snapshot.reservations, key=lambda each: each.inside):
            if reservation.inside:
                parts.calendar.timelines_to_plan_in(reservation.inside)
            parts.calendar.restore(reservation)
            parts.publishing.follow_reservation(reservation.id, reservation)
            if reservation.booking and reservation.is_open:
                parts.calendar.open_partition(reservation)
        parts.jobs.mark_dirty(parts.calendar.by_job)
        for lease in sorted(snapshot.leases, key=lambda each: each.id):
            parts.leases.load(lease)
            parts.publishing.follow_lease(lease.id, lease)
        for identity in [*parts.roster.workers]:
            parts.loss.disconnect(identity, after_restart=True)
        promised = [
            x for x in snapshot.jobs if x.progress.promise in (Promise.PLANNED, Promise.AT_RISK)
        ]
        for job in promised:
            parts.jobs.set_deadline_group(job, parts.jobs.with_awaited(job))
        for job in snapshot.jobs:
            parts.publishing.follow_job(job)
        for job in promised:
            parts.timers.set(Subject.JOB, job.id, now)
        self._take_changes()  # They are all stored already.
