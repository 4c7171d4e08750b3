"""Why a job waits, in words, and when it is expected to start."""

from itertools import islice
from math import inf
from typing import NamedTuple

from headway.core.dependencies import partner_stage
from headway.core.dispatch.holds import waiting_to_go_on, worth_waiting_for
from headway.core.eligibility import kept_away, why_nowhere, why_too_large
from headway.core.jobs import Job
from headway.core.membership.suspects import must_keep_apart
from headway.core.pauses import for_whom
from headway.core.pilots.reasons import prospects
from headway.core.planning import mapper
from headway.core.planning.calendar import Column, Room
from headway.core.planning.draft import Draft
from headway.core.planning.layout import Layout
from headway.core.planning.leases import Lease
from headway.core.promises import coverage
from headway.core.promises.refusals import owner
from headway.core.tasks import SENT, UNSENT, Stage
from headway.core.world import World
from headway.model.jobs import Preempt, Promise
from headway.model.resources import describe_amount
from headway.model.times import stamp
from headway.model.units import format_duration, listed

MAX_TASKS_FORECAST = 200
MAX_FORECAST_EFFORT = 20_000
"""With more tasks ahead of it, or more of them times workers, a job's start is not known."""

_MAX_NAMED = 5
_AT_RISK = "Its deadline is at risk, so it goes first in the queue."


class Explanation(NamedTuple):
    reason: str
    expected_start: float | None = None


def explain(world: World, job: Job, index: int | None = None) -> Explanation:
    """Say why a job's next task, or the task with this index, is not running."""
    tasks = job.tasks
    if index is not None:
        stage = tasks.stage(index)
    else:
        stages = (Stage.PAUSED, Stage.READY, Stage.BLOCKED, Stage.QUEUED, Stage.RUNNING)
        stage = next((stage for stage in stages if tasks.counts[stage]), Stage.SUCCEEDED)
    if stage not in (*UNSENT, *SENT):
        state = job.state if index is None else job.state_of(stage)
        return Explanation(f"It has ended: {state}.")
    if job.progress.paused:
        return Explanation(f"It is paused. `headway resume {job.id}` lets it go on.")
    if stage is Stage.BLOCKED:
        explanation = Explanation(
            _blocked(world, job, index), _known(coverage.first_start(world, job))
        )
    elif stage is Stage.READY:
        explanation = _ready(world, job)
        if job in world.queues[0] and job.startable and (sites := prospects(world, job)):
            explanation = explanation._replace(reason=f"{explanation.reason} {sites}")
    else:
        explanation = _sent(world, job, stage, index)
        if job.progress.promise is Promise.AT_RISK:
            return explanation._replace(reason=f"Its deadline is at risk. {explanation.reason}")
        return explanation
    if job.progress.promise is Promise.AT_RISK:
        explanation = explanation._replace(reason=f"{_AT_RISK} {explanation.reason}")
    if index is None and (running := tasks.counts[Stage.RUNNING]):
        status = f"{running:,} running and {tasks.count((*UNSENT, Stage.QUEUED)):,} waiting."
        return explanation._replace(reason=f"{status} {explanation.reason}")
    return explanation


def _blocked(world: World, job: Job, index: int | None) -> str:
    spec = job.spec
    for ids, goal in ((spec.after, "to succeed"), (spec.after_any, "to end")):
        if pending := [id for id in ids if not world.jobs[id].finished]:
            return f"It waits for {_name_jobs(pending)} {goal}."
    if index is None:
        index = next(job.tasks.find([Stage.BLOCKED]))
    id = next(x for x in spec.after_each if partner_stage(world, job, x, index) != Stage.SUCCEEDED)
    return f"Task {index} waits for task {spec.partner(id, index)} of job {id} to succeed."


