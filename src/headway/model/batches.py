"""Submitting many jobs in one request."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, field

from headway.model.errors import BadInputError
from headway.model.limits import MAX_BATCH_JOBS, MAX_DEPENDENCIES
from headway.model.requests import Body, Submission, Text
from headway.model.views import Problem, Receipt

DEPENDS_ON_REFUSED = "It depends on a job that was not accepted. Submit that one first."

DependencyField = Literal["after", "after_any", "after_failure", "after_start", "after_each"]
DEPENDENCY_FIELDS: tuple[DependencyField, ...] = get_args(DependencyField)
Positions = Annotated[list[Annotated[int, Meta(ge=0)]], Meta(max_length=MAX_DEPENDENCIES)]


class BatchEntry(Body, frozen=True):
    """`earlier` adds to the job's dependencies: jobs of the same batch, by position from 0."""

    job: Submission
    earlier: dict[DependencyField, Positions] = field(default_factory=dict)


class Batch(Body, frozen=True):
    """Jobs to submit in this order. Each job's own `env` is laid over the batch's."""

    jobs: Annotated[list[BatchEntry], Meta(min_length=1, max_length=MAX_BATCH_JOBS)]
    env: dict[str, Text] = field(default_factory=dict)


class BatchResult(Struct, frozen=True, omit_defaults=True):
    """What became of one job of a batch. It has one of the two."""

    receipt: Receipt | None = None
    problem: Problem | None = None


def goes_alone(job: Submission) -> bool:
    """Whether a job may take long to accept, or needs more done for it than storing."""
    wants_promise = job.now or job.deadline is not None or job.booking is not None
    return job.is_sweep or wants_promise or job.snapshot is not None or job.attached


def check_not_last(job: Submission, position: int) -> None:
    named = (each for name in DEPENDENCY_FIELDS for each in getattr(job, name))
    if any(isinstance(each, str) and each.startswith("last") for each in named):
        raise BadInputError(
            f"The job at position {position}: Among many jobs it is not clear which is `last`. "
            "Name the job that is meant."
        )
