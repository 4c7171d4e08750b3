"""Submitting many jobs at once, in as few requests as the server's limits allow."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Unpack, cast

from msgspec import ValidationError, json
from msgspec.structs import replace

from headway.client.job import Job
from headway.client.keywords import CommandLine, NewJobBase
from headway.client.submission import Options, build_submission, send_submissions
from headway.client.transport import Transport, encode, error_of, warn_of
from headway.client.waiting import Callbacks
from headway.model.batches import (
    DEPENDENCY_FIELDS,
    DEPENDS_ON_REFUSED,
    Batch,
    BatchEntry,
    BatchResult,
    DependencyField,
    check_not_last,
    goes_alone,
)
from headway.model.errors import BadInputError, HeadwayError, RefusedError
from headway.model.limits import MAX_BATCH_BYTES, MAX_BATCH_JOBS, MAX_DEPENDENCIES
from headway.model.requests import Submission, Text
from headway.model.units import format_size
from headway.model.views import Receipt

_PART_BYTES = MAX_BATCH_BYTES // 2
"""The rest of a request is left for what is added as it is sent, such as each job's commit."""
_BYTES_PER_DEPENDENCY = 17
_SLOW_JOBS_PER_PART = 10
"""Each may take seconds to accept, and the answer must come before the client gives up."""


class NewJob(NewJobBase):
    """A job for `Client.submit_many`, with the arguments of `Client.submit`.

    `after` and the like may name a `NewJob` that comes earlier in the same call.
    Lists, sets and dictionaries are copied, so a loop may change one for its next job.
    """

    def __init__(self, command: CommandLine = (), **options: Unpack[Options]) -> None:
        self.command: CommandLine = _copied(command)
        self.options: Options = _copied(options)

    def __repr__(self) -> str:
        return f"<headway.NewJob {self.command!r}>"


class BatchError(HeadwayError):
    """Some jobs of `submit_many` were not accepted. The others were, and carry on.

    `jobs` has a `Job` or None for each that was given, and `errors` has the causes by position.
    """

    kind = "batch"
    exit_code = RefusedError.exit_code

    def __init__(self, jobs: list[Job | None], errors: dict[int, HeadwayError]) -> None:
        first = min(errors)
        super().__init__(
            f"Could not submit {len(errors):,} of {len(jobs):,} jobs. Any others carry on. "
            f"The first is at position {first}: {errors[first]}"
        )
        self.jobs = jobs
        self.errors = errors


class _Entry(NamedTuple):
    submission: Submission
    earlier: dict[DependencyField, list[int]]
    """By position in the whole call."""


def submit_many(transport: Transport, callbacks: Callbacks, new: Iterable[NewJob]) -> list[Job]:
    entries = _build_entries(new)
    env = _shared_env([entry.submission for entry in entries])
    entries = [x._replace(submission=_without_env(x.submission, env)) for x in entries]
    outcomes: dict[int, Receipt | HeadwayError] = {}
    for part in list(_parts(entries, env)):
        try:
            outcomes |= _send(transport, entries, part, env, outcomes)
        except HeadwayError as error:
            if not outcomes:
                raise
            outcomes |= dict.fromkeys(range(part.start, len(entries)), error)
            break
    in_order = [outcomes[position] for position in range(len(entries))]
    receipts = [each for each in in_order if isinstance(each, Receipt)]
    jobs = {each.id: Job(transport, callbacks, each.id) for each in receipts}
    for receipt in {tuple(each.warnings): each for each in receipts}.values():
        warn_of(receipt)
    if errors := {at: x for at, x in enumerate(in_order) if isinstance(x, HeadwayError)}:
        raise BatchError([jobs[x.id] if isinstance(x, Receipt) else None for x in in_order], errors)
    return list(jobs.values())


def _copied(value: Any) -> Any:
    """Only containers are copied. `deepcopy` would also copy the jobs in them."""
    if isinstance(value, Mapping):
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_copied, value)]
    return value.copy() if isinstance(value, set) else value


def _build_entries(new: Iterable[NewJob]) -> list[_Entry]:
    positions: dict[NewJobBase, list[int]] = {}
    entries = []
    for position, job in enumerate(new):
        if not isinstance(job, NewJob):
            raise BadInputError(f"{job!r} is not a NewJob. Give headway.NewJob(command, ...).")
        try:
            entries.append(_build_entry(job, positions))
        except BadInputError as error:
            raise BadInputError(f"The job at position {position}: {error}") from None
        except TypeError as error:
            raise TypeError(f"The job at position {position}: {error}") from None
        check_not_last(entries[-1].submission, position)
        positions.setdefault(job, []).append(position)
    return entries


