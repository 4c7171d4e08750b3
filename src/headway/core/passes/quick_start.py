"""Letting a new job run its first minutes at once, by pausing tasks that have run longer.

    a candidate ──▶ pending ──▶ running ──▶ parked ──▶ ordinary work
                 `begin`    `complete`    its worker   `parked_turns`

The lenders keep their CPUs until the last of them has reported its pause. They are then paused and
the newcomer is started in one turn, so that nothing else can take the room in between.
"""

from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar import lending
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.execution import quick_start_rules as rules
from headway.core.execution.launcher import Launcher
from headway.core.execution.pauses import Pauses
from headway.core.passes.quick_start_search import Room, Search, propose
from headway.core.reasons import story
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.queues import Queues
from headway.core.state.quick_starts import Obstacles, PendingStart, QuickStarts
from headway.core.state.roster import Roster
from headway.core.state.timers import Subject, Timers

PAUSE_WITHIN_SECONDS = 10.0
"""If a lender has not paused by then, the others go on and there is no quick start."""
JOBS_TRIED_PER_USER = 8


@dataclass(frozen=True)
class QuickStart:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    queues: Queues
    roster: Roster
    state: QuickStarts
    launcher: Launcher
    pauses: Pauses
    seconds: float
    """How long a quick start lasts. With 0 there are none."""

    def complete(self) -> None:
        """Start the newcomers whose lenders have all paused, and give up those that cannot."""
        for user, start in [*self.state.pending.items()]:
            lenders = [x for x in start.lenders if x.id in self.calendar.leases and not x.vacated]
            have_paused = all(lease.paused_workers for lease in lenders)
            if have_paused or self.clock.now >= start.give_up_at:
                self._end_pending(user, start, lenders, have_paused)
        if self.leases.newcomers:
            for job in [*self.jobs.changed.values()]:
                if job.deadline_jobs:
                    self._make_ordinary(job)

    def begin(self) -> None:
        """Have tasks pause for the new jobs that the queue has not started."""
        state = self.state
        if not self.seconds or not (state.is_active or self._activate()):
            return
        for job in self.jobs.changed.values():
            self._follow(job)
        if self.leases.changed:
            state.note_change()
        if state.review_at <= self.clock.now and not self.jobs.behind:  # Else no queue was served.
            self._review()
        wakes = [state.review_at, *(start.give_up_at for start in state.pending.values())]
        self.timers.set(Subject.QUICK_START, 0, min(wakes))

    def check_invariants(self) -> None:
        state, leases = self.state, self.calendar.leases
        newcomers = {id: lease for id, lease in leases.items() if lease.is_newcomer}
        assert self.leases.newcomers == newcomers
        users = [*state.pending, *(x.user for x in newcomers.values() if not x.paused)]
        assert len(users) == len(set(users)), "a user has two quick starts"
        for lease in newcomers.values():
            assert not (lease.gang or lease.lane or lease.places[0].devices), lease
            assert lease.schedule.next_run == inf, lease
        parked = {lease.job: lease for lease in newcomers.values() if lease.paused}
        assert {id: job.parked for id, job in self.jobs.by_id.items() if job.parked} == parked
        for lease in (lease for lease in leases.values() if lease.lent_to):
            assert not (lease.gang or lease.places[0].devices or lease.is_newcomer), lease
        assert {*state.pauses} == {x.id for start in state.pending.values() for x in start.lenders}
        assert all(id in self.jobs.by_id for id in state.candidates)

    def _activate(self) -> bool:
        if not self.roster.has_measured_memory:
            return False
        self.state.activate()
        for job in self.jobs.by_id.values():
            self._follow(job)
        return True

    def _follow(self, job: Job) -> None:
        if not rules.is_new(job):
            self.state.forget(job)
        elif self._is_candidate(job):
            self.state.add(job)
        else:
            self.state.withdraw(job)

    def _is_candidate(self, job: Job) -> bool:
        if job.id in self.state.spent or job not in self.queues.main or job.progress.paused:
            return False
        return rules.is_new(job) and rules.may_be_newcomer(job)

    def _review(self) -> None:
        state, now = self.state, self.clock.now
        if self.roster.shutting_down:
            state.record_review(now, inf, 0)
            return
        first = next(self.queues.main.in_order(now), None)
        head = first.next_group() if first and first.startable else None
        search = Search(
            now=now,
            seconds=self.seconds,
            calendar=self.calendar,
            jobs=self.jobs,
            roster=self.roster,
            launcher=self.launcher,
            head=head,
            next_worker=state.next_worker,
        )
        for start in state.pending.values():
            search.rule_out(start.worker)
        busy = {x.user for x in self.leases.newcomers.values() if not x.paused}
        for user in [*state.users]:
            if search.is_exhausted:
                break
            if user not in state.pending:
                obstacles = {} if user in busy else self._try_jobs_of(user, search)
                state.record_obstacles(user, obstacles)
        retry_at = now if search.is_exhausted else search.retry_at
        state.record_review(now, retry_at, search.next_worker)

    def _try_jobs_of(self, user: str, search: Search) -> Obstacles:
        """Begin a quick start for the first that can have one. Returns why those before cannot."""
        obstacles: Obstacles = {}
        for id in self.state.take_turn(user, JOBS_TRIED_PER_USER):
            # A job that waits for a worker with its inputs has passed over room already.
            if not self._is_candidate(self.jobs[id]) or id in self.launcher.data_waits.reasons:
                continue
            group = self.jobs[id].next_group()
            found = search.room_for(group)
            if isinstance(found, Room):
                self._ask_to_pause(group, found)
                search.rule_out(found.worker)
                obstacles[id] = None
                break
            obstacles[id] = found
        return obstacles

    def _ask_to_pause(self, group: Group, room: Room) -> None:
        now = self.clock.now
        for lease in room.lenders:
            self.leases.lend(lease, group.job.id, lending.pausing_now(lease.schedule, now))
        give_up_at = now + PAUSE_WITHIN_SECONDS
        self.state.begin(PendingStart(group, room.worker, tuple(room.lenders), give_up_at))

    def _end_pending(
        self, user: str, start: PendingStart, lenders: list[Lease], have_paused: bool
    ) -> None:
        """A lender that is not then planned around the newcomer goes on in this same turn."""
        reports = self.state.end(user)
        paused = []
        for lease in lenders:
            if lease.paused_workers and (report := reports[lease]):
                paused += self.pauses.complete(lease, report)
        job = start.group.job
        if not self._is_candidate(job):
            return
        has_started = have_paused and self._start(start, paused)
        # If a lender has ended, others may do. Otherwise another try would only pause them again.
        if has_started or len(lenders) == len(start.lenders):
            self.state.spend(job)

    def _start(self, start: PendingStart, lenders: list[Lease]) -> bool:
        group, now = start.group, self.clock.now
        if self.roster.shutting_down or not group.startable:
            return False
        # A lane's tasks often end before they can be paused. Its job has given way all the same.
        if not (lenders or any(lease.lane for lease in start.lenders)):
            return False
        if not all(x.paused and rules.may_lend(self.jobs[x.job], x) for x in lenders):
            return False
        timeline = self.calendar.timelines[start.worker]
        if not (self.roster[start.worker].ready and timeline.takes(group.shape)):
            return False
        newcomer = propose(self.launcher, group, start.worker, now, self.seconds)
        with self.calendar.trial() as trial:
            schedule = lending.make_room(
                self.calendar, timeline, newcomer, lenders, now, self.jobs.can_wait
            )
            trial.keep_if(schedule)
        if schedule is None:
            return False
        paused = tuple(
            sorted({lease.job for lease in start.lenders if lease.lane or lease in lenders})
        )
        placement = story.QuickStart(timeline.name, paused, self.seconds)
        since = group.job.waiting_since
        lease = replace(newcomer, schedule=schedule, placement=placement, queued_at=since)
        self.launcher.launch(group, lease, 1)
        (launched,) = group.leases.values()
        self.leases.reindex(launched)
        return True

    def _make_ordinary(self, job: Job) -> None:
        """A job that a deadline has come to rest on has no turn in the queue to wait for."""
        for lease in job.leases.values():
            if lease.is_newcomer:
                self.leases.amend(lease, quick_until=inf)
