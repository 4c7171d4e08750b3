"""The sites that workers are borrowed from, and how each has fared."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from math import inf
from typing import Any, Final, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headway.core.calendar.traits import Traits
from headway.core.reasons import refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.reasons.sites import (
    CredentialExpires,
    CredentialProblem,
    CredentialUnreadable,
    NoValidCredential,
    PolicyFailed,
    RefusedLogin,
    SiteHealth,
    SubmitLimit,
    Transition,
)
from headway.core.state.guests import Guests
from headway.core.state.pilots import Login, Pilot
from headway.model.gpus import WHOLE_DEVICE, GpuNeeds
from headway.model.limits import MAX_NUMBER
from headway.model.messages import Profile
from headway.model.resources import Offer
from headway.model.sites import Site, Validity

FAILURES_TO_SUSPEND = 5
FIRST_BACKOFF_SECONDS = 3.0
MAX_BACKOFF_SECONDS = 300.0
SUSPENSION_SECONDS = 1800.0
"""After this, one more pilot is tried."""
FIRST_LIMIT_RETRY_SECONDS = 30.0
"""A full site is tried again, ever less often, since other jobs of the account may fill it."""
RENEWAL_SECONDS = 120.0
"""Without a lifetime, a credential must last so long. Its pilot drains when half is left."""
START_UP_SECONDS = 60.0
"""What a pilot is expected to lose of its lifetime before it joins, or a fifth if that is less."""
SHORT_GRANT_SECONDS = 3600.0
"""For how long later pilots are assumed to get as short a lifetime as one has just been granted."""

_BEST_STATE_FIRST = ("ready", "full", "backing_off", "unreachable", "suspended", "login_refused")


class Backoff(Struct, frozen=True):
    """The failures in a row of the pilots under one credential, by way of one gateway."""

    credential: str
    gateway: str
    failures: int
    at: float
    retry_at: float
    reason: Transition
    unreachable: bool
    """An outage is waited out, however long it lasts."""

    @property
    def suspended(self) -> bool:
        return self.failures >= FAILURES_TO_SUSPEND and not self.unreachable


class Limit(Struct, frozen=True):
    """A limit on submitted jobs that a credential has met. It is forgotten once it is exceeded."""

    reason: SubmitLimit
    pause: float
    retry_at: float
    room: int = 0
    """How many of the credential's pilots have ended since, less those that took their places."""


class SiteRecord(Struct, frozen=True, omit_defaults=True):
    """What is stored of a site."""

    site: Site
    validity: dict[str, Validity] = {}
    in_use: dict[str, str | None] = {}
    """The credentials that its policy last chose, each with the only user that it serves."""
    memory: dict[str, Any] = {}
    """What its policy asked to be reminded of."""
    backoffs: list[Backoff] = []
    limits: dict[str, Limit] = {}
    """By credential."""
    refusals: list[tuple[Login, RefusedLogin]] = []
    """The logins that are not tried again until someone asks for that."""


class Granted(NamedTuple):
    """What a pilot turned out to have when it joined."""

    offer: Offer
    life: float
    at: float


