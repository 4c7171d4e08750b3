"""The only way to read the scheduler from outside. No query changes anything.

    waits       why a job waits. `queued` has the part about a job that is in a queue
    survey      why each of many jobs waits, in brief
    outlooks    the same for a page of jobs, with their expected starts
    forecast    when the tasks of a queue would start
    timelines   what each worker holds, now and from now on

Jobs, workers, bookings, sites and pilots are given as the scheduler's own records, which stay up to
date. They are for reading: a test checks that no module but its owner assigns to one.
"""

from collections.abc import Iterable, Iterator, Mapping

from headway.core.queries.outlooks import outlooks
from headway.core.queries.survey import Survey
from headway.core.queries.timelines import RunningTask, Stretch, Timelines, WorkerLoad
from headway.core.queries.waits import Waits
from headway.core.reasons.outlook import Outlook
from headway.core.reasons.waits import Explanation
from headway.core.state.bookings import Booking, BookingMove, Bookings
from headway.core.state.clock import Clock
from headway.core.state.guests import Guests
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.pilots import Pilot, Pilots
from headway.core.state.queues import Queues
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster, RosterVersion, Worker, WorkerRecord
from headway.core.state.sites import Sites, SiteStatus
from headway.core.state.tasks import PAGE_TASKS, SENT, STAGES, UNFINISHED, UNSENT, Stage

__all__ = [
    "PAGE_TASKS",
    "SENT",
    "STAGES",
    "UNFINISHED",
    "UNSENT",
    "Booking",
    "BookingMove",
    "Job",
    "Pilot",
    "Queries",
    "RunningTask",
    "SiteStatus",
    "Stage",
    "Stretch",
    "Worker",
    "WorkerLoad",
    "WorkerRecord",
]


class Queries:
    def __init__(
        self,
        clock: Clock,
        jobs: Jobs,
        queues: Queues,
        bookings: Bookings,
        roster: Roster,
        replicas: Replicas,
        sites: Sites,
        pilots: Pilots,
        guests: Guests,
        waits: Waits,
        timelines: Timelines,
    ) -> None:
        self._clock = clock
        self._jobs = jobs
        self._queues = queues
        self._roster = roster
        self._replicas = replicas
        self._pilots = pilots
        self._guests = guests
        self._waits = waits
        self.timelines = timelines
        self.jobs: Mapping[int, Job] = jobs.by_id
        """The unfinished jobs, and the finished ones that those depend on."""
        self.bookings: Mapping[int, Booking] = bookings.by_id
        """The bookings that are not over."""
        self.workers: Mapping[str, Worker] = roster.workers
        """By identity."""
        self.workers_by_name: Mapping[str, Worker] = roster.by_name
        self.sites: Mapping[str, SiteStatus] = sites.by_name
        self.pilots: Mapping[int, Pilot] = pilots.by_id
        """The pilots that are not over."""

    def explain(self, job: Job, index: int | None = None) -> Explanation:
        return self._waits.explain(job, index)

    def survey(self) -> Survey:
        return Survey(self._waits)

    def outlooks(self, jobs: Iterable[Job]) -> dict[int, Outlook]:
        return outlooks(self._waits, jobs)

    def awaited_by(self, job: Job, most: int | None = None) -> list[Job]:
        return self._jobs.awaited_by(job, most)

    @property
    def has_jobs_behind(self) -> bool:
        """Whether the end of a job has yet to reach some of its dependants."""
        return bool(self._jobs.behind)

    def queued_jobs(self) -> list[Job]:
        return self._queues.all_jobs()

    def workers_among(self, names: tuple[str, ...]) -> Iterator[Worker]:
        """The workers with any of these names, labels or racks. With none given, all."""
        return self._roster.matching(names)

    def lost_workers(self) -> list[WorkerRecord]:
        """Those that were given up, and have neither returned nor been removed."""
        return [each for each in self._roster.absences.values() if each.lost_since is not None]

    def pilots_at(self, site: str) -> list[Pilot]:
        return self._pilots.at(site)

    def worker_of(self, pilot: Pilot) -> Worker | None:
        return self._pilots.worker_of(pilot)

    @property
    def now(self) -> float:
        """The time of the latest turn."""
        return self._clock.now

    @property
    def roster_version(self) -> RosterVersion:
        return self._roster.version

    @property
    def run_as_user(self) -> bool:
        return self._guests.sudo_is_in_use

    @property
    def shared_accounts(self) -> frozenset[str]:
        return self._guests.shared_accounts

    @property
    def shutting_down(self) -> bool:
        return self._roster.shutting_down

    @property
    def wants_local_worker(self) -> bool:
        return not (self._roster.shutting_down or self._roster.dismissed_local)

    @property
    def cluster_closed(self) -> bool:
        """Whether the scheduler was last told that there is no cluster for pilots to join."""
        return self._pilots.cluster_closed

    @property
    def bytes_moved(self) -> int:
        return self._replicas.bytes_moved