def _sent(world: World, job: Job, stage: Stage, index: int | None) -> Explanation:
    leases = [x for x in job.leases.values() if index is None or index in x.tasks]
    if away := [p.worker for x in leases for p in x.places if p.worker in world.roster.away]:
        return Explanation(
            f"It is on {world.roster.name(away[0])}, which is out of contact. "
            "Unless that worker returns soon, its tasks are given up."
        )
    if any(lease.cancelled for lease in leases):
        return Explanation("It is being cancelled, and its processes have their grace time to end.")
    if stage is Stage.PAUSED:
        return _paused(world, min((x for x in leases if x.paused), key=lambda x: x.course.next_run))
    if stage is Stage.QUEUED:
        for lease in leases:
            if (
                None in lease.tasks.values()
                and not lease.lane
                and world.is_staged(job, lease.worker)
            ):
                reason = f"Its files are being made ready on {world.roster.name(lease.worker)}."
                return Explanation(reason, max(lease.staged_by, world.now))
        return Explanation("It has been sent to a worker, and is next to start there.", world.now)
    if all(lease.vacated for lease in leases):
        return Explanation("It has exited, and its files are on their way back.")
    cut = min(leases, key=lambda lease: min(lease.course.pause_at, lease.course.evict_by))
    course = cut.course
    if course.evicted:
        fate, when, whom = _fate(cut), course.end - cut.notice, for_whom(world, cut, course.end)
    elif course.pause_at < inf:
        fate, when, whom = "paused", course.pause_at, for_whom(world, cut, course.pause_at)
    else:
        return Explanation("It is running.")
    subject = "it" if index is not None or len(job.tasks) == 1 else "a task"
    return Explanation(
        f"It is running. If it still is at {stamp(when)}, {subject} is {fate}{whom}."
    )


def _paused(world: World, lease: Lease) -> Explanation:
    column, course = world.calendar.columns[lease.worker], lease.course
    whom = for_whom(world, lease, world.now)
    reason = f"It is paused{whom}, and goes on when enough CPUs are free on {column.name}."
    if not whom and (jobs := sorted({x.job for x in column.leases.values() if not x.paused})):
        reason += f" They are held by {_name_jobs(jobs)}."
    if course.evicted:
        reason += (
            f" Unless it has ended by {stamp(course.end - lease.notice)}, it is {_fate(lease)}."
        )
    return Explanation(reason, _known(max(course.next_run, world.now)))


def _fate(evicted: Lease) -> str:
    return "checkpointed" if evicted.preempt is Preempt.CHECKPOINT else "restarted"


def _ready(world: World, job: Job) -> Explanation:
    roster, spec, booking = world.roster, job.spec, world.booking_of(job)
    sites, early = world.pool.matching(spec.on), world.now < (spec.not_before or -inf)
    if sites and early and not (booking or job.roots):
        return Explanation("It waits for its --not-before.", spec.not_before)
    if sites and not any(roster.matching(spec.on)):
        return Explanation("There is no worker for it.")
    if not roster.workers:
        return Explanation("There is no worker. It waits for one to join.")
    if reason := why_too_large(world, job.shape, borrowing=False):
        return Explanation(f"It {reason}.")
    if job.spare_width <= 0:
        return Explanation(f"It is at its --max-parallel of {spec.max_parallel}.")
    if (planned := coverage.first_start(world, job)) < inf and not (job.roots and job.urgent):
        return Explanation(_planned(job), max(planned, world.now))
    if booking and world.now < booking.start >= (spec.not_before or -inf):
        return Explanation(f"It waits for {booking.label} to begin.", booking.start)
    if early:
        return Explanation("It waits for its --not-before.", spec.not_before)
    room = world.room_of(job)
    columns = _lasting(world, job, room)
    if booking and (booking.trouble or not room.columns) and not columns:
        return Explanation(booking.trouble or f"It waits for room in {booking.label}.")
    if len(columns) < job.shape.fewest_workers:
        return Explanation(why_nowhere(world, job.shape, room, job.least_life))
    if all(must_keep_apart(world, job, column) for column in columns):
        return Explanation(
            "It waits to run apart from other tasks, to see which of them kills its workers."
        )
    if job.id in world.awaiting_data:
        return Explanation(world.awaiting_data[job.id][1])
    ahead = []
    for other in world.queue_of(job).in_order(world.now):
        if other is job:
            break
        if other.startable:
            ahead.append(other)
    reason = (
        _shortage(world, job, columns) or _gap(world, job, columns) or _held_for(world, room, ahead)
    )
    if ahead:
        reason += f" Ahead of it in the queue: {_name_jobs([other.id for other in ahead])}."
    if barred := kept_away(world, job.shape, room, job.least_life):
        reason += f" Of the other workers, {barred}"
    return Explanation(reason, _forecast(world, room, [*ahead, job]))


def _lasting(world: World, job: Job, room: Room) -> list[Column]:
    end = world.now + job.least_life
    return [column for column in world.columns_for(job.shape, room) if column.traits.until >= end]


def _planned(job: Job) -> str:
    if not job.roots:
        return "It starts as soon as what it displaces has made way."
    root = min(job.roots.values(), key=lambda root: root.spec.deadline or inf)
    whose = "its deadline" if root is job else f"the deadline of job {root.id}"
    return f"Room is planned for it, in time for {whose}. It starts sooner if there is room sooner."


