"""The messages that users are sent. Each says what has happened, and which command shows more."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo

from headway.core.state.bookings import Booking, BookingMove, Idle
from headway.core.state.job import Job
from headway.model.bookings import BookedNode
from headway.model.jobs import Attempt, Failure, Promise, State
from headway.model.notifications import Message, Tone
from headway.model.signals import describe_signal
from headway.model.task_values import label, shortened
from headway.model.units import format_duration, listed
from headway.model.views import instant
from headway.text.base import describe_risk, joined
from headway.text.moves import describe_move

MAX_LINE_LENGTH = 500
MAX_TITLES_IN_DIGEST = 15
_MAX_NAME_LENGTH = 60
_PLAIN_NAME = re.compile(r"[^\W_]+([ ._+=,/-][^\W_]+)*")
"""A name that no markup or mail header gives a meaning. Apprise escapes bodies, but few titles."""

_ENDS: dict[State, tuple[str, Tone]] = {
    State.SUCCEEDED: ("succeeded", "success"),
    State.FAILED: ("failed", "failure"),
    State.CANCELLED: ("was cancelled", "warning"),
    State.SKIPPED: ("was skipped", "warning"),
}
_VERDICTS = {Promise.MET: "It met its deadline.", Promise.MISSED: "It missed its deadline."}
_MOST_URGENT_FIRST: tuple[Tone, ...] = ("failure", "warning", "info", "success")


@dataclass(frozen=True)
class Composer:
    """Writes messages with their times in one zone, which for None is this host's."""

    zone: tzinfo | None

    def job_started(self, job: Job, at: float, workers: str) -> Message:
        return _of_job(job, "has started", "info", f"It started on {workers} at {self._time(at)}.")

    def job_ended(self, job: Job, at: float) -> Message:
        verb, tone = _ENDS[job.state]
        started, promise = job.progress.started, job.progress.promise
        took = "" if started is None else f", after {format_duration(max(at - started, 0))}"
        lines = [joined(f"It ended at {self._time(at)}{took}.", promise and _VERDICTS.get(promise))]
        if len(job.tasks) > 1:
            tally = ", ".join(
                f"{count:,} {state}" for state, count in job.counts().items() if count
            )
            lines.append(f"Tasks: {tally}.")
        if job.state is State.SKIPPED:
            lines.append("A job that it waited for did not end as required.")
        return _of_job(job, verb, tone, *lines)

    def job_restarted(self, job: Job, at: float) -> Message:
        what = "It runs again" if len(job.tasks) == 1 else "One or more of its tasks run again"
        line = f"{what}, after an interruption at {self._time(at)}."
        return _of_job(job, "is restarted", "warning", line)

    def job_requeued(self, job: Job, at: float, index: int | None) -> Message:
        what = "It" if index is None else f"Task {job.id}.{index}"
        return _of_job(job, "is requeued", "info", f"{what} was requeued at {self._time(at)}.")

    def time_limit_reached(self, job: Job, at: float) -> Message:
        line = f"That was at {self._time(at)}."
        return _of_job(job, "has reached its time limit", "warning", line)

    def deadline_at_risk(self, job: Job, at: float) -> Message:
        deadline = self._time(job.deadline)
        line = f"Since {self._time(at)}, no plan has room for it to end by {deadline}."
        return _of_job(job, "has its deadline at risk", "warning", line, command="why")

    def booking_began(self, booking: Booking) -> Message:
        return self._of_booking(booking, "has begun", "info")

    def booking_at_risk(self, booking: Booking) -> Message:
        return self._of_booking(booking, "is at risk", "warning")

    def booking_moved(self, booking: Booking, move: BookingMove) -> Message:
        line = f"It left {_places(move.before)} at {self._time(move.at)}."
        return self._of_booking(booking, "has moved", "info", line, describe_move(move.cause))

    def booking_idle(self, booking: Booking, idle: Idle) -> Message:
        lines = [f"No use of it has been seen since {self._time(idle.since)}."]
        if not idle.watched:
            lines.append("Use by hand cannot be seen there.")
        if idle.release_at is not None and idle.release_at < booking.end:
            lines.append(f"It is released at {self._time(idle.release_at)}, if still idle then.")
        return self._of_booking(booking, "is idle", "warning", *lines, command="cancel")

    def test(self, user: str, host: str, now: float) -> Message:
        lines = (
            f"Headway on {host} sent this test for {user} at {self._time(now)}.",
            "You are told here when a job with --notify ends, when your work is restarted or a "
            "promise to you is at risk, and when a booking of yours moves, begins or idles.",
        )
        return Message("Headway can reach you", lines, "success", "headway notify")

    def _of_booking(
        self, booking: Booking, verb: str, tone: Tone, *lines: str, command: str = "show"
    ) -> Message:
        start, end = self._time(booking.start), self._time(booking.end)
        lines = (*lines, f"It is for {_places(booking.nodes)}, from {start} to {end}.")
        if booking.risk:
            lines = (describe_risk(booking.risk), *lines)
        subject, about_name = _named(f"Booking {booking.label}", booking.spec.name)
        title = f"{subject} of {booking.spec.user} {verb}"
        return Message(title, (*about_name, *lines), tone, f"headway {command} {booking.label}")

    def _time(self, seconds: float) -> str:
        time = instant(seconds).astimezone(self.zone)
        return f"{time:%a} {time.day} {time:%b %H:%M %Z}"


