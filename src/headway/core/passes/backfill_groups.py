"""The order in which a job's groups get their turn, in one pass over a queue.

They go in the order of their first ready tasks. The first that cannot start has the job's backfill
reservation, so later ones use only the room that it leaves, and it does not starve. A pass passes
over only so many groups in that order. It then tries the smallest, wherever they are in the job.

Short tasks of groups that interleave would take each other's lanes in every pass. So a group that
has lanes when it is first in order stays first for a while.
"""

from collections.abc import Iterator

from headway.core.state.group import Group
from headway.core.state.job import Job

MAX_GROUPS_PASSED_OVER = 32
MAX_GROUPS_TIMES_WORKERS = 2500
"""Fewer are passed over in a large cluster, so that one job cannot use up a pass's effort."""
LEAD_SECONDS = 10.0


def leader(job: Job, now: float) -> Group | None:
    """The group that goes first for the sake of its lanes, if any does.

    A group with no ready task goes first anyway, so it leaves the lead to another.
    """
    if job.lead and now < job.lead.until and job.lead.group.lanes and job.lead.group.ready:
        return job.lead.group
    return None


def in_turn(job: Job, now: float, open_workers: int) -> Iterator[Group]:
    """The caller starts what it can of each group, before it takes the next."""
    lead = leader(job, now)
    first = [group for group in job.with_lanes if group is lead or not group.ready]
    yield from first
    seen = set(first)
    most = min(MAX_GROUPS_PASSED_OVER, 1 + MAX_GROUPS_TIMES_WORKERS // (open_workers + 1))
    for order in (job.ready_groups(), job.smallest_ready_groups()):
        passed_over = 0
        while job.startable and passed_over < most:
            if (group := next((x for x in order if x not in seen), None)) is None:
                break
            seen.add(group)
            yield group
            if group.ready:
                passed_over += 1
    yield from [group for group in job.with_lanes if group not in seen]
