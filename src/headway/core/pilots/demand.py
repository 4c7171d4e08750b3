"""Which pilots to ask for, and which to let go.

A review takes the tasks that wait after a pass over the queue, in the queue's order, so a deadline
at risk comes first. It sets them against idle workers, then against pilots that are on their way,
and asks each site in turn for what is left. Nothing is carried from one review to the next, so
nothing can leak.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from math import ceil, floor, inf
from typing import Any

import msgspec

from headway.core.calendar.calendar import Calendar
from headway.core.execution.eligibility import Eligibility
from headway.core.execution.quick_start_rules import moves_from
from headway.core.pilots.credentials import CredentialPolicy, Situation
from headway.core.pilots.lifecycle import PilotLifecycle
from headway.core.pilots.prospects import Prospects, slots
from headway.core.reasons import sites as reasons
from headway.core.state.backfill import DataWaits
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.pilots import Pilot, Pilots
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster, Worker
from headway.core.state.sites import Sites, SiteStatus
from headway.core.state.timers import Subject, Timers
from headway.model.gpus import ANY_WHOLE_GPU, GpuNeeds
from headway.model.limits import MAX_NUMBER
from headway.model.sites import PilotState

# A long queue is reviewed less often, and only so far.
REVIEW_SECONDS = 1.0
IDLE_REVIEW_SECONDS = 0.1
"""With no job waiting and no pilot, so that a new job's first pilots are asked for at once."""
JOBS_PER_SECOND = 1000
MAX_JOBS = 10_000
MAX_GROUPS_OF_A_JOB = 1_000

SETTLE_SECONDS = 2.0
"""Where there are workers, a new job has this long to start, and to show its tasks' length."""
WORK_PER_SLOT_SECONDS = 15.0
"""Tasks that are known to be short ask for a slot for each so many seconds of them."""
STEP_SECONDS = 3.0
FIRST_STEP = 2
"""A site's pilots at most double with each step."""
PATIENCE_SECONDS = 300.0
"""A pilot that has been on its way for longer no longer keeps other sites from being asked."""

_Unmet = dict[Group, int]
"""For how many more nodes of its tasks each group lacks room."""