def _build_entry(job: NewJob, positions: dict[NewJobBase, list[int]]) -> _Entry:
    """A `NewJob` that has come several times stands for all of those jobs."""
    options: dict[str, Any] = dict(job.options)
    earlier = {}
    for name in DEPENDENCY_FIELDS:
        if (given := options.get(name)) is None:
            continue
        awaited = (
            [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )
        options[name] = [each for each in awaited if not isinstance(each, NewJobBase)]
        if new := [each for each in awaited if isinstance(each, NewJobBase)]:
            if not all(each in positions for each in new):
                raise BadInputError(
                    f"`{name}` names a NewJob that does not come earlier in this call. "
                    "Put that first or, if it has been submitted, name its Job."
                )
            earlier[name] = [x for each in dict.fromkeys(new) for x in positions[each]]
            if len(options[name]) + len(earlier[name]) > MAX_DEPENDENCIES:
                raise BadInputError(
                    f"`{name}` names more than {MAX_DEPENDENCIES:,} jobs, which is the limit. "
                    "Have a job wait for each part of them, and name those jobs."
                )
    submission = build_submission(job.command, cast(Options, options))
    try:  # For such a mistake, the server would refuse all the jobs that share its request.
        json.decode(encode(submission), type=Submission)
    except ValidationError as error:
        raise BadInputError(f"{error}.") from None
    return _Entry(submission, earlier)


def _shared_env(submissions: list[Submission]) -> dict[str, Text]:
    shared = submissions[0].env if submissions else {}
    for each in submissions:
        if each.env != shared:
            shared = {name: x for name, x in shared.items() if each.env.get(name) == x}
    # A job with `api_access` gets this from the client, unless its own `env` has it.
    return {name: value for name, value in shared.items() if name != "HEADWAY_HOME"}


def _without_env(submission: Submission, shared: dict[str, Text]) -> Submission:
    return replace(submission, env={k: v for k, v in submission.env.items() if k not in shared})


def _parts(entries: list[_Entry], env: dict[str, Text]) -> Iterator[range]:
    """The positions of the jobs of each request."""
    room = _PART_BYTES - len(encode(env))
    first = used = slow = 0
    for position, entry in enumerate(entries):
        dependencies = sum(map(len, entry.earlier.values()))
        size = len(encode(entry.submission)) + dependencies * _BYTES_PER_DEPENDENCY
        if size > room:
            raise BadInputError(
                f"The job at position {position} takes more than {format_size(_PART_BYTES)}, "
                "which is the limit for one among many. Submit it by itself."
            )
        if used + size > room or position - first == MAX_BATCH_JOBS or slow == _SLOW_JOBS_PER_PART:
            yield range(first, position)
            first, used, slow = position, 0, 0
        used += size
        if goes_alone(entry.submission):
            slow += 1
    if entries:
        yield range(first, len(entries))


def _send(
    transport: Transport,
    entries: list[_Entry],
    part: range,
    env: dict[str, Text],
    before: dict[int, Receipt | HeadwayError],
) -> dict[int, Receipt | HeadwayError]:
    """Submit one request's jobs. Those that depend on a job that was not accepted stay behind."""
    outcomes: dict[int, Receipt | HeadwayError] = {}
    places: dict[int, int] = {}  # From a job's position in the call to that in the request.
    sent: list[BatchEntry] = []
    for position in part:
        if entry := _for_request(entries[position], places, before):
            places[position] = len(sent)
            sent.append(entry)
        else:
            outcomes[position] = RefusedError(DEPENDS_ON_REFUSED)
    if not sent:
        return outcomes

    def batch(submissions: list[Submission]) -> Batch:
        return Batch([replace(x, job=job) for x, job in zip(sent, submissions, strict=True)], env)

    submissions = [entry.job for entry in sent]
    results = send_submissions(transport, "/jobs/batch", list[BatchResult], submissions, batch)
    for position, result in zip(places, results, strict=True):
        outcomes[position] = error_of(result.problem) if result.problem else _receipt(result)
    return outcomes


def _for_request(
    entry: _Entry, places: dict[int, int], before: dict[int, Receipt | HeadwayError]
) -> BatchEntry | None:
    """A job of an earlier request is named by its number. None if it has none."""
    numbered: dict[str, Any] = {}
    earlier = {}
    for name, positions in entry.earlier.items():
        earlier[name] = [places[each] for each in positions if each in places]
        numbered[name] = [*getattr(entry.submission, name)]
        for outcome in (before.get(each) for each in positions if each not in places):
            if not isinstance(outcome, Receipt):
                return None
            numbered[name].append(outcome.id)
    return BatchEntry(replace(entry.submission, **numbered), earlier)


def _receipt(result: BatchResult) -> Receipt:
    assert result.receipt
    return result.receipt
