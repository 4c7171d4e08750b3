"""A worker's measure of its spare memory, and requeueing a newcomer when there is none."""

from dataclasses import dataclass
from signal import SIGKILL

from headway.core.calendar.calendar import Calendar
from headway.core.execution.orders import LeaseOrders
from headway.core.reasons import story
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.quick_starts import QuickStarts
from headway.core.state.roster import Roster, Worker
from headway.model.jobs import Recipient


@dataclass(frozen=True)
class MemoryShortage:
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    roster: Roster
    quick_starts: QuickStarts
    orders: LeaseOrders

    def on_spare_memory(self, worker: Worker, memory: int) -> None:
        """A worker repeats its report while it is short, so newcomers go one at a time."""
        self.roster.set_spare_memory(worker, memory)
        if memory > 0:
            self.quick_starts.note_change()
            return
        leases = self.calendar.timelines[worker.identity].leases.values()
        newcomers = [lease for lease in leases if lease.is_newcomer and not lease.vacated]
        if not newcomers or any(lease.cancelled for lease in newcomers):
            return
        latest = max(newcomers, key=lambda lease: lease.id)
        if latest.tasks:
            self.leases.requeue_tasks(latest, [*latest.tasks])
            self.orders.stop(latest, latest.requeued)
            # It could go on growing for all of its grace time.
            self.orders.signal(latest, latest.requeued, SIGKILL, Recipient.ALL)
            self.jobs.note(self.jobs[latest.job], story.RequeuedForMemory(worker.name))
