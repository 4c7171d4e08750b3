"""The entry to the Python API."""

from collections.abc import Iterable
from typing import Self, Unpack

from msgspec import Struct
from msgspec.structs import replace

from headway.client.attachment import Attachment
from headway.client.batches import NewJob, submit_many
from headway.client.booking import Booking, BookingOptions, build_booking
from headway.client.endings import EndWatcher
from headway.client.filters import AnyJobs, cancel_jobs, job_filter
from headway.client.job import Job
from headway.client.keywords import (
    AnyBooking,
    AnyJob,
    CommandLine,
    Duration,
    Path,
    Time,
    booking_label,
    past,
    reference,
    seconds,
)
from headway.client.notifications import Notifications
from headway.client.sites import Pilots, Sites
from headway.client.submission import Options, build_submission, send_submission
from headway.client.sweep_options import SWEEPS
from headway.client.tickets import Tickets
from headway.client.transport import Transport
from headway.client.users import Users
from headway.client.waiting import Callbacks, poll
from headway.client.workers import Workers
from headway.model.errors import OWN_FAILURE, BadInputError
from headway.model.home import Home
from headway.model.jobs import State
from headway.model.limits import MAX_JOBS_NAMED
from headway.model.queue import QueueJob, WhichTasks
from headway.model.requests import Pruning
from headway.model.views import BookingInfo, DryRun, JobInfo, Plan, Pruned, Receipt, Usage


class Result(Struct, frozen=True):
    """What `Client.run` returns. `exit_code` is what `headway run` would exit with."""

    job: Job
    state: State
    exit_code: int
    stdout: bytes
    stderr: bytes