class SiteStatus:
    """A site's record, and what its pilots have shown since it was applied or the server began."""

    def __init__(self, record: SiteRecord, guests: Guests) -> None:
        self.record = record
        self.site: Final = record.site
        self.name: Final = record.site.name
        expected = Profile(
            identity="",
            name=self.name,
            host="",
            pid=0,
            offer=Offer(cpus=0, memory=0),
            joined=True,
            labels=self.site.labels,
            no_shared_fs=not self.site.shared_fs,
            roots=self.site.roots,
        )
        self.traits: Final = Traits(expected)
        """What its next pilot is expected to be like."""
        self.traits.set_guests(
            self.site.takes_guests(guests.sudo_is_in_use), guests.shared_accounts
        )
        self.granted: dict[str, Granted] = {}
        self.silences: dict[str, Transition] = {}
        """Why its gateways do not say how their pilots are."""
        self.policy_failure: PolicyFailed | None = None
        self.next_step = -inf
        """No more pilots are asked for before then."""

    def offer(self, gateway: str, each_gpu: GpuNeeds) -> dict[str, int]:
        """The room that a pilot there would have, as `Offer.room` counts it.

        An amount that is not known yet is taken to be ample, and a GPU to be of the right kind.
        """
        site = self.site
        stated = {"cpus": site.cpus, "memory": site.memory, "gpus": site.gpus}
        seen = granted.offer.amounts() if (granted := self.granted.get(gateway)) else {}
        least = {
            kind: min(MAX_NUMBER if amount is None else amount, seen.get(kind, MAX_NUMBER))
            for kind, amount in stated.items()
        }
        if granted:
            specs = map(granted.offer.spec_of, granted.offer.gpus[: least["gpus"]])
            least["gpus"] = each_gpu.count_in((spec, WHOLE_DEVICE) for spec in specs)
        elif not each_gpu.memory:
            least["gpus"] *= WHOLE_DEVICE // each_gpu.share
        return least | site.resources

    def offers(self, each_gpu: GpuNeeds) -> Iterator[dict[str, int]]:
        """One for each pilot that it could have. A site that is held at none still counts."""
        for gateway in self.site.gateways:
            yield from repeat(self.offer(gateway, each_gpu), self.site.pilots_per_gateway or 1)

    def life(self, now: float) -> float:
        """For how long a pilot could run tasks."""
        lifetime = self.site.lifetime or inf
        recent = (x.life for x in self.granted.values() if now - x.at < SHORT_GRANT_SECONDS)
        return min(lifetime - min(START_UP_SECONDS, lifetime / 5), max(recent, default=inf))

    def expiry_of(self, credential: str) -> float | None:
        return self.record.validity.get(credential, Validity()).expires

    def skipped(self, now: float) -> dict[str, CredentialProblem]:
        """The credentials that cannot be used, and why."""
        skipped: dict[str, CredentialProblem] = {}
        needed_until = now + (self.site.lifetime or RENEWAL_SECONDS)
        for name, validity in self.record.validity.items():
            if validity.problem:
                skipped[name] = CredentialUnreadable(name, validity.problem)
            elif validity.expires is not None and validity.expires < needed_until:
                skipped[name] = CredentialExpires(name, has_expired=validity.expires <= now)
        return skipped

    def valid(self, now: float) -> tuple[str, ...]:
        skipped = self.skipped(now)
        return tuple(x.name for x in self.site.usable_credentials if x.name not in skipped)

    def backoff(self, credential: str, gateway: str) -> Backoff | None:
        route = (credential, gateway)
        return next((x for x in self.record.backoffs if (x.credential, x.gateway) == route), None)

    def refusal(self, credential: str, gateway: str) -> RefusedLogin | None:
        if not self.record.refusals:
            return None
        named = next(x for x in self.site.usable_credentials if x.name == credential)
        return dict(self.record.refusals).get(Login.of(self.site, gateway, named))

    def has_failed(self, credential: str, gateway: str) -> bool:
        return bool(self.refusal(credential, gateway) or self.backoff(credential, gateway))

    def room(self, credential: str, now: float) -> float:
        """How many more pilots may be submitted under a credential, for all that is known."""
        if (limit := self.record.limits.get(credential)) is None:
            return inf
        return max(limit.room, 1) if now >= limit.retry_at else limit.room

    def limit_reached(self, credential: str, now: float) -> SubmitLimit | None:
        """None also if a retry is overdue: nothing has needed one, so nothing is known."""
        limit = self.record.limits.get(credential)
        if limit and not limit.room and now < limit.retry_at + FIRST_LIMIT_RETRY_SECONDS:
            return limit.reason
        return None

    def health(self, now: float, user: str | None = None) -> SiteHealth:
        """A site is in trouble only if every way that it would send a pilot is, for this user."""
        if self.policy_failure:
            return SiteHealth("suspended", self.policy_failure)
        if not (valid := self.valid(now)):
            return SiteHealth("no_credential", NoValidCredential((*self.skipped(now).values(),)))
        in_use = {name: only for name, only in self.record.in_use.items() if name in valid}
        own = [name for name, only in in_use.items() if user and only == user]
        routes = {
            (name, gateway): self._route_health(name, gateway, now)
            for name in valid
            for gateway in self.site.gateways
        }
        troubled = {name: health for (name, _), health in routes.items() if health.trouble}
        names = own or in_use or troubled or valid
        healths = [health for (name, _), health in routes.items() if name in names]
        best = min(healths, key=_severity)
        if best.state != "ready":
            return best
        worst = max((x for x in routes.values() if x.trouble), key=_severity, default=best)
        return SiteHealth("ready", worst.trouble)

    def _route_health(self, credential: str, gateway: str, now: float) -> SiteHealth:
        if refusal := self.refusal(credential, gateway):
            return SiteHealth("login_refused", refusal)
        if silence := self.silences.get(gateway):
            return SiteHealth("unreachable", silence)
        if limit := self.limit_reached(credential, now):
            return SiteHealth("full", limit)
        if (backoff := self.backoff(credential, gateway)) is None:
            return SiteHealth("ready")
        if not backoff.unreachable:
            return SiteHealth("suspended" if backoff.suspended else "backing_off", backoff.reason)
        if now > backoff.retry_at + MAX_BACKOFF_SECONDS:
            return SiteHealth("ready")  # Nothing has needed it since, so nothing is known.
        return SiteHealth("unreachable", backoff.reason)


