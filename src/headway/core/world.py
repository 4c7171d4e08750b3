"""All that the scheduler knows, and the small steps that keep its parts in agreement."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from headway.core.events import Actions, Changes, Counters, Note, Send
from headway.core.jobs import Job
from headway.core.planning.calendar import Calendar, Column
from headway.core.planning.leases import Lease, Phase
from headway.core.planning.queue import Queue
from headway.core.roster import Roster
from headway.model.errors import NotFoundError
from headway.model.messages import Grant, Order, Recall, Stop, Terms, Ticket


class World:
    def __init__(self, counters: Counters, now: float) -> None:
        self.now = now
        self.counters = counters
        self.jobs: dict[int, Job] = {}
        self.roster = Roster()
        self.calendar = Calendar()
        self.queue = Queue()
        self.lanes: dict[int, Lease] = {}
        self.paused: dict[int, Lease] = {}
        self.shutting_down = False
        self.unsettled: dict[int, set[int] | None] = {}
        """Jobs whose dependants have news to hear: of these tasks, or, for None, of any."""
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
        self.actions.changes.notes.append(Note(job.id, self.now, text))

    def add_lease(self, lease: Lease) -> None:
        self.calendar.add(lease)
        self.jobs[lease.job].leases[lease.id] = lease
        self._index(lease)

    def remove_lease(self, lease: Lease) -> None:
        self.calendar.remove(lease)
        del self.jobs[lease.job].leases[lease.id]
        self._unindex(lease)
        self.actions.changes.leases[lease.id] = None

    @contextmanager
    def changing(self, lease: Lease) -> Iterator[Column]:
        """Lift a lease out of the world while it changes. Sending its terms stores it."""
        self._unindex(lease)
        with self.calendar.changing(lease) as column:
            yield column
        self._index(lease)

    def save(self, lease: Lease) -> None:
        self.actions.changes.leases[lease.id] = lease
        self.touch(self.jobs[lease.job])

    def send(self, worker: str, order: Order) -> None:
        """Send an order, unless the worker is away: its next `Hello` brings it up to date."""
        if worker not in self.roster.away:
            self.actions.orders.append(Send(worker, order))

    def grant(self, lease: Lease, tickets: Iterable[Ticket] = ()) -> None:
        """Send a lease's terms as they now stand, with any new tasks for it."""
        tickets = tuple(tickets)
        lease.tasks.update((index, None) for index, _ in tickets)
        terms = Terms(
            lease.id,
            lease.job,
            lease.needs,
            lease.width,
            lease.gpus,
            lease.time,
            lease.grace,
            lease.end,
            paused=lease.phase is not Phase.ACTIVE,
            halt_on_failure=self.jobs[lease.job].spec.max_failures is not None,
        )
        self.save(lease)
        self.send(lease.worker, Grant(terms, tickets))

    def recall(self, lease: Lease) -> None:
        """Ask for a lease's queue. Its tasks stay the worker's until the worker answers."""
        if not lease.recalling and None in lease.tasks.values():
            lease.recalling = True
            self.save(lease)
            self.send(lease.worker, Recall(lease.id))

    def stop(self, lease: Lease, indexes: Iterable[int]) -> None:
        tasks = self.jobs[lease.job].tasks
        tickets = tuple((index, tasks.attempt(index)) for index in sorted(indexes))
        self.send(lease.worker, Stop(lease.id, tickets))

    def _index(self, lease: Lease) -> None:
        job = self.jobs[lease.job]
        job.width += lease.width
        if lease.lane:
            self.lanes[lease.id] = job.lanes[lease.worker] = lease
        if lease.phase is Phase.PAUSED:
            self.paused[lease.id] = lease

    def _unindex(self, lease: Lease) -> None:
        job = self.jobs[lease.job]
        job.width -= lease.width
        if lease.lane:
            del self.lanes[lease.id], job.lanes[lease.worker]
        self.paused.pop(lease.id, None)


def no_such_job(id: int) -> NotFoundError:
    return NotFoundError(f"There is no job {id}. `headway jobs` lists them.")


def no_such_task(job: Job, index: int) -> NotFoundError:
    indexes = job.spec.indexes
    shown = indexes if len(indexes) < 60 else indexes[:57] + "..."
    return NotFoundError(f"Job {job.id} has no task {index}. Its indexes are {shown}.")
