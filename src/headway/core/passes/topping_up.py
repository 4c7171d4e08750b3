"""Giving active bookings the extras that they lack, from what has come free on their workers."""

from dataclasses import dataclass

from headway.core.promises.extras import Extras
from headway.core.state.backfill import BackfillState
from headway.core.state.bookings import Bookings


@dataclass(frozen=True)
class ToppingUp:
    bookings: Bookings
    backfill: BackfillState
    extras: Extras

    def run(self) -> None:
        """It runs before the queues are served, or a long queue would always take the room."""
        if not (self.bookings.active and self.backfill.freed):
            return
        workers = {timeline.name for timeline in self.backfill.freed if not timeline.booked}
        for booking in self.bookings.active.values():
            if any(node.worker in workers for node in booking.nodes):
                self.extras.take(booking)
