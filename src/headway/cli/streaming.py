"""`headway run`: showing a job's output as it comes, and cancelling the job if we are ended."""

import signal
import threading
import time
from queue import SimpleQueue
from types import FrameType

from msgspec.structs import replace

from headway.cli.output import localised, plain, say, write_all
from headway.cli.progress import report_end
from headway.cli.wording import ending, partial_lines
from headway.client.attachment import Attachment
from headway.client.client import OWN_FAILURE, Client, exit_code_of_run
from headway.client.job import Job
from headway.client.submission import Options, build_submission, send_submission
from headway.client.transport import Transport
from headway.model.errors import WaitTimeoutError
from headway.model.home import Home
from headway.model.jobs import Failure, State, Stream
from headway.model.views import JobInfo, Receipt

EXPLAIN_AFTER_SECONDS = 2.0
"""A job that has not started by then has the reason shown."""

SAME_SIGNAL_SECONDS = 0.5
"""Signals this close count as one: `timeout` sends one to its child, and one to its group."""

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_and_stream(command: list[str], options: Options) -> int:
    submission = replace(build_submission(command, options), attached=True)
    # The queue gets each signal's number, each thread's error, and None as each thread ends.
    # A signal that comes in mid-submit waits there, and so still cancels the job.
    events: SimpleQueue[int | Exception | None] = SimpleQueue()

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
    transport = Transport(Home())
    job = Client().job(send_submission(transport, "/jobs", Receipt, submission).id)
    attachment = Attachment(transport, job.id)
    attachment.start()  # It ends with this process.

    def copy(stream: Stream) -> None:
        try:
            for piece in attachment.follow(stream):
                write_all(piece, 2 if stream is Stream.STDERR else 1)
        except BrokenPipeError:
            events.put(signal.SIGPIPE)
        except Exception as error:
            events.put(error)
        events.put(None)

    streams = [stream for stream in Stream if options.get(stream.value) is None]
    for stream in streams:
        threading.Thread(target=copy, args=[stream], daemon=True).start()
    threading.Thread(target=_wait, args=[job, events], daemon=True).start()

    ended_by = 0
    threads = len(streams) + 1
    while threads:
        item = events.get()
        if isinstance(item, Exception):
            if isinstance(item, OSError) and not job.done():
                job.cancel()  # The job's output cannot be written.
            raise item
        if item is None:
            threads -= 1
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


def _wait(job: Job, events: SimpleQueue[int | Exception | None]) -> None:
    try:
        try:
            job.wait(EXPLAIN_AFTER_SECONDS)
        except WaitTimeoutError:
            if (details := job.show()).started is None and details.state is State.WAITING:
                say(f"Job {job.id} is waiting. {localised(details.reason_parts)}")
            job.wait()
    except Exception as error:
        events.put(error)
    events.put(None)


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
    elif info.state is not State.SUCCEEDED:
        report_end(info)
