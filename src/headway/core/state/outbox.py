"""The orders that the current turn will send, once its changes are stored."""

from msgspec import Struct

from headway.core.reasons.sites import Transition
from headway.core.state.roster import Roster
from headway.model.messages import Grant, Prefetch, Recall, Restart, Signal, Steal, Stop


class Dismissal(Struct, frozen=True):
    """An order to leave. It reaches the worker as a `Retire`, with its reason in words."""

    reason: Transition
    refused: bool = False
    """Whether the worker was never let in."""


Order = Grant | Recall | Steal | Prefetch | Stop | Signal | Restart | Dismissal


class Outbox:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._orders: list[tuple[str, Order]] = []

    def send(self, worker: str, order: Order) -> None:
        """A worker that is away is sent nothing: its next `Hello` brings it up to date."""
        if worker not in self._roster.away:
            self._orders.append((worker, order))

    def take(self) -> list[tuple[str, Order]]:
        orders, self._orders = self._orders, []
        return orders
