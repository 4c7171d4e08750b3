"""`headway run`: showing a job's output as it comes, and cancelling the job if we are ended."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from types import FrameType
from typing import NamedTuple

from msgspec.structs import replace

from headway.cli import step_streams
from headway.cli.job_warnings import say_warnings
from headway.cli.output import localised, plain, say, write_all
from headway.cli.progress import report_end
from headway.cli.wording import partial_lines
from headway.client import terminal
from headway.client.attachment import Attachment
from headway.client.client import Client, exit_code_of_run
from headway.client.job import Job
from headway.client.steps import Step, in_background
from headway.client.submission import Options, build_submission, send_submission
from headway.client.transport import Transport
from headway.model.errors import OWN_FAILURE, RefusedError, WaitTimeoutError
from headway.model.home import Home
from headway.model.jobs import Failure, State, Stream
from headway.model.task_words import ending
from headway.model.views import JobInfo, Receipt

EXPLAIN_AFTER_SECONDS = 2.0
"""A job that has not started by then has the reason shown."""

SAME_SIGNAL_SECONDS = 0.5
"""Signals this close count as one: `timeout` sends one to its child, and one to its group."""

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _EndOfInput(NamedTuple):
    console: Step


_Events = SimpleQueue[int | Step | _EndOfInput | Exception | None]
"""With each signal's number, the console once it is taken, and None as each thread ends."""


def on_terminal(options: Options) -> Options:
    env = terminal.variables() | dict(options.get("env") or {})
    return options | {"terminal": terminal.size(), "env": env}


def run_and_stream(
    command: list[str],
    options: Options,
    input: int = 0,
    on_submitted: Callable[[Job], None] = lambda job: None,
) -> int:
    """`input` is the descriptor that feeds the job's console, if it has one."""
    step_streams.fill_closed_streams()
    submission = build_submission(command, options)
    has_terminal = submission.terminal is not None
    submission = replace(submission, attached=not has_terminal)
    # A signal that comes in mid-submit waits in the queue, and so still cancels the job.
    events = _Events()
    signals_received = _queue_ending_signals(events)
    transport = Transport(Home())
    job = Client().job(send_submission(transport, "/jobs", Receipt, submission).id)
    on_submitted(job)
    attachment = Attachment(transport, job.id)

    threads: list[Callable[[], None]] = [partial(_wait, job)]
    if submission.console:
        threads.append(partial(_take_console, job, has_terminal, events))
    if submission.attached:
        attachment.start()  # It ends with this process.
        streams = [stream for stream in Stream if options.get(stream.value) is None]
        threads += [partial(_copy, attachment, stream) for stream in streams]
    for work in threads:
        threading.Thread(target=_report, args=[work, events], daemon=True).start()

    ended_by = 0
    running = len(threads)
    with ExitStack() as console:
        while running:
            item = events.get()
            if item is None:
                running -= 1
            elif isinstance(item, Step):
                console.enter_context(item)
                if has_terminal:
                    console.enter_context(item.raw_mode())
                on_end = partial(events.put, _EndOfInput(item))
                step_streams.start_feeding(item, input, on_end, on_error=events.put)
            elif isinstance(item, _EndOfInput):
                # Ctrl-C also ends what feeds us, and the task must not succeed on half its input.
                if not signals_received:
                    in_background(item.console.close_stdin)
            elif isinstance(item, Exception):
                # The job's output cannot be written, or its input cannot be given.
                if (isinstance(item, OSError) or submission.console) and not job.done():
                    job.cancel()
                    if submission.console:  # Closing it would kill the task within its grace.
                        job.wait()
                raise item
            elif not ended_by:
                ended_by = item
                if not job.done():
                    job.cancel()
    info = job.wait()
    if ended_by not in (signal.SIGPIPE, signal.SIGHUP):
        _explain_end(job, info)
    code = 128 + ended_by if ended_by else exit_code_of_run(job, info, options)
    if attachment.met_gap.is_set():
        say(f"Some output of job {job.id} is left out, since `run` was out of contact too long.")
        code = code or OWN_FAILURE
    # Python drops its handlers as it exits, and the second signal of a pair may still come.
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    return code


def _queue_ending_signals(events: _Events) -> dict[int, float]:
    """Returns when each was first received, which stays up to date."""
    first_received: dict[int, float] = {}

    def on_signal(number: int, _: FrameType | None) -> None:
        """Queue the signal. If it has come before, end this process at once."""
        now = time.monotonic()
        if now > first_received.setdefault(number, now) + SAME_SIGNAL_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        events.put(number)

    for number in _ENDING_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, on_signal)
    return first_received


def _report(work: Callable[[], None], events: _Events) -> None:
    try:
        work()
    except BrokenPipeError:
        events.put(signal.SIGPIPE)
    except Exception as error:
        events.put(error)
    events.put(None)


def _wait(job: Job) -> None:
    try:
        job.wait(EXPLAIN_AFTER_SECONDS)
    except WaitTimeoutError:
        if (details := job.show()).started is None and details.state is State.WAITING:
            say(f"Job {job.id} is waiting. {localised(details.reason_parts)}")
        job.wait()


def _copy(attachment: Attachment, stream: Stream) -> None:
    for piece in attachment.follow(stream):
        write_all(piece, 2 if stream is Stream.STDERR else 1)


def _take_console(job: Job, has_terminal: bool, events: _Events) -> None:
    try:
        step = job.console()
    except RefusedError:  # It has ended already. Its log has all that its terminal showed.
        for piece in job.iter_logs(node=0, follow=True) if has_terminal else ():
            write_all(piece, 1)
    else:
        events.put(step)
        step_streams.show(step)


def _explain_end(job: Job, info: JobInfo) -> None:
    """Say what the command's own output and exit code do not."""
    if info.tasks == 1 and info.state in (State.SUCCEEDED, State.FAILED):
        (task,) = job.tasks()
        if task.failure not in (None, Failure.EXIT):
            say(f"Job {job.id} failed. {ending(task)}")
        elif task.message:
            say(f"Job {job.id}: {plain(task.message)}")
        if task.failure:
            for line in partial_lines(job.task(task.index)):
                say(line)
    elif info.state is State.SUCCEEDED:
        say_warnings(job.id, job.warnings())
    else:
        report_end(job, info)