def _shortage(world: World, job: Job, columns: list[Column]) -> str | None:
    """What is lacking on the worker that lacks least, and who has it."""
    wanted = job.spec.needs.amounts()

    def lacking(column: Column) -> list[str]:
        free = column.layout.amounts(column.free_now)
        return [kind for kind, amount in wanted.items() if free[kind] < amount]

    column = sorted(columns, key=lambda column: len(lacking(column)))[job.shape.fewest_workers - 1]
    if not lacking(column):
        return None
    kind, amounts, booking = lacking(column)[-1], column.layout.amounts, world.booking_of(job)
    seats = [x for x in column.planned.values() if x.course.start == -inf]
    leases = [
        lease
        for lease in column.leases.values()
        if bool(lease.booking) == bool(booking) and not (lease.paused and kind == "cpus")
    ]
    holders = [owner(seat) for seat in seats if amounts(column.held_by(seat))[kind]]
    if kind == "gpus":
        by_hand, own = world.roster.workers[column.worker].occupied, Layout.of(column.layout.offer)
        holders += (
            f"{by_hand[x].text} on GPU {x}" for x in own.gpus_in(column.capacity) if x in by_hand
        )
    jobs = {
        lease.job
        for lease in leases
        if amounts(column.held_by(lease))[kind] or (kind == "memory" and lease.paused)
    }
    holders += [_name_jobs(sorted(jobs))] if jobs else []
    each = f" on each of {job.spec.nodes} workers" * (job.spec.nodes > 1)
    return (
        f"It needs {describe_amount(kind, wanted[kind])}{each}, and "
        f"{booking.label if booking else column.name} has "
        f"{describe_amount(kind, amounts(column.free_now)[kind])} free; "
        f"the rest is held by {listed(holders, _MAX_NAMED)}."
    )


def _gap(world: World, job: Job, columns: list[Column]) -> str | None:
    """Say so if what is free now is promised to another too soon."""
    shape, end = job.shape, world.now + job.least_span
    outer = [world.calendar.columns[column.worker] for column in columns]
    if booking := world.booking_of(job):
        if end <= booking.end:
            return None
        return f"It could neither end before {booking.label} does, nor go on or be suspended then."
    if mapper.pack(shape, ((column, column.timeline.least(-inf, end)) for column in outer)):
        return None
    column = next(c for c in outer if mapper.most_nodes(shape, c, c.free_now))
    until = column.timeline.until(-inf, column.layout.claim(column.free_now, job.spec.needs))
    entries = column.planned_at(until)
    whom = owner(entries[0]) if entries else "a job that is paused"
    when = f"from {stamp(until)}" if world.now < until < inf else "next"
    if job.least_span == inf:
        return (
            f"What is free is promised to {whom} {when}. It has no --time, and could neither be "
            f"restarted nor pause for that: `headway update {job.id} --time DURATION` would help."
        )
    if job.least_span < job.span:
        return f"What is free is promised to {whom} {when}, which is too soon to begin."
    return (
        f"What is free is promised to {whom} {when}. It may take {format_duration(job.span)} with "
        "its grace, and could not be suspended for that. A shorter --time might fit."
    )


def _held_for(world: World, room: Room, ahead: list[Job]) -> str:
    heads = [lease.job for lease in waiting_to_go_on(world, room)]
    heads += islice((job.id for job in ahead if worth_waiting_for(world, job, room)), 1)
    if not heads:
        return "It is about to start."
    if ahead and not world.policies.queue.backfills:
        return "The queue policy lets no job start ahead of another."
    return (
        f"What is free is being kept for job {heads[0]}. "
        "With a --time short enough not to delay that job, this one would start now."
    )


def _forecast(world: World, room: Room, jobs: list[Job]) -> float | None:
    """When the last of these jobs would start, if every task ahead of it ran to its limit."""
    tasks = sum(job.startable for job in jobs[:-1])
    if tasks > MAX_TASKS_FORECAST or tasks * len(room.columns) > MAX_FORECAST_EFFORT:
        return None
    draft, start = Draft(world.calendar, room.columns, world.now, {}), inf
    for job in jobs:
        shape = job.shape
        columns = _lasting(world, job, room)
        for _ in range(1 if job is jobs[-1] else job.startable):
            start = draft.hold(shape, job.span, job.least_span, columns).start
    booking = world.booking_of(jobs[-1])
    return None if booking and start + jobs[-1].least_span > booking.end else _known(start)


def _known(time: float) -> float | None:
    return time if time < inf else None


def _name_jobs(ids: list[int]) -> str:
    return f"job{'s' * (len(ids) > 1)} {listed([str(id) for id in ids], _MAX_NAMED)}"
