"""From how a task ended, and the reply that it sent, to its call's result or exception."""

import io
import pickle

from headway.client.functions.runner import RAISED, RETURNED
from headway.client.transport import Transport
from headway.model.calls import CallUpdate
from headway.model.errors import TaskError
from headway.model.jobs import Failure, State
from headway.model.signals import describe_signal
from headway.model.views import TaskDetails


class RemoteTracebackError(Exception):
    """The cause of an exception from a task. Its text is the traceback there."""


def outcome(transport: Transport, update: CallUpdate) -> tuple[object, BaseException | None]:
    """The result of a call that has ended, and None; or None, and its exception."""
    if update.state is State.CANCELLED:
        return None, _error(update, "was cancelled.")
    if update.state is State.SKIPPED:
        return None, _error(update, "was skipped, since a job that it waited for ended otherwise.")
    # After any other failure, such as a time limit, what the function said is not the cause.
    if not (update.has_reply and update.failure in (None, Failure.EXIT)):
        return None, _explain_end(transport, update)
    reply = io.BytesIO(update.reply or _download(transport, update))
    kind, sentence, traceback = pickle.load(reply)
    if kind == RETURNED and update.state is not State.SUCCEEDED:
        return None, _explain_end(transport, update)
    if kind == RETURNED:
        return _result(update, reply)
    error = _exception(update, reply, sentence) if kind == RAISED else _failed(update, sentence)
    if traceback:
        where = f"In task {update.job}.{update.index}:"
        error.__cause__ = RemoteTracebackError(f"{where}\n{traceback.rstrip()}")
    return None, error


def _download(transport: Transport, update: CallUpdate) -> bytes:
    path = f"/jobs/{update.job}/replies/{update.index}"
    return transport.exchange("GET", path, attempt=update.attempt)[1]


def _result(update: CallUpdate, reply: io.BytesIO) -> tuple[object, BaseException | None]:
    try:
        return pickle.load(reply), None
    except Exception as cause:
        error = _error(update, f"has a result that cannot be unpickled here: {cause!r}.")
        error.__cause__ = cause
        return None, error


def _exception(update: CallUpdate, reply: io.BytesIO, sentence: str) -> BaseException:
    try:
        error = pickle.load(reply)
    except Exception as cause:
        return _failed(update, f"{sentence} That cannot be unpickled here: {cause!r}.")
    return error if isinstance(error, Exception) else _failed(update, sentence)


def _explain_end(transport: Transport, update: CallUpdate) -> TaskError:
    task = transport.call("GET", f"/jobs/{update.job}/tasks/{update.index}", TaskDetails)
    sentences = []
    if task.failure is Failure.SIGNAL and task.signal:
        sentences.append(f"It was killed by {describe_signal(task.signal)}.")
    if task.failure is Failure.EXIT:
        sentences.append(f"Its process exited with code {task.exit_code}.")
    if task.message:
        sentences.append(task.message)
    error = _failed(update, " ".join(sentences) or "It sent no result.")
    if task.stderr_tail:
        error.add_note(f"The end of its standard error:\n{task.stderr_tail}")
    return error


def _failed(update: CallUpdate, cause: str) -> TaskError:
    return _error(update, f"failed. {cause}")


def _error(update: CallUpdate, predicate: str) -> TaskError:
    return TaskError(f"Task {update.job}.{update.index} {predicate}", update.state, update.failure)
