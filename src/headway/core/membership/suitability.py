"""News that changes what a worker is fit for: its folders, its accounts, and its GPUs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.events import AccountChanged, FolderProbed
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.state.backfill import BackfillState
from headway.core.state.bookings import Bookings
from headway.core.state.guests import Guests
from headway.core.state.jobs import Jobs
from headway.core.state.pilots import Pilots
from headway.core.state.roster import Roster, Worker
from headway.core.state.sites import Sites
from headway.model.gpus import WHOLE_DEVICE
from headway.model.jobs import BookingState
from headway.model.messages import GpuHolder
from headway.model.resources import Offer
from headway.model.users import Account


@dataclass(frozen=True)
class Suitability:
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    sites: Sites
    pilots: Pilots
    guests: Guests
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
        if newcomer.profile.run_as_user and not self.guests.sudo_is_in_use:
            were_shared = self.guests.shared_accounts
            self.guests.on_sudo_seen()
            self._review_guests(forgotten=were_shared)
        else:
            self._set_guests(newcomer)

    def on_account_changed(self, news: AccountChanged) -> None:
        self.guests.set_shared_accounts(news.shared_accounts)
        self._review_guests(forgotten=[news.account])
        self.pilots.set_review(-inf)
        self.affected_promises.recheck_at_risk()

    def on_offer(self, worker: Worker, offer: Offer) -> None:
        """A worker that could not use some GPUs at its start offers them once it can."""
        if offer.enlarges(worker.profile.offer):
            self.roster.set_offer(worker, offer)
            self.calendar.enlarge(worker.identity, offer)
            self.backfill.clear()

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
        """The owner of an active booking may use it by hand, and is expected to leave with it.

        A GPU of which it has only a part stays withheld, since no task may start on the rest.
        """
        gpus = set()
        for reservation in self.calendar.timelines[worker.identity].reservations.values():
            booking = self.bookings.by_id.get(reservation.booking)
            if booking and booking.state is BookingState.ACTIVE:
                for gpu in reservation.places[0].devices:
                    is_own = worker.is_used_only_by(booking.spec.account, gpu.device)
                    if is_own and gpu.amount == WHOLE_DEVICE:
                        gpus.add(gpu.device)
        return gpus

    def _review_guests(self, forgotten: Iterable[str]) -> None:
        """Bring workers and sites up to date, and forget what probes have shown of some guests."""
        guests, sites, workers = self.guests, self.sites.by_name, self.roster.workers
        all_traits = [x.traits for x in sites.values()] + [x.traits for x in workers.values()]
        for name in forgotten:
            for traits in all_traits:
                traits.forget_account(Account(name, guest=True))
        for status in sites.values():
            takes_guests = status.site.takes_guests(guests.sudo_is_in_use)
            status.traits.set_guests(takes_guests, guests.shared_accounts)
        for worker in workers.values():
            self._set_guests(worker)
            timeline = self.calendar.timelines[worker.identity]
            self.calendar.mark_freed(timeline)
            self._move_off_barred(timeline)

    def _set_guests(self, worker: Worker) -> None:
        """A pilot is held to its site's terms. Probes show whom any other worker can serve."""
        takes_guests = True
        if worker.profile.pilot and not worker.profile.run_as_user:
            pilot = self.pilots.by_id.get(worker.profile.pilot)
            takes_guests = pilot is not None and pilot.site.takes_guests(self.guests.sudo_is_in_use)
        worker.traits.set_guests(takes_guests, self.guests.shared_accounts)

    def _move_off_barred(self, timeline: WorkerTimeline) -> None:
        self.affected_promises.move_off(
            timeline, lambda x: timeline.traits.bars(self.jobs[x.job].where)
        )