class Client:
    """Talks to the server of a state folder, and starts it when it is needed.

    Without a `home`, it follows `HEADWAY_URL` and `HEADWAY_HOME`. Threads may share a client.
    Closing it ends only its callbacks and its connections: jobs carry on.
    """

    def __init__(self, home: Path | None = None) -> None:
        self._transport = Transport(Home(home))
        self._callbacks = Callbacks(self._transport)
        self.workers = Workers(self._transport)
        self.tickets = Tickets(self._transport)
        self.users = Users(self._transport)
        self.notify = Notifications(self._transport)
        self.sites = Sites(self._transport)
        self.pilots = Pilots(self._transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._callbacks.close()
        self._transport.close()

    def submit(self, command: CommandLine = (), **options: Unpack[Options]) -> Job:
        """Submit a job, and return once it is stored. Keywords mirror `headway submit`."""
        submission = build_submission(command, options)
        receipt = send_submission(self._transport, "/jobs", Receipt, submission)
        return Job(self._transport, self._callbacks, receipt.id)

    def submit_many(self, jobs: Iterable[NewJob]) -> list[Job]:
        """Submit jobs in order, at a fraction of the cost of a `submit` for each.

        If the server refuses any, it raises a `BatchError`, which has those that it accepted.
        """
        return submit_many(self._transport, self._callbacks, jobs)

    def end_watcher(self) -> EndWatcher:
        """For learning which of many jobs have ended, without asking about each."""
        return EndWatcher(self._transport)

    def dry_run(self, command: CommandLine = (), **options: Unpack[Options]) -> DryRun:
        """What `submit` would run, and when it would start. Nothing is stored."""
        submission = build_submission(command, options)
        return send_submission(self._transport, "/dry-run", DryRun, submission)

    def run(self, command: CommandLine = (), **options: Unpack[Options]) -> Result:
        """Submit a job and wait for all of its output. KeyboardInterrupt cancels it."""
        submission = replace(build_submission(command, options), attached=True)
        receipt = send_submission(self._transport, "/jobs", Receipt, submission)
        job = Job(self._transport, self._callbacks, receipt.id)
        with Attachment(self._transport, job.id):
            try:
                info = job.wait()
            except KeyboardInterrupt:
                job.cancel()
                raise
            return Result(
                job=job,
                state=info.state,
                exit_code=exit_code_of_run(job, info, options),
                stdout=job.logs(),
                stderr=job.logs(stderr=True),
            )

    def job(self, job: AnyJob) -> Job:
        """The job with this number, or, for `"last"`, your latest."""
        (info,) = poll(self._transport, [reference(job)], 0)
        return Job(self._transport, self._callbacks, info.id)

    def jobs(
        self,
        state: str | None = None,
        *,
        ids: AnyJobs | None = None,
        name: str | None = None,
        user: str | None = None,
        mine: bool = False,
        finished: int | None = None,
    ) -> list[JobInfo]:
        """Jobs, oldest first. `finished` keeps only so many of the finished ones: the latest.

        `ids` are jobs or ranges, as in `"7,10-20"`. `name` may be a pattern, such as `"train*"`.
        """
        which = job_filter(ids, name, state, user or None, mine)
        return self._transport.call(
            "GET",
            "/jobs",
            list[JobInfo],
            ids=None if which.jobs is None else _joined(which.jobs),
            name=name,
            state=state,
            user=user,
            mine=mine or None,
            finished=finished,
        )

    def cancel(
        self,
        ids: AnyJobs | None = None,
        *,
        name: str | None = None,
        state: str | None = None,
        user: str | None = None,
        mine: bool = False,
    ) -> list[Receipt]:
        """Cancel jobs in one step. They are chosen as for `jobs`, and `ids` may be tasks too.

        Ranges and keywords choose among your own unfinished jobs, or among those of a `user` whom
        the administrator names.
        """
        return cancel_jobs(self._transport, job_filter(ids, name, state, user, mine))

    def queue(
        self,
        ids: Iterable[AnyJob] | None = None,
        *,
        user: str | None = None,
        name: str | None = None,
        since: Time | None = None,
        tasks: WhichTasks = "all",
    ) -> list[QueueJob]:
        """Jobs with their terms and their tasks, oldest first, from one request.

        `ids` are jobs, tasks such as `"8.3"`, or the numbers of numbered tasks. One that names
        nothing is left out. Without them, these are the unfinished jobs, and those that have ended
        `since` a time. That also leaves out the tasks that finished before it. `tasks` may be
        `"unfinished"` or `"none"`.
        """
        named = None if ids is None else [str(getattr(job, "id", job)) for job in ids]
        return self._transport.call(
            "GET",
            "/queue",
            list[QueueJob],
            ids=None if named is None else _joined(named),
            user=user,
            name=name,
            since=None if since is None else past(since).isoformat(),
            tasks=tasks,
        )

    def book(self, from_: Time, **options: Unpack[BookingOptions]) -> Booking:
        """Book resources from a time, or from `"earliest"`. Keywords mirror `headway book`."""
        info = self._transport.call("POST", "/bookings", BookingInfo, build_booking(from_, options))
        return Booking(self._transport, info.id)

    def booking(self, booking: AnyBooking) -> Booking:
        found = Booking(self._transport, booking_label(booking))
        found.show()
        return found

    def bookings(self, *, finished: int | None = None) -> list[BookingInfo]:
        """Bookings, oldest first. `finished` keeps only so many of those that are over."""
        return self._transport.call("GET", "/bookings", list[BookingInfo], finished=finished)

    def plan(self) -> Plan:
        """Each worker's calendar from now on."""
        return self._transport.call("GET", "/plan", Plan)

    def usage(self, since: Time | None = None, until: Time | None = None) -> Usage:
        """The CPU and GPU time that each user held. A duration means so long ago."""
        period = {"since": since, "until": until}
        query = {name: past(time).isoformat() for name, time in period.items() if time is not None}
        return self._transport.call("GET", "/usage", Usage, None, **query)

    def prune(self, older_than: Duration) -> int:
        """Delete the jobs that ended longer ago than this, with their logs. Returns how many."""
        return self._transport.call("POST", "/prune", Pruned, Pruning(seconds(older_than))).jobs


def _joined(ids: list[str]) -> str:
    """As one value of a query. It is never empty, which would mean that none was given."""
    if len(ids) > MAX_JOBS_NAMED:
        raise BadInputError(
            f"{len(ids):,} jobs are named, and the limit is {MAX_JOBS_NAMED:,}. "
            "Ask for them in several parts."
        )
    return ",".join(ids) or ","


def exit_code_of_run(job: Job, info: JobInfo, options: Options) -> int:
    if info.state is State.SUCCEEDED:
        return 0
    if any(options.get(kind) is not None for kind in SWEEPS):
        return 1
    (task,) = job.tasks()
    if task.signal:
        return 128 + task.signal
    return task.exit_code or OWN_FAILURE
