"""Every error that a user can meet, with its exit code and its HTTP status."""

from datetime import datetime
from typing import Self

from headway.model.sentences import Sentence

FAULT = "Internal error. The state folder's server.log has the details."
OWN_FAILURE = 125
"""The exit code of a `run` that has failed without an exit code from its command."""


class HeadwayError(Exception):
    """The base of all of Headway's errors. Its text names the cause and the remedy."""

    kind = "internal"
    exit_code = 4
    status = 500
    code: str | None = None
    """The stable name of the scheduler's reason, if it was the scheduler that refused."""
    parts: Sentence | None = None
    """The same text, with its times as values."""
    refusal: object = None
    """The scheduler's reason itself, from `core.reasons.refusals`. Only the server has it."""
    command_hint: str = ""
    """A last sentence about what to type. Unlike the text, it is not stored or on the web page."""

    def with_reason(self, code: str | None, parts: Sentence | None) -> Self:
        self.code, self.parts = code, parts
        return self


class BadInputError(HeadwayError):
    """The request is malformed, and nothing was changed."""

    kind = "bad_input"
    exit_code = 2
    status = 400


class NotFoundError(BadInputError):
    """There is no such job, task, attempt, booking, worker, user, site or pilot."""

    kind = "not_found"
    status = 404


class RefusedError(HeadwayError):
    """The request is well formed but cannot be granted, and nothing was changed.

    `earliest` is the earliest start or deadline that could be promised, where one is known.
    """

    kind = "refused"
    exit_code = 3
    status = 409

    def __init__(self, message: str, earliest: datetime | None = None) -> None:
        super().__init__(message)
        self.earliest = earliest


class OtherVersionError(RefusedError):
    """A worker and its server cannot work together until they have the same version."""


class UnauthorizedError(RefusedError):
    """The caller has no valid token."""

    status = 401


class ForbiddenError(RefusedError):
    """The request is about what is another user's, or is only for the administrator."""

    status = 403


class UnavailableError(HeadwayError):
    """The server cannot be reached or started, or cannot store its state."""

    kind = "unavailable"
    status = 503


class WaitTimeoutError(HeadwayError, TimeoutError):
    """A wait ran out of time. The work carries on."""

    kind = "timeout"
    exit_code = 124
    status = 408


class TaskError(HeadwayError):
    """A call of an `Executor` has neither a result nor an exception of its own to give.

    `state` is its task's, and `failure` says why that failed, as in `TaskInfo`.
    """

    kind = "task"
    exit_code = 1

    def __init__(self, message: str, state: str | None = None, failure: str | None = None) -> None:
        super().__init__(message)
        self.state = state
        self.failure = failure


ERRORS_BY_KIND: dict[str, type[HeadwayError]] = {
    error.kind: error for error in (BadInputError, NotFoundError, RefusedError, UnavailableError)
}


class HeadwayWarning(UserWarning):
    """A request was carried out, but may not do what was meant."""

    def __init__(self, message: str, parts: Sentence | None = None) -> None:
        super().__init__(message)
        self.parts = parts
