"""Which jobs may have a quick start, and which tasks may be paused for one.

A *newcomer* is the lease of a quick start, and its *lenders* are the leases that pause for it. A
newcomer that has used up its time is *parked*: paused until its job's turn in the queue comes.
"""

from math import inf

from headway.core.calendar.leases import Lease, LeaseState
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.model.jobs import Preempt

LENT_SHARE = 0.1
LENT_SECONDS = 30.0
"""A task lends again only if it has lent no more than this, plus that share of its run."""
LEAST_RUN_SECONDS = 1.0
"""A younger task may well end sooner than it could be paused."""


def is_new(job: Job) -> bool:
    return job.progress.started is None and not job.finished


def may_be_newcomer(job: Job) -> bool:
    """A newcomer must be ready to start, and have no promise of its own."""
    if job.spec.immediate or job.deadline_jobs or job.leases or job.progress.crash_points:
        return False
    return job.startable > 0 and not barring_option(job.next_group())


def barring_option(group: Group) -> str | None:
    """A newcomer must be able both to pause and to run again, and keep nothing scarce idle."""
    job, needs = group.job, group.shape.nodes[0][0]
    if job.spec.no_rerun:
        return "--no-rerun"
    if job.spec.no_quick_start:
        return "--no-quick-start"
    if job.preempt not in (Preempt.AUTO, Preempt.PAUSE):
        return f"--preempt {job.preempt}"
    if group.shape.count > 1:
        return "--nodes"
    if needs.exclusive:
        return "--exclusive"
    if needs.gpus:
        return "--gpus"
    return "--resource" if needs.resources else None


def may_lend(job: Job, lease: Lease) -> bool:
    """Whether a lease is of a kind that is paused for quick starts."""
    if job.spec.no_quick_start or job.deadline_jobs or job.spec.immediate or not lease.pausable:
        return False
    if lease.gang or lease.entered or lease.booking or lease.relay:
        return False
    # What it holds besides CPUs would lie idle, and a licence server may drop a silent client.
    place = lease.places[0]
    if place.devices or place.needs.resources or place.needs.exclusive:
        return False
    return not (lease.cancelled or lease.paused_by_user or lease.vacated or lease.schedule.evicted)


def lends_from(job: Job, lease: Lease, now: float) -> float:
    """From when a lease may be paused for a quick start, if nothing changes. May be infinite."""
    if lease.state is not LeaseState.RUNNING or not may_lend(job, lease):
        return inf
    if lease.is_newcomer or job.progress.started is None:
        return inf
    if lease.lane:  # Its tasks are always young, and yet it may hold its CPUs for days.
        start = job.progress.started + LEAST_RUN_SECONDS
    elif lease.tasks_started:
        earned_after = (lease.lent_for - LENT_SECONDS) / LENT_SHARE
        start = lease.origin + lease.staging + max(earned_after, LEAST_RUN_SECONDS)
    else:
        return inf
    return start if max(start, now) + LEAST_RUN_SECONDS < lease.schedule.first_stop else inf


def moves_from(lease: Lease) -> float:
    """From when a parked lease may be given up, to start its task afresh on an idle worker.

    It first waits for as long as it has run, which is what a fresh start would lose.
    """
    if lease.preempt is not Preempt.AUTO or lease.paused_by_user or lease.vacated:
        return inf
    return lease.paused_at + lease.ran