def _severity(health: SiteHealth) -> int:
    return _BEST_STATE_FIRST.index(health.state)


class Sites:
    def __init__(self, stored: Iterable[SiteRecord], guests: Guests) -> None:
        self._guests = guests
        self._sites = {record.site.name: SiteStatus(record, guests) for record in stored}
        self.by_name: Final[Mapping[str, SiteStatus]] = self._sites
        self._changed: dict[str, SiteRecord | None] = {}

    def find(self, name: str) -> SiteStatus:
        if name not in self._sites:
            raise RefusalError(refusals.NoSuchSite(name))
        return self._sites[name]

    def matching(self, names: tuple[str, ...]) -> list[SiteStatus]:
        """The sites with any of these names or labels. With none given, all."""
        return [x for x in self._sites.values() if not names or x.traits.is_among(names)]

    def of(self, pilot: Pilot) -> SiteStatus | None:
        """None for a pilot on earlier terms, which says nothing of its site as that is now."""
        status = self._sites.get(pilot.site.name)
        return status if status and pilot.is_on_terms_of(status.site) else None

    def apply(self, site: Site, validity: dict[str, Validity]) -> SiteStatus:
        """All that was learned of the site is forgotten, apart from its policy's last choice."""
        record = SiteRecord(site, validity)
        old = self._sites.get(site.name)
        if old and old.site.credential_policy == site.credential_policy:
            record = replace(record, in_use=old.record.in_use, memory=old.record.memory)
        status = self._sites[site.name] = SiteStatus(record, self._guests)
        self._changed[site.name] = record
        return status

    def remove(self, status: SiteStatus) -> None:
        del self._sites[status.name]
        self._changed[status.name] = None

    def set_validity(self, status: SiteStatus, validity: dict[str, Validity]) -> None:
        self._save(status, replace(status.record, validity=validity))

    def set_choice(
        self, status: SiteStatus, in_use: dict[str, str | None], memory: dict[str, Any]
    ) -> None:
        status.policy_failure = None
        if (in_use, memory) != (status.record.in_use, status.record.memory):
            self._save(status, replace(status.record, in_use=in_use, memory=memory))

    def set_policy_failure(self, status: SiteStatus, failure: PolicyFailed) -> None:
        status.policy_failure = failure

    def set_next_step(self, status: SiteStatus, at: float) -> None:
        status.next_step = at

    def set_silence(self, status: SiteStatus, gateway: str, cause: Transition | None) -> None:
        status.silences.pop(gateway, None)
        if cause and gateway in status.site.gateways:
            status.silences[gateway] = cause

    def record_granted(self, status: SiteStatus, gateway: str, granted: Granted) -> None:
        status.granted[gateway] = granted

    def back_off(self, status: SiteStatus, pilot: Pilot, now: float, unreachable: bool) -> None:
        """Count a pilot's failure. Pilots that were asked for together fail as one."""
        old = status.backoff(pilot.credential.name, pilot.gateway)
        if old and pilot.asked <= old.at:
            return
        failures = old.failures + 1 if old and old.unreachable == unreachable else 1
        pause = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 20), MAX_BACKOFF_SECONDS)
        if unreachable:
            pause = max(pause, status.site.poll)
        elif failures >= FAILURES_TO_SUSPEND:
            pause = SUSPENSION_SECONDS
        new = Backoff(
            credential=pilot.credential.name,
            gateway=pilot.gateway,
            failures=failures,
            at=now,
            retry_at=now + pause,
            reason=pilot.reason,
            unreachable=unreachable,
        )
        self._replace_backoff(status, old, new)

    def ease_backoff(self, status: SiteStatus, pilot: Pilot, now: float, proven: bool) -> None:
        """A pilot that joins ends a backoff. Earlier failures are forgotten once it is `proven`."""
        old = status.backoff(pilot.credential.name, pilot.gateway)
        if old is None or old.at > (pilot.joined or -inf):
            return
        new = None
        if not (proven or old.unreachable):
            new = replace(old, failures=min(old.failures, FAILURES_TO_SUSPEND - 1), retry_at=now)
        self._replace_backoff(status, old, new)

    def end_outage(self, status: SiteStatus, gateway: str) -> None:
        for backoff in status.record.backoffs:
            if backoff.unreachable and backoff.gateway == gateway:
                self._replace_backoff(status, backoff, None)

    def set_refusal(self, status: SiteStatus, login: Login, refusal: RefusedLogin | None) -> None:
        others = [each for each in status.record.refusals if each[0] != login]
        refused = [*others, (login, refusal)] if refusal else others
        self._save(status, replace(status.record, refusals=refused))

    def record_limit(
        self, status: SiteStatus, credential: str, reason: SubmitLimit, now: float
    ) -> None:
        """The site has refused a pilot for a limit. Only a retry lengthens the pause."""
        old = status.record.limits.get(credential)
        pause = old.pause if old else FIRST_LIMIT_RETRY_SECONDS
        if old and now >= old.retry_at:
            pause = min(2 * pause, MAX_BACKOFF_SECONDS)
        self._set_limit(status, credential, Limit(reason, pause, now + pause))

    def take_room(self, status: SiteStatus, credential: str) -> None:
        """The site has accepted a pilot."""
        if limit := status.record.limits.get(credential):
            left = replace(limit, room=limit.room - 1) if limit.room else None
            self._set_limit(status, credential, left)

    def free_room(self, status: SiteStatus, credential: str, now: float) -> None:
        """A pilot has left the queue. Other credentials retry, as the limit may be a shared one."""
        for name, limit in status.record.limits.items():
            if name == credential:
                self._set_limit(status, name, replace(limit, room=limit.room + 1))
            else:
                self._set_limit(status, name, replace(limit, retry_at=now))

    def shift(self, seconds: float) -> None:
        for status in self._sites.values():
            status.next_step = -inf
            backoffs = [
                replace(x, at=x.at + seconds, retry_at=x.retry_at + seconds)
                for x in status.record.backoffs
            ]
            limits = {
                name: replace(limit, retry_at=limit.retry_at + seconds)
                for name, limit in status.record.limits.items()
            }
            self._save(status, replace(status.record, backoffs=backoffs, limits=limits))

    def take_changes(self) -> dict[str, SiteRecord | None]:
        changed, self._changed = self._changed, {}
        return changed

    def _replace_backoff(
        self, status: SiteStatus, old: Backoff | None, new: Backoff | None
    ) -> None:
        others = [backoff for backoff in status.record.backoffs if backoff is not old]
        self._save(status, replace(status.record, backoffs=[*others, new] if new else others))

    def _set_limit(self, status: SiteStatus, credential: str, limit: Limit | None) -> None:
        others = {name: each for name, each in status.record.limits.items() if name != credential}
        limits = others | {credential: limit} if limit else others
        self._save(status, replace(status.record, limits=limits))

    def _save(self, status: SiteStatus, record: SiteRecord) -> None:
        status.record = self._changed[status.name] = record
