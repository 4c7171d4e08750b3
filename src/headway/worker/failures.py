"""Wording what goes wrong in handling one attempt, which fails that attempt and no other."""

import logging

from msgspec.structs import replace

from headway.model.jobs import Outcome
from headway.model.messages import AttemptKey

logger = logging.getLogger(__name__)


def log_internal_error(key: AttemptKey, action: str, worker: str, error: Exception) -> str:
    """Log an unforeseen error with its traceback, and return a sentence for the attempt's user.

    The sentence leaves out the error's text: that may hold secrets, and everyone can read it.
    """
    logger.error("Cannot %s task %d.%d, attempt %d.", action, *key, exc_info=error)
    return (
        f"Cannot {action} it on {worker}: Internal error ({type(error).__name__}), "
        "which the worker has logged."
    )


def encodable(outcome: Outcome) -> Outcome:
    """An outcome that can be sent, even if its message has a file name that is not UTF-8."""
    if outcome.message is None or outcome.message.isascii():
        return outcome
    return replace(outcome, message=outcome.message.encode(errors="backslashreplace").decode())