def describe_attempt(attempt: Attempt, values: Mapping[str, str], of_many: bool) -> str:
    """Which task a message is about, and how its attempt ended."""
    outcome = attempt.outcome
    assert outcome
    name = f"Task {attempt.job}.{attempt.index}" if of_many or values else "It"
    if values:
        name += f" ({label(values)})"
    verb = "was interrupted" if outcome.interrupted else "failed"
    took = format_duration(max(outcome.ended - outcome.started, 0))
    how = None
    if outcome.failure is Failure.EXIT:
        how = f"Exit code {outcome.exit_code}."
    elif outcome.failure is Failure.SIGNAL and outcome.signal:
        how = f"Killed by {describe_signal(outcome.signal)}."
    return joined(f"{name} {verb} on {attempt.worker} after {took}.", how, outcome.message)


def digest(messages: Sequence[Message]) -> Message:
    """One message in place of many. Those that it has room to name are the most urgent."""
    ranked = sorted(messages, key=lambda message: _MOST_URGENT_FIRST.index(message.tone))
    lines = [f"{message.title}." for message in ranked[:MAX_TITLES_IN_DIGEST]]
    if (total := len(messages)) > len(lines):
        lines.append(f"And {total - len(lines):,} more.")
    return Message(f"{total:,} messages from Headway", tuple(lines), ranked[0].tone, "headway jobs")


def title_and_body(message: Message) -> tuple[str, str]:
    """Users' text in a message can start no line, and cannot make it long."""
    lines = [*message.lines, f"$ {message.command}"]
    return message.title, "\n".join(_one_line(line) for line in lines if line)


def _of_job(job: Job, verb: str, tone: Tone, *lines: str, command: str = "show") -> Message:
    subject, about_name = _named(f"Job {job.id}", job.spec.name)
    title = f"{subject} of {job.spec.user} {verb}"
    return Message(title, (*about_name, *lines), tone, f"headway {command} {job.id}")


def _named(subject: str, name: str | None) -> tuple[str, list[str]]:
    """The subject with its name, or else the line that has a name which is unfit for a title."""
    if not name:
        return subject, []
    if len(name) <= _MAX_NAME_LENGTH and _PLAIN_NAME.fullmatch(name):
        return f"{subject} ({name})", []
    return subject, [f"Name: {name}"]


def _places(nodes: Iterable[BookedNode]) -> str:
    def place(node: BookedNode) -> str:
        noun = "GPUs" if len(node.gpus) > 1 else "GPU"
        return f"{noun} {','.join(node.gpus)} on {node.worker}" if node.gpus else node.worker

    return listed([*map(place, nodes)], 3)


def _one_line(text: str) -> str:
    short = shortened(text, MAX_LINE_LENGTH)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in short)
