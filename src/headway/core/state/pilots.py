"""The pilots that are not over.

    SUBMITTING ──▶ QUEUED ──▶ STARTING ──▶ RUNNING ◀──▶ AWAY
    and from any of these to LEAVING, or at once to ENDED, FAILED or CANCELLED

A site may put a pilot back in its queue at any time, and its worker may then join again.
"""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Final

from msgspec import Struct, field
from msgspec.structs import replace

from headway.core.reasons.sites import KnownAs, RefusedLogin, Signalled, Transition
from headway.core.state.clock import Clock
from headway.core.state.roster import Roster, Worker
from headway.model.sites import Credential, PilotState, PilotTerms, Site

MAX_STORY_LINES = 40

_FROM_ANY = {
    PilotState.QUEUED,
    PilotState.RUNNING,
    PilotState.LEAVING,
    PilotState.ENDED,
    PilotState.FAILED,
    PilotState.CANCELLED,
}
_NEXT = {
    PilotState.SUBMITTING: {PilotState.STARTING, *_FROM_ANY},
    PilotState.QUEUED: {PilotState.STARTING, *_FROM_ANY},
    PilotState.STARTING: _FROM_ANY,
    PilotState.RUNNING: {PilotState.AWAY, *_FROM_ANY},
    PilotState.AWAY: _FROM_ANY,
    PilotState.LEAVING: _FROM_ANY,
    PilotState.ENDED: set(),
    PilotState.FAILED: set(),
    PilotState.CANCELLED: set(),
}


class Login(Struct, frozen=True):
    """How `ssh` logs in to a gateway. Credentials that differ only in other ways share one."""

    gateway: str
    key: str | None
    account: str | None
    arguments: tuple[str, ...]

    @classmethod
    def of(cls, site: Site, gateway: str, credential: Credential) -> "Login":
        if site.hosts:
            arguments = site.ssh_args + site.submit_args
            return cls(gateway, credential.ssh_key, credential.account, arguments)
        return cls(gateway, credential.ssh_key, None, site.ssh_args)


class Pilot(PilotTerms, kw_only=True):
    asked: float
    expires: float | None = None
    state: PilotState = PilotState.SUBMITTING
    reason: Transition
    since: float = 0.0
    batch_id: str | None = None
    joined: float | None = None
    fate: PilotState | None = None
    """Once it is to be removed from its site: the state in which it will then be."""
    is_released: bool = False
    """Whether all is done to remove it, and only a listing has yet to show that it is gone."""
    refusal: RefusedLogin | None = None
    """Why its site must not be asked about it. It outlasts a change or removal of the site."""
    story: list[tuple[float, Transition]] = field(default_factory=list)

    @property
    def login(self) -> Login:
        return Login.of(self.site, self.gateway, self.credential)

    def is_on_terms_of(self, site: Site) -> bool:
        """Whether it would be submitted in the same way to the site as that is now."""
        own = self.site
        terms = replace(
            site,
            credentials=(),
            max_pilots=own.max_pilots,
            poll=own.poll,
            hosts=own.hosts,
            inherited=own.inherited,
        )
        has_route = self.gateway in site.gateways and self.credential in site.usable_credentials
        return has_route and terms == own


class Pilots:
    def __init__(self, clock: Clock, roster: Roster, stored: Iterable[Pilot], last_id: int) -> None:
        self._clock = clock
        self._roster = roster
        self.last_id = last_id
        self._pilots = {pilot.id: pilot for pilot in stored}
        self.by_id: Final[Mapping[int, Pilot]] = self._pilots
        self._needed_at: dict[int, float] = {}
        self.needed_at: Final[Mapping[int, float]] = self._needed_at
        """When a task last waited for each pilot that is on its way."""
        self.cluster_closed = False
        """Whether there is no cluster for a pilot to join."""
        self.listening_since = clock.now
        """No pilot's silence before this counts, since there was no server to hear it."""
        self.review_at = -inf
        self._changed: dict[int, Pilot] = {}

    def at(self, site: str) -> list[Pilot]:
        return [pilot for pilot in self._pilots.values() if pilot.site.name == site]

    def working_at(self, site: str) -> list[Pilot]:
        """A site's pilots, without those that only check it."""
        return [pilot for pilot in self.at(site) if not pilot.is_check]

    def worker_of(self, pilot: Pilot) -> Worker | None:
        worker = self._roster.by_name.get(pilot.name)
        return worker if worker and worker.profile.pilot == pilot.id else None

    def add(
        self,
        site: Site,
        gateway: str,
        credential: str,
        reason: Transition,
        *,
        expires: float | None,
        user: str | None = None,
        is_check: bool = False,
    ) -> Pilot:
        self.last_id += 1
        now = self._clock.now
        pilot = Pilot(
            id=self.last_id,
            site=replace(site, credentials=()),
            gateway=gateway,
            credential=next(x for x in site.usable_credentials if x.name == credential),
            asked=now,
            user=user,
            expires=expires,
            is_check=is_check,
            reason=reason,
            since=now,
            story=[(now, reason)],
        )
        self._pilots[pilot.id] = self._changed[pilot.id] = pilot
        return pilot

    def move(self, pilot: Pilot, state: PilotState, reason: Transition) -> None:
        if (state, reason) == (pilot.state, pilot.reason):
            return
        if state is not pilot.state:
            assert state in _NEXT[pilot.state], (pilot, state)
            pilot.state = state
            pilot.since = self._clock.now
        pilot.reason = reason
        self._changed[pilot.id] = pilot
        if not isinstance(reason, Signalled):  # Its site will say more.
            self.note(pilot, reason)
        if state.over:
            del self._pilots[pilot.id]
            self._needed_at.pop(pilot.id, None)

    def note(self, pilot: Pilot, event: Transition) -> None:
        if not pilot.story or pilot.story[-1][1] != event:
            pilot.story = [*pilot.story[: MAX_STORY_LINES - 1], (self._clock.now, event)]
            self._changed[pilot.id] = pilot

    def set_fate(self, pilot: Pilot, fate: PilotState) -> None:
        pilot.fate = fate
        self._changed[pilot.id] = pilot

    def set_released(self, pilot: Pilot, is_released: bool) -> None:
        pilot.is_released = is_released
        self._changed[pilot.id] = pilot

    def set_refusal(self, pilot: Pilot, refusal: RefusedLogin | None) -> None:
        if refusal != pilot.refusal:
            pilot.refusal = refusal
            self._changed[pilot.id] = pilot
            if refusal:
                self.note(pilot, refusal)

    def set_batch_id(self, pilot: Pilot, batch_id: str) -> None:
        pilot.batch_id = batch_id
        self.note(pilot, KnownAs(batch_id))

    def record_first_join(self, pilot: Pilot) -> None:
        pilot.joined = self._clock.now
        self._changed[pilot.id] = pilot

    def record_needed(self, pilot: Pilot) -> None:
        self._needed_at[pilot.id] = self._clock.now

    def set_cluster_closed(self, closed: bool) -> None:
        self.cluster_closed = closed

    def set_review(self, at: float) -> None:
        self.review_at = at

    def shift(self, seconds: float) -> None:
        self.listening_since += seconds
        self.review_at = -inf
        self._needed_at.clear()
        for pilot in self._pilots.values():
            pilot.asked += seconds
            pilot.since += seconds
            if pilot.joined:
                pilot.joined += seconds
            self._changed[pilot.id] = pilot

    def take_changes(self) -> dict[int, Pilot]:
        changed, self._changed = self._changed, {}
        return changed
