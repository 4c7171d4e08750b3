"""Submitting many jobs in one request."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from headway.model.limits import MAX_BATCH_JOBS, MAX_DEPENDENCIES
from headway.model.requests import Body, Submission, Text
from headway.model.views import Problem, Receipt

DEPENDS_ON_REFUSED = "It depends on a job that was not accepted. Submit that one first."

DependencyField = Literal["after", "after_any", "after_failure", "after_start", "after_each"]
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