@dataclass(frozen=True)
class PilotDemand:
    clock: Clock
    timers: Timers
    calendar: Calendar
    queues: Queues
    data_waits: DataWaits
    roster: Roster
    sites: Sites
    pilots: Pilots
    eligibility: Eligibility
    lifecycle: PilotLifecycle
    prospects: Prospects
    credential_policies: Mapping[str, CredentialPolicy]

    def reconcile(self) -> None:
        pilots, now = self.pilots, self.clock.now
        if not (self.sites.by_name or pilots.by_id):
            return
        if now >= pilots.review_at:
            for pilot in [*pilots.by_id.values()]:
                self.lifecycle.reconcile(pilot)
            if not (pilots.cluster_closed or self.roster.shutting_down or self.roster.disbanding):
                self._review()
            pause = REVIEW_SECONDS + min(len(self.queues.main), MAX_JOBS) // JOBS_PER_SECOND
            if not (self.queues.main or pilots.by_id):
                pause = IDLE_REVIEW_SECONDS
            pilots.set_review(now + pause)
        may_change = self.queues.main or pilots.by_id
        self.timers.set(Subject.PILOTS, 0, pilots.review_at if may_change else inf)

    def _review(self) -> None:
        now = self.clock.now
        jobs = islice(self.queues.main.in_order(now), MAX_JOBS)
        unmet = dict(islice(chain.from_iterable(map(self._nodes_wanted, jobs)), MAX_JOBS))
        servable = {
            name: [group for group in unmet if not self.prospects.obstacle(status, group)]
            for name, status in self.sites.by_name.items()
        }
        idle = self._idle() if unmet or self.pilots.by_id else []
        spare = [worker for worker in idle if not self._count_on_worker(unmet, worker)]
        coming = [x for x in self.pilots.by_id.values() if x.state.pending and not x.is_check]
        overdue = []
        for pilot in coming:
            if now < pilot.asked + PATIENCE_SECONDS and not self._is_held_up(pilot):
                self._count_on_pilot(unmet, servable[pilot.site.name], pilot)
            else:
                overdue.append(pilot)

        for name, status in self.sites.by_name.items():
            # An overdue pilot counts against its own site only.
            before = dict(unmet)
            for pilot in (x for x in overdue if x.site.name == name):
                self._count_on_pilot(unmet, servable[name], pilot)
            left_to_overdue = {group: before[group] - unmet[group] for group in unmet}
            self._choose_credentials(status, servable[name])
            self._grow(status, unmet, servable[name])
            self._make_way(status, [group for group in servable[name] if unmet[group]], spare)
            unmet = {group: count + left_to_overdue[group] for group, count in unmet.items()}
        self._withdraw_unneeded(coming, spare)

    def _is_held_up(self, pilot: Pilot) -> bool:
        """Whether it is not known to have reached its site, which does not answer."""
        is_silent = pilot.gateway in self.sites.by_name[pilot.site.name].silences
        return pilot.state is PilotState.SUBMITTING and (is_silent or pilot.refusal is not None)

    def _nodes_wanted(self, job: Job) -> Iterator[tuple[Group, int]]:
        """Share out the slots that a job wants among its groups, in their order."""
        slots_left = self._slots_wanted(job)
        if job.parked and not slots_left and moves_from(job.parked) <= self.clock.now:
            yield job.group(job.parked.group), 1
        is_new = not job.urgent and self.clock.now < job.progress.submitted + SETTLE_SECONDS
        for group in islice(job.ready_groups(), MAX_GROUPS_OF_A_JOB):
            if not slots_left:
                return
            if is_new and self.eligibility.usable(group.shape):
                continue
            tasks = min(group.ready, slots_left)
            yield group, tasks * job.nodes
            if not (job.only_group or self.prospects.is_hopeless(group)):
                slots_left -= tasks

    def _slots_wanted(self, job: Job) -> int:
        if job.urgent:
            return job.startable
        if job.id in self.data_waits.reasons:
            return 0
        if len(job.spec.groups) > 1:  # The rows that have run say nothing of how long others take.
            return job.startable
        if (mean := job.progress.mean_run) is None or mean >= WORK_PER_SLOT_SECONDS:
            return job.startable
        work = (job.ready + job.width) * mean
        return min(job.startable, max(ceil(work / WORK_PER_SLOT_SECONDS) - job.width, 0))

    def _idle(self) -> list[Worker]:
        timelines = self.calendar.timelines
        return [x for id, x in self.roster.workers.items() if x.ready and not timelines[id].leases]

    def _count_on_worker(self, unmet: _Unmet, worker: Worker) -> bool:
        """Return whether an idle worker is needed, or may be once its folders are probed."""
        traits, timeline = worker.traits, self.calendar.timelines[worker.identity]
        if timeline.reservations or traits.closed:
            return bool(timeline.reservations or worker.awaits)

        def suits(group: Group) -> bool:
            lasts = self.clock.now + group.least_life <= traits.until
            return lasts and not traits.bars(group.shape)

        taken = _fill(unmet, unmet, partial(timeline.layout.room, timeline.free_now), suits)
        if any(group.job.nodes > 1 for group in taken):
            self.roster.set_idle_since(worker, None)  # It waits for the job's other nodes.
        return bool(taken)

    def _count_on_pilot(self, unmet: _Unmet, groups: list[Group], pilot: Pilot) -> None:
        offer = partial(self.sites.by_name[pilot.site.name].offer, pilot.gateway)
        if _fill(unmet, groups, offer, lambda group: pilot.user in (None, group.job.spec.user)):
            self.pilots.record_needed(pilot)

    def _choose_credentials(self, status: SiteStatus, waiting: list[Group]) -> None:
        """A policy may be a user's own, so nothing that it does is trusted."""
        pilots = self.pilots.at(status.name)
        workers = filter(None, map(self.pilots.worker_of, pilots))
        timelines = (self.calendar.timelines[worker.identity] for worker in workers)
        running = (lease.user for timeline in timelines for lease in timeline.leases.values())
        situation = Situation(
            credentials=status.valid(self.clock.now),
            users=tuple(dict.fromkeys([*running, *(group.job.spec.user for group in waiting)])),
            busy=frozenset(pilot.credential.name for pilot in pilots if not pilot.is_check),
            memory=msgspec.json.decode(msgspec.json.encode(status.record.memory)),
        )
        policy = status.site.credential_policy
        try:
            encoded = msgspec.json.encode(tuple(self.credential_policies[policy](situation)))
            in_use, memory = msgspec.json.decode(
                encoded, type=tuple[dict[str, str | None], dict[str, Any]]
            )
            if unknown := in_use.keys() - set(situation.credentials):
                raise ValueError(f"{min(unknown)!r} is not a valid credential")
        except Exception as error:
            failure = reasons.PolicyFailed(policy, f"{type(error).__name__}: {error}")
            self.sites.set_policy_failure(status, failure)
        else:
            self.sites.set_choice(status, in_use, memory)

    def _grow(self, status: SiteStatus, unmet: _Unmet, groups: list[Group]) -> None:
        """Ask for pilots: for urgent jobs first, and then for the users who have fewest."""
        if self.clock.now < status.next_step or status.policy_failure:
            return
        pilots = self.pilots.working_at(status.name)
        for _ in range(min(max(FIRST_STEP, len(pilots)), status.site.max_pilots - len(pilots))):
            held = Counter(pilot.user for pilot in pilots)
            waiting = (group for group in groups if unmet[group])
            for group in sorted(waiting, key=lambda x: (not x.job.urgent, held[x.job.spec.user])):
                if route := self._route(status, pilots, group):
                    break
            else:
                return
            gateway, credential = route
            pilot = self.pilots.add(
                status.site,
                gateway,
                credential,
                reasons.JobWaits(group.job.id, deadline_at_risk=group.job.urgent),
                expires=status.expiry_of(credential),
                user=status.record.in_use[credential],
            )
            pilots.append(pilot)
            self._count_on_pilot(unmet, [group, *(x for x in groups if x is not group)], pilot)
            self.sites.set_next_step(status, self.clock.now + STEP_SECONDS)

    def _route(
        self, status: SiteStatus, pilots: list[Pilot], group: Group
    ) -> tuple[str, str] | None:
        """The gateway and credential for a job's next pilot."""
        site, owner = status.site, group.job.spec.user
        names = [x for x, user in status.record.in_use.items() if user in (None, owner)]
        loads = {}
        for gateway in site.gateways:
            there = [pilot for pilot in pilots if pilot.gateway == gateway]
            offer = status.offer(gateway, group.needs.each_gpu)
            if len(there) >= site.pilots_per_gateway or not slots(offer, group):
                continue
            for name in names:
                if self._is_open(status, name, gateway, there):
                    under_name = sum(pilot.credential.name == name for pilot in pilots)
                    loads[gateway, name] = (under_name, len(there))
        return min(loads, key=loads.__getitem__, default=None)

    def _is_open(
        self, status: SiteStatus, credential: str, gateway: str, there: list[Pilot]
    ) -> bool:
        """Whether a route may have another pilot now. After a failure, it gets one at a time."""
        now = self.clock.now
        trying = [x for x in there if x.credential.name == credential and x.joined is None]
        submitting = sum(pilot.state is PilotState.SUBMITTING for pilot in trying)
        if status.refusal(credential, gateway) or submitting >= status.room(credential, now):
            return False
        backoff = status.backoff(credential, gateway)
        return backoff is None or (not trying and now >= backoff.retry_at)

    def _make_way(self, status: SiteStatus, waiting: list[Group], spare: list[Worker]) -> None:
        """Free the place, or the credential, of a pilot that is of no use to waiting tasks."""
        in_use = status.record.in_use
        pilots = self.pilots.working_at(status.name)
        users = {group.job.spec.user for group in waiting}
        lacks_credentials = None not in in_use.values() and users.difference(in_use.values())
        is_full = len(pilots) >= status.site.most_pilots
        if not (waiting and (is_full or lacks_credentials or status.record.limits)):
            return
        for pilot in pilots:
            name = pilot.credential.name
            is_lacking = lacks_credentials and name not in in_use
            if not (is_full or is_lacking or status.limit_reached(name, self.clock.now)):
                continue
            if pilot.state.pending and self.pilots.needed_at.get(pilot.id) != self.clock.now:
                self.lifecycle.withdraw(pilot, reasons.MadeWay())
            elif self.pilots.worker_of(pilot) in spare:
                self.lifecycle.withdraw(pilot, reasons.MadeWay(), PilotState.ENDED)
        if is_full:
            self._even_out(pilots, users.intersection(in_use.values()))

    def _even_out(self, pilots: list[Pilot], waiting_users: set[str]) -> None:
        """Drain one pilot of a user who has two more than another, unless one is going already."""
        workers = filter(None, map(self.pilots.worker_of, pilots))
        if any(pilot.fate for pilot in pilots) or any(worker.draining for worker in workers):
            return
        held = Counter(pilot.user for pilot in pilots if pilot.user)
        fewest = min((held[user] for user in waiting_users), default=inf)
        for user, most in held.most_common(1):
            if most >= fewest + 2:
                youngest = [pilot for pilot in pilots if pilot.user == user][-1]
                self.lifecycle.drain(youngest, reasons.AnotherUserHasFewer())

    def _withdraw_unneeded(self, coming: list[Pilot], spare: list[Worker]) -> None:
        for pilot in coming:
            if pilot.id not in self.pilots.needed_at:
                self.pilots.record_needed(pilot)
            if self.clock.now >= self.pilots.needed_at[pilot.id] + pilot.site.idle_timeout:
                self.lifecycle.withdraw(pilot, reasons.Unneeded(pilot.site.idle_timeout))
        for worker in spare:
            own = self.pilots.by_id.get(worker.profile.pilot)
            if worker.draining and own and not own.is_check:
                self.lifecycle.withdraw(own, reasons.Drained(), PilotState.ENDED)


def _fill(
    unmet: _Unmet,
    groups: Iterable[Group],
    room_for: Callable[[GpuNeeds], dict[str, int]],
    suits: Callable[[Group], bool],
) -> list[Group]:
    """Fill one worker with waiting tasks. One whose size is not known yet counts for one task."""
    taken: list[Group] = []
    free = room_for(ANY_WHOLE_GPU)
    gpus_left = Fraction(1)  # Groups count GPUs in units of their own, so this is a share of all.
    for group in groups:
        if not unmet[group] or (taken and group.needs.exclusive):
            continue
        gpus = room_for(group.needs.each_gpu)["gpus"] if group.needs.gpus else 0
        free["gpus"] = floor(gpus * gpus_left) if gpus else 0
        if (room := slots(free, group)) and suits(group):
            taken.append(group)
            if free["cpus"] == MAX_NUMBER or group.needs.exclusive:
                unmet[group] -= 1
                break
            count = min(room, unmet[group], group.startable or 1)  # A parked task is not startable.
            unmet[group] -= count
            for kind, amount in group.needs.amounts().items():
                free[kind] -= amount * count
            if gpus:
                gpus_left -= Fraction(group.needs.gpus * count, gpus)
            if not free["cpus"]:
                break
    return taken
