"""The scheduler's explanations and notices, as the API gives them."""

from collections.abc import Iterable
from functools import partial

from headway import text
from headway.core.events import Accepted
from headway.core.queries import UNFINISHED, Job, Queries
from headway.model.errors import HeadwayError, RefusedError
from headway.model.sentences import Sentence, plain_text
from headway.model.views import Problem, Reason, Receipt, moment
from headway.text.base import command_hint


def warnings_of(accepted: Accepted) -> list[str]:
    return [*map(text.describe_notice, accepted.warnings)]


def timed_warnings_of(accepted: Accepted) -> list[Sentence]:
    sentences = (text.in_parts(partial(text.describe_notice, x)) for x in accepted.warnings)
    return [sentence for sentence in sentences if len(sentence) > 1]


def receipt(accepted: Accepted, earlier_warnings: Iterable[str] = ()) -> Receipt:
    return Receipt(
        id=accepted.job,
        tasks=accepted.tasks,
        warnings=[*earlier_warnings, *warnings_of(accepted)],
        timed_warnings=timed_warnings_of(accepted),
    )


def problem(error: HeadwayError) -> Problem:
    hint = command_hint(error.command_hint) if error.command_hint else ""
    return Problem(
        kind=error.kind,
        message=f"{error}{hint}",
        earliest=error.earliest if isinstance(error, RefusedError) else None,
        code=error.code,
        parts=error.parts,
    )


def reason(queries: Queries, job: Job, index: int | None, problem: str | None) -> Reason:
    """`problem` is why the server cannot store its state, if it cannot."""
    if problem and job.tasks.count(UNFINISHED):
        return plain_reason("cannot_store", f"Nothing can start or be recorded. {problem}", None)
    why = queries.explain(job, index)
    parts = text.in_parts(partial(text.explain, why))
    return Reason(
        reason=plain_text(parts),
        reason_code=why.cause.code,
        reason_parts=parts,
        expected_start=moment(why.expected_start),
    )


def plain_reason(code: str, sentence: str, expected_start: float | None) -> Reason:
    return Reason(
        reason=sentence,
        reason_code=code,
        reason_parts=[sentence],
        expected_start=moment(expected_start),
    )
