"""All that the scheduler knows, and the small steps that keep its parts in agreement."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.alarms import Alarms
from headway.core.catalog import Catalog
from headway.core.events import Actions, Changes, Counters, Note, Send
from headway.core.jobs import Job
from headway.core.membership.health import MIN_STREAK, Health
from headway.core.pilots.pool import Pool, Standing
from headway.core.planning import mapper
from headway.core.planning.calendar import Calendar, Column, Room
from headway.core.planning.draft import Hold
from headway.core.planning.leases import Lease, Planned
from headway.core.planning.policies import Policies
from headway.core.planning.queue import Queue
from headway.core.planning.usage import Use
from headway.core.roster import Edition, Roster, Worker
from headway.model.bookings import Booking
from headway.model.errors import NotFoundError
from headway.model.jobs import Preempt
from headway.model.messages import AttemptId, Grant, Order, Recall, Stop, Terms
from headway.model.resources import Shape
from headway.model.sites import Pilot, PilotState

MAX_PILOT_STORY = 40


class Theft(NamedTuple):
    """A request for some of a lane's queue that has not been answered."""

    job: int
    lane: int
    thief: str
    tasks: list[int]
    asked: float


class World:
    def __init__(
        self, counters: Counters, edition: Edition, now: float, policies: Policies
    ) -> None:
        self.now = self.began = now
        self.counters = counters
        self.policies = policies
        self.jobs: dict[int, Job] = {}
        self.bookings: dict[int, Booking] = {}
        """Those that are not over."""
        self.roster = Roster(edition)
        self.pool = Pool([], [])
        self.health = Health()
        self.calendar = Calendar()
        self.catalog = Catalog(policies.bandwidth)
        self.awaiting_data: dict[int, tuple[float, str]] = {}
        """The jobs that would rather wait than move inputs: until when, and in what words."""
        self.thefts: dict[int, Theft] = {}
        self.last_theft = 0
        self.tally: Counter[str] = Counter()
        """How many tasks were stolen, or preempted in each way. No decision rests on it."""
        self.alarms = Alarms()
        self.usage: dict[str, Use] = {}
        self.shares: dict[int, tuple[str, float]] = {}
        """Whose each running lease is, and its share of the cluster as `usage` has it."""
        self.queues = {0: Queue(policies.queue, self.usage)}
        """The main one, and one for each booking."""
        self.holds: dict[int, Hold] = {}
        """Those of the latest pass over the main queue that placed any, by job."""
        self.freed = False
        """Whether anything has come free since the last turn."""
        self.lanes: dict[int, Lease] = {}
        self.yielders: dict[int, Lease] = {}
        self.pledges: dict[int, list[Job]] = {}
        """For each job whose deadline lies ahead: the jobs that are planned under it."""
        self.shutting_down = False
        self.unsettled: dict[int, set[int] | None] = {}
        """Jobs whose dependants have news to hear: of these tasks, or, for None, of any."""
        self.doubted_jobs: set[int] = set()
        self.doubted_bookings: set[int] = set()
        """These two are to be looked at again, though nothing of theirs has changed."""
        self.actions = Actions(Changes(counters))

    def job(self, id: int, index: int | None = None) -> Job:
        """The job that a user named, checked to have the task that they named."""
        job = self.jobs.get(id)
        if job is None:
            raise no_such_job(id)
        if index is not None and index not in job.tasks.indexes:
            raise no_such_task(job, index)
        return job

    def add_job(self, job: Job) -> None:
        """Add a job, and have it hear from its dependencies. A finished one may lack them."""
        self.jobs[job.id] = job
        dependencies = job.spec.dependencies
        if all(id in self.jobs for id in dependencies):
            for id in dependencies:
                self.jobs[id].dependants[job.id] = job

    def add_booking(self, booking: Booking) -> None:
        self.bookings[booking.id] = booking
        self.queues[booking.id] = Queue(self.policies.queue, self.usage)

    def booking_of(self, job: Job) -> Booking | None:
        return self.bookings.get(job.spec.booking)

    def queue_of(self, job: Job) -> Queue:
        return self.queues[job.spec.booking if job.spec.booking in self.bookings else 0]

    def room_of(self, job: Job) -> Room:
        """Where a job may run now."""
        if booking := self.booking_of(job):
            return self.calendar.rooms.get(booking.id) or Room()
        return self.calendar

    def belongs_in_queue(self, job: Job) -> bool:
        """A job that has a plan starts by that plan, unless it is at risk."""
        if not job.wants_turn or self.now < (job.spec.not_before or -inf):
            return False
        return job.urgent if job.roots else job.id not in self.calendar.plans

    def requeue(self, job: Job) -> None:
        if self.belongs_in_queue(job):
            self.queue_of(job).place(job, self.now)
        else:
            self.queue_of(job).remove(job)

    def ready(self, columns: Iterable[Column]) -> list[Column]:
        workers = self.roster.workers
        return [column for column in columns if workers[column.worker].ready]

    def columns_for(self, shape: Shape, room: Room | None = None) -> list[Column]:
        """Where one of a request's nodes could be put, given time."""
        return mapper.able(self.ready((room or self.calendar).columns.values()), shape)

    def sandboxes(self, job: Job, worker: str) -> bool:
        """Whether a job's tasks would run in sandboxes there."""
        return self._lacks(job, worker, job.spec.portable)

    def is_staged(self, job: Job, worker: str) -> bool:
        spec = job.spec
        own_folders = self.sandboxes(job, worker) or self._lacks(job, worker, spec.checkpoints)
        return spec.declares_files or own_folders

    def in_reach(self, lease: Lease) -> bool:
        """Whether new terms would get to all of its workers."""
        return all(self.roster.workers[place.worker].ready for place in lease.places)

    def can_wait(self, lease: Lease) -> bool:
        """Whether a longer pause costs it nothing but time."""
        return not (self.jobs[lease.job].roots or lease.course.evicted)

    def touch(self, job: Job) -> None:
        """Have a job stored, and put in its place in the queue."""
        self.actions.changes.jobs[job.id] = job

    def tell_dependants(self, job: Job, index: int | None = None) -> None:
        """Record that one task of a job, or any number of them, finished or was revived."""
        self.touch(job)
        if index is None:
            self.unsettled[job.id] = None
        elif (indexes := self.unsettled.setdefault(job.id, set())) is not None:
            indexes.add(index)

    def note(self, job: Job, text: str) -> None:
        self.touch(job)
        note, notes = Note(job.id, self.now, text), self.actions.changes.notes
        if notes[-1:] != [note]:
            notes.append(note)

    def save_worker(self, worker: Worker) -> None:
        self.actions.changes.workers[worker.profile.identity] = worker.member

    def save_site(self, standing: Standing) -> None:
        self.actions.changes.sites[standing.site.name] = standing.record

    def note_pilot(self, pilot: Pilot, text: str) -> None:
        if text and (not pilot.story or pilot.story[-1][1] != text):
            pilot.story = [*pilot.story[: MAX_PILOT_STORY - 1], (self.now, text)]
            self.actions.changes.pilots[pilot.id] = pilot

    def move_pilot(self, pilot: Pilot, state: PilotState, reason: str) -> None:
        if (state, reason) != (pilot.state, pilot.reason):
            pilot.since = pilot.since if state is pilot.state else self.now
            pilot.state, pilot.reason = state, reason
            self.actions.changes.pilots[pilot.id] = pilot
            self.note_pilot(pilot, reason)

    def worker_of(self, pilot: Pilot) -> Worker | None:
        worker = self.roster.by_name.get(pilot.name)
        return worker if worker and worker.profile.pilot == pilot.id else None

    def count_change(self, worker: Worker) -> None:
        """Record that a worker has joined the roster, or left it."""
        edition = replace(self.roster.edition, version=self.roster.edition.version + 1)
        self.roster.edition = self.actions.changes.edition = edition
        self.save_worker(worker)

    def doubt_promises_on(self, identity: str) -> None:
        column = self.calendar.columns[identity]
        for planned in column.planned.values():
            doubted = self.doubted_jobs if planned.job else self.doubted_bookings
            doubted.add(planned.job or planned.booking)
        for lease in column.leases.values():
            self.doubted_jobs.update(self.jobs[lease.job].roots)

    def unplan_rows(self, column: Column, which: Callable[[Planned], bool]) -> None:
        """Have some rows on a worker planned again elsewhere."""
        for row in [x for x in column.planned.values() if x.job and which(x)]:
            self.calendar.unplan(row)
            self.doubted_jobs.add(row.job)

    def add_lease(self, lease: Lease) -> None:
        self.calendar.add(lease)
        self.jobs[lease.job].leases[lease.id] = lease
        self._index(lease)

    def remove_lease(self, lease: Lease) -> None:
        self.calendar.remove(lease)
        del self.jobs[lease.job].leases[lease.id]
        self._unindex(lease)
        self.actions.changes.leases[lease.id] = None

    def amend(self, lease: Lease, **fields: object) -> None:
        """Change a lease for good. What it then holds must be free."""
        self._unindex(lease)
        self.calendar.amend(lease, **fields)
        self._index(lease)
        self.save(lease)

    def save(self, lease: Lease) -> None:
        self.actions.changes.leases[lease.id] = lease
        self.touch(self.jobs[lease.job])

    def send(self, worker: str, order: Order) -> None:
        """Send an order, unless the worker is away: its next `Hello` brings it up to date."""
        if worker not in self.roster.away:
            self.actions.orders.append(Send(worker, order))

    def grant(
        self,
        lease: Lease,
        attempts: Iterable[AttemptId] = (),
        resend: Mapping[str, tuple[AttemptId, ...]] | None = None,
    ) -> None:
        """Send a lease's terms as they now stand, with new tasks, or those that a node missed."""
        attempts, course = tuple(attempts), lease.course
        lease.tasks.update((index, None) for index, _ in attempts)
        lease.revision, lease.stopped_nodes = lease.revision + 1, ()
        self.calendar.former_courses.pop(lease.id, None)
        self.save(lease)
        job, workers = self.jobs[lease.job], self.roster.workers
        spec, start_by = job.spec, lease.origin + lease.staging
        # A worker that fails every task must not burn a lane's queue before that is noticed.
        halt_after = 1 if spec.max_failures else MIN_STREAK * (len(workers) > 1)
        for place in lease.places:
            terms = Terms(
                lease.id,
                lease.job,
                place.needs,
                lease.width,
                place.gpus,
                lease.time,
                lease.grace,
                start_within=inf if lease.time is None else max(start_by - self.now, 0.0),
                pause_at=course.pause_at,
                evict_by=course.evict_by,
                notice=lease.notice,
                checkpoints=lease.preempt is Preempt.CHECKPOINT,
                halt_after=halt_after,
                revision=lease.revision,
                adopts=lease.adopts,
                rank=list(lease.nodes).index(place.worker) if lease.nodes else 0,
                nodes=tuple(lease.nodes.values()),
                sandbox=self.sandboxes(job, place.worker),
                account=spec.account,
                staged=bool(lease.unready) or self.is_staged(job, place.worker),
                carries_checkpoints=self._lacks(job, place.worker, spec.checkpoints),
                gated=bool(lease.unready),
            )
            self.send(place.worker, Grant(terms, (resend or {}).get(place.worker, attempts)))

    def recall(self, lease: Lease) -> None:
        """Ask for a lane's queue. Its tasks stay the worker's until the worker answers."""
        if not (lease.recalling or lease.nodes) and None in lease.tasks.values():
            lease.recalling = True
            self.save(lease)
            self.send(lease.worker, Recall(lease.id))

    def stop(self, lease: Lease, indexes: Iterable[int]) -> None:
        tasks = self.jobs[lease.job].tasks
        attempts = tuple((index, tasks.attempt(index)) for index in sorted(indexes))
        for place in lease.places:
            self.send(place.worker, Stop(lease.id, attempts))

    def _lacks(self, job: Job, worker: str, folder: bytes) -> bool:
        traits = self.roster.workers[worker].traits
        return bool(folder) and not traits.shares(job.spec.account, folder)

    def _index(self, lease: Lease) -> None:
        job = self.jobs[lease.job]
        job.width += lease.width
        if lease.refilled:
            self.lanes[lease.id] = job.lanes[lease.worker] = lease
        if lease.yields_to:
            self.yielders[lease.id] = lease

    def _unindex(self, lease: Lease) -> None:
        job = self.jobs[lease.job]
        job.width -= lease.width
        if lease.refilled:
            del self.lanes[lease.id], job.lanes[lease.worker]
        self.yielders.pop(lease.id, None)


def no_such_job(id: int) -> NotFoundError:
    return NotFoundError(f"There is no job {id}. `headway jobs` lists them.")


def no_such_task(job: Job, index: int) -> NotFoundError:
    indexes = job.spec.indexes
    shown = indexes if len(indexes) < 60 else indexes[:57] + "..."
    return NotFoundError(f"Job {job.id} has no task {index}. Its indexes are {shown}.")


def no_such_booking(id: int) -> NotFoundError:
    return NotFoundError(f"There is no booking b{id}. `headway bookings` lists them.")
