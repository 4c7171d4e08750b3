"""Holding a user to the administrator's limits on bookings.

Only what is firm counts towards a refusal. Extras get what is left of the allowance.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from headway.core.promises.extras import Extras
from headway.core.reasons import refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.model.resources import Needs
from headway.model.users import Allowance


@dataclass(frozen=True)
class Allowances:
    clock: Clock
    bookings: Bookings
    extras: Extras

    def held_by(self, user: str, allowance: Allowance) -> "Holdings":
        """What a user has before a request. Ask before trying the request on the calendar."""
        has_limits = allowance.cpu_time is not None or allowance.gpu_time is not None
        theirs = self._of(user) if has_limits else []
        seconds = {x.id: _seconds(self._firm_nodes(x), self._left(x)) for x in theirs}
        return Holdings(user, allowance, self.clock.now, seconds)

    def give_extras(self, booking: Booking, allowance: Allowance) -> None:
        """Give a booking that was just made or changed its extras, after its owner's others."""
        if allowance.cpu_time is None:
            self.extras.limit_cpus(booking, None)
            self.extras.take(booking)
            return
        theirs = sorted(self._of(booking.spec.user), key=lambda each: each is booking)
        firm = {each.id: [x.cpus for x in self._firm_nodes(each)] for each in theirs}
        spare = allowance.cpu_time - sum(sum(firm[each.id]) * self._left(each) for each in theirs)
        for each in theirs:
            left = self._left(each)
            more = int(max(spare, 0) // (left * len(each.nodes)))
            self.extras.limit_cpus(each, max(firm[each.id]) + more)
            if each is booking:
                self.extras.take(booking)
            held = [node.needs.cpus for node in each.nodes]
            self.extras.limit_cpus(each, max(held))
            spare -= (sum(held) - sum(firm[each.id])) * left
        self._leave_room_to_grow(theirs, spare)

    def _leave_room_to_grow(self, bookings: list[Booking], spare: float) -> None:
        """What is still spare goes to those that lack some of their share, for when it is free."""
        for each in bookings:
            held = [node.needs.cpus for node in each.nodes]
            affordable = int((sum(held) + max(spare, 0) / self._left(each)) // len(held))
            if (most := min(self.extras.share_of_cpus(each), affordable)) > max(held):
                self.extras.limit_cpus(each, most)
                spare -= (most * len(held) - sum(held)) * self._left(each)

    def _of(self, user: str) -> list[Booking]:
        return [booking for booking in self.bookings.by_id.values() if booking.spec.user == user]

    def _left(self, booking: Booking) -> float:
        return booking.end - max(booking.start, self.clock.now)

    def _firm_nodes(self, booking: Booking) -> list[Needs]:
        return [self.extras.firm(booking, node.granted) for node in booking.nodes]


@dataclass(frozen=True)
class Holdings:
    user: str
    allowance: Allowance
    now: float
    seconds: dict[int, dict[str, float]]
    """What is left of each of the user's bookings, in seconds of one CPU and of one GPU."""

    def check(
        self, nodes: Iterable[Needs], start: float, end: float, replaces: Booking | None = None
    ) -> None:
        """Refuse a booking that passes a limit, unless it is no more than the one it replaces."""
        allowance, user, now = self.allowance, self.user, self.now
        ends_later = replaces is None or end > replaces.end
        if allowance.ahead is not None and ends_later and end > now + allowance.ahead:
            raise RefusalError(refusals.TooFarAhead(user, allowance.ahead, now + allowance.ahead))
        wanted = _seconds(nodes, end - max(start, now))
        for kind, limit in (("cpus", allowance.cpu_time), ("gpus", allowance.gpu_time)):
            if limit is None:
                continue
            held = sum(each[kind] for each in self.seconds.values())
            more = wanted[kind] - (self.seconds[replaces.id][kind] if replaces else 0)
            if more > 0 and held + more > limit:
                raise RefusalError(
                    refusals.OverAllowance(user=user, kind=kind, limit=limit, held=held, more=more)
                )


def _seconds(nodes: Iterable[Needs], length: float) -> dict[str, float]:
    cpus = gpus = 0.0
    for needs in nodes:
        cpus += needs.cpus
        gpus += needs.gpu_amount
    return {"cpus": cpus * length, "gpus": gpus * length}
