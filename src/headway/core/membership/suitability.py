"""News that changes what a worker is fit for: its folders, its accounts, and GPUs used by hand."""

from collections.abc import Mapping
from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.events import FolderProbed
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.state.backfill import BackfillState
from headway.core.state.bookings import Bookings
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster, Worker
from headway.core.state.sites import Sites
from headway.model.jobs import BookingState
from headway.model.messages import GpuHolder


@dataclass(frozen=True)
class Suitability:
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    sites: Sites
    backfill: BackfillState
    affected_promises: AffectedPromises

    def on_folder_probed(self, news: FolderProbed) -> None:
        if (timeline := self.calendar.timelines.get(news.worker)) is None:
            return
        if news.shared is None:
            timeline.traits.forget_probe(news.account, news.folder)
        elif timeline.traits.record_probe(news.account, news.folder, news.shared, news.problem):
            self.calendar.mark_freed(timeline)
            self._move_off_barred(timeline)
            self.affected_promises.recheck_at_risk()

    def on_new_worker(self, newcomer: Worker) -> None:
        """On a worker that keeps its own account, a guest's command could read its ticket."""
        if self.roster.run_as_user:
            self._bar_guests_unless_separated(newcomer)
        elif newcomer.profile.run_as_user:
            self.roster.require_accounts()
            self.sites.require_accounts()
            for worker in self.roster.workers.values():
                self._bar_guests_unless_separated(worker)

    def on_gpu_holders(self, worker: Worker, holders: Mapping[str, GpuHolder]) -> None:
        if holders != worker.gpu_holders:
            self.roster.set_gpu_holders(worker, holders)
            self.withhold_used_gpus(worker)
            self.affected_promises.recheck_on(worker)

    def withhold_used_gpus(self, worker: Worker) -> None:
        """Tasks are replanned around a GPU that is used by hand. A booking keeps it, at risk."""
        timeline = self.calendar.timelines[worker.identity]
        used = frozenset(worker.gpu_holders)
        for partition in self.calendar.partitions.values():
            if inner := partition.timelines.get(worker.identity):
                self.calendar.withhold(inner, used)
        intruded = used - self._used_by_their_bookers(worker) if used else used
        if self.calendar.withhold(timeline, intruded):
            self.affected_promises.move_off(
                timeline, lambda each: not intruded.isdisjoint(timeline.place_of(each).gpus)
            )
            self.affected_promises.recheck_on(worker)
            self.backfill.clear()
            self.affected_promises.recheck_at_risk()

    def _used_by_their_bookers(self, worker: Worker) -> set[str]:
        """The owner of an active booking may use it by hand, and is expected to leave with it."""
        gpus = set()
        for reservation in self.calendar.timelines[worker.identity].reservations.values():
            booking = self.bookings.by_id.get(reservation.booking)
            if booking and booking.state is BookingState.ACTIVE:
                for gpu in reservation.places[0].gpus:
                    holder = worker.gpu_holders.get(gpu)
                    if holder and holder.accounts == (booking.spec.account,):
                        gpus.add(gpu)
        return gpus

    def _bar_guests_unless_separated(self, worker: Worker) -> None:
        worker.traits.set_takes_guests(worker.profile.run_as_user)
        self._move_off_barred(self.calendar.timelines[worker.identity])

    def _move_off_barred(self, timeline: WorkerTimeline) -> None:
        self.affected_promises.move_off(
            timeline, lambda x: timeline.traits.bars(self.jobs[x.job].shape)
        )
