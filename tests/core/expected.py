"""Short ways to write the larger reasons that tests expect."""

from headway.core.reasons import fit, obstacles, waits
from headway.core.reasons.base import Occupant

B1, B2, JOB_1 = Occupant("booking", 1), Occupant("booking", 2), Occupant("job", 1)


def excluded(barrier, *workers, sandbox_would_help=False):
    """No worker can take a task of one node, and all for the same reason."""
    exclusions = fit.Exclusions({barrier: [*workers]}, sandbox_would_help)
    return fit.WorkersExcluded(needs_several=False, exclusions=exclusions)


def none_free(kind, worker, *, jobs, booking=0, foreign_holders=()):
    """A task of one node needs one unit, and these jobs or processes hold them all."""
    return waits.Shortage(
        kind,
        needed=1,
        nodes=1,
        free=0,
        worker=worker,
        booking=booking,
        reservations=[],
        foreign_holders=[*foreign_holders],
        jobs=jobs,
    )


def held(kind, holding, *, start, end, needed=1, free=0, worker="w1"):
    """One holding stands in the way of a promise."""
    return obstacles.Held(
        kind, needed, free, worker, start, end, foreign_holders=(), holdings=[holding]
    )
