"""From the keywords that choose jobs, to the request that is sent."""

from collections.abc import Iterable

from headway.client.keywords import AnyJob
from headway.client.transport import Transport, warn
from headway.model.errors import BadInputError
from headway.model.jobs import State
from headway.model.names import parse_span
from headway.model.requests import JobFilter
from headway.model.views import Cancelled, Receipt

AnyJobs = AnyJob | range | Iterable[AnyJob | range]
"""Jobs, ranges, or text such as `"7,10-20"`."""


def job_filter(
    jobs: AnyJobs | None, name: str | None, state: str | None, user: str | None, mine: bool
) -> JobFilter:
    """An empty value is refused: from a variable that is not set, it must not mean every job."""
    for option, value in (("--name", name), ("--user", user)):
        if value == "":
            raise BadInputError(f"{option} is empty. Give a name, or leave it out.")
    if state is not None and state not in list(State):
        raise BadInputError(f"{state!r} is not a state. Give one of {', '.join(State)}.")
    return JobFilter(
        jobs=None if jobs is None else _spans(jobs),
        name=name,
        state=None if state is None else State(state),
        user=user,
        mine=mine,
    )


def cancel_jobs(transport: Transport, which: JobFilter) -> list[Receipt]:
    if which.jobs and len(which.jobs) == 1 and not which.narrows:
        job, index = parse_span(which.jobs[0])
        if not (isinstance(job, range) or isinstance(index, range)):
            # This route is the one that a job's token may call from any worker.
            return [transport.call("POST", f"/jobs/{job}/cancel", Receipt, index=index)]
    receipts = transport.call("POST", "/jobs/cancel", Cancelled, which).jobs
    for warning in dict.fromkeys(x for receipt in receipts for x in receipt.warnings):
        warn(warning)
    return receipts


def _spans(jobs: AnyJobs) -> list[str]:
    if isinstance(jobs, range) and jobs.step == 1:
        return _spans(f"{jobs[0]}-{jobs[-1]}") if jobs else []
    if isinstance(jobs, Iterable) and not isinstance(jobs, str):
        return [span for each in jobs for span in _spans(each)]
    spans = [part.strip() for part in str(getattr(jobs, "id", jobs)).split(",")]
    for span in spans:
        parse_span(span)
    return spans
