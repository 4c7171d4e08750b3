"""The sites, how each of them stands, and the pilots that are not over."""

from collections.abc import Iterator
from itertools import repeat
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct

from headway.core.planning.traits import Traits
from headway.model.errors import NotFoundError
from headway.model.limits import MAX_NUMBER
from headway.model.messages import Profile
from headway.model.resources import Offer
from headway.model.sites import Pilot, Site, SiteState, Validity
from headway.model.times import stamp

FAILURES_TO_SUSPEND = 5
FIRST_BACKOFF_SECONDS = 3.0
MAX_BACKOFF_SECONDS = 300.0
SUSPENSION_SECONDS = 1800.0
"""After this, one more pilot is tried."""

RENEWAL_SECONDS = 120.0
"""Without a lifetime, a credential must last so long. Its pilot drains when half is left."""

START_UP_SECONDS = 60.0
"""What a pilot is expected to lose of its lifetime before it joins, or a fifth if that is less."""
LESSON_SECONDS = 3600.0
"""For this long, a pilot that lost more is taken to be the rule."""


class Setback(Struct, frozen=True):
    """The failures in a row of the pilots under one credential, by way of one gateway."""

    credential: str
    gateway: str
    failures: int
    at: float
    retry_at: float
    reason: str
    unreachable: bool
    """An outage is waited out, however long it lasts."""

    @property
    def suspended(self) -> bool:
        return self.failures >= FAILURES_TO_SUSPEND and not self.unreachable


class Record(Struct, omit_defaults=True):
    """What is stored of a site."""

    site: Site
    validity: dict[str, Validity] = {}
    in_use: dict[str, str | None] = {}
    memory: dict[str, Any] = {}
    """These two are its credential policy's latest choice."""
    setbacks: list[Setback] = []


class Granted(NamedTuple):
    offer: Offer
    life: float
    at: float


class Standing:
    """A site's record, and what its pilots have shown since it was applied or the server began."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.site = site = record.site
        model = Profile(
            *("", site.name, "", 0, Offer(0, 0)),
            joined=True,
            labels=site.labels,
            no_shared_fs=not site.shared_fs,
            roots=site.roots,
        )
        self.traits = Traits(model)
        """Those that its next pilot is expected to have."""
        self.granted: dict[str, Granted] = {}
        self.next_step = -inf
        self.silences: dict[str, str] = {}
        """Why its gateways do not say how their pilots are."""
        self.policy_error: str | None = None

    def offer(self, gateway: str) -> dict[str, int]:
        """What a pilot there would have. What nothing has told yet is taken to be ample."""
        site = self.site
        stated = {"cpus": site.cpus, "memory": site.memory, "gpus": site.gpus}
        seen = granted.offer.amounts() if (granted := self.granted.get(gateway)) else {}
        least = {
            kind: min(MAX_NUMBER if amount is None else amount, seen.get(kind, MAX_NUMBER))
            for kind, amount in stated.items()
        }
        return least | site.resources

    def offers(self) -> Iterator[dict[str, int]]:
        """One for each pilot that it could have. A site that is held at none still counts."""
        for gateway in self.site.gateways:
            yield from repeat(self.offer(gateway), self.site.pilots_per_gateway or 1)

    def life(self, now: float) -> float:
        """For how long a pilot could run tasks."""
        lifetime = self.site.lifetime or inf
        recent = (x.life for x in self.granted.values() if now - x.at < LESSON_SECONDS)
        return min(lifetime - min(START_UP_SECONDS, lifetime / 5), max(recent, default=inf))

    def skipped(self, now: float) -> dict[str, str]:
        """The credentials that cannot be used, each with a sentence that says why."""
        skipped = {}
        for name, validity in self.record.validity.items():
            expires, problem = validity.expires, validity.problem
            if (
                not problem
                and expires is not None
                and expires < now + (self.site.lifetime or RENEWAL_SECONDS)
            ):
                when = stamp(expires)
                soon = f"it expires at {when}, before a pilot would end"
                problem = soon if now < expires else f"it expired at {when}"
            if problem:
                skipped[name] = f"The credential {name} is skipped: {problem}."
        return skipped

    def valid(self, now: float) -> tuple[str, ...]:
        skipped = self.skipped(now)
        return tuple(x.name for x in self.site.usable_credentials if x.name not in skipped)

    def setback(self, credential: str, gateway: str) -> Setback | None:
        key = (credential, gateway)
        return next((x for x in self.record.setbacks if (x.credential, x.gateway) == key), None)

    def set_back(self, pilot: Pilot, now: float, unreachable: bool) -> None:
        """Pilots that were asked for together fail as one."""
        old = self.setback(pilot.credential.name, pilot.gateway)
        if old and pilot.asked <= old.at:
            return
        failures = 1 + (old.failures if old and old.unreachable == unreachable else 0)
        pause = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 20), MAX_BACKOFF_SECONDS)
        if failures >= FAILURES_TO_SUSPEND and not unreachable:
            pause = SUSPENSION_SECONDS
        route = (pilot.credential.name, pilot.gateway)
        self.forgive(old)
        self.record.setbacks.append(
            Setback(*route, failures, now, now + pause, pilot.reason, unreachable)
        )

    def forgive(self, setback: Setback | None) -> None:
        self.record.setbacks = [x for x in self.record.setbacks if x is not setback]

    def state(self, now: float) -> tuple[SiteState, str | None]:
        """It is in trouble only if every way that it would send a pilot is."""
        if self.policy_error:
            return "suspended", self.policy_error
        if not (valid := self.valid(now)):
            return "no_credential", " ".join(self.skipped(now).values())
        if len(self.silences) == len(self.site.gateways):
            return "unreachable", next(iter(self.silences.values()))
        names = [x for x in self.record.in_use if x in valid] or {
            x.credential for x in self.record.setbacks
        }
        setbacks = [self.setback(x, gateway) for x in names for gateway in self.site.gateways]
        latest = self.record.setbacks[-1] if self.record.setbacks else None
        if latest and latest.unreachable and now > latest.retry_at + MAX_BACKOFF_SECONDS:
            latest = None  # Nothing has needed it since, so nothing is known.
        if not (latest and setbacks and all(setbacks)):
            return "ready", latest.reason if latest else next(iter(self.silences.values()), None)
        if all(x and x.suspended for x in setbacks):
            return "suspended", latest.reason
        return "unreachable" if latest.unreachable else "backing_off", latest.reason


class Pool:
    def __init__(self, records: list[Record], pilots: list[Pilot]) -> None:
        self.sites = {record.site.name: Standing(record) for record in records}
        self.pilots = {pilot.id: pilot for pilot in pilots}
        self.closed = False
        """There is no cluster for a pilot to join."""
        self.review_at = -inf
        self.needed_at: dict[int, float] = {}
        """When a task last waited for each pilot that is on its way."""

    def find(self, name: str) -> Standing:
        if name not in self.sites:
            raise NotFoundError(f"There is no site {name}. `headway site list` shows them.")
        return self.sites[name]

    def at(self, site: str) -> list[Pilot]:
        return [pilot for pilot in self.pilots.values() if pilot.site.name == site]

    def matching(self, on: tuple[str, ...]) -> list[Standing]:
        return [x for x in self.sites.values() if not on or x.traits.is_among(on)]
