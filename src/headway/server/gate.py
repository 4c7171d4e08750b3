"""What lies between the Dask engine and the driver: a worker that joined speaks only for itself.

A ticket proves that a machine may be a worker. All else that it says is a claim, so it may not
pass for the server's own worker, for another pilot, or for a worker that is connected with another
ticket. What it reports of other workers' attempts is dropped.
"""

import logging
import time
from contextlib import closing, suppress

from msgspec import DecodeError
from msgspec.structs import replace

from headway.core.queries import Worker
from headway.engines import Engine, Listener
from headway.engines.dask.engine import DaskEngine
from headway.engines.dask.tickets import TicketBook, ticket_of
from headway.files.permits import Permit
from headway.model.errors import HeadwayError
from headway.model.messages import (
    AttemptKey,
    Down,
    Ended,
    Hello,
    Output,
    Prefetch,
    Profile,
    Retire,
    Up,
    decode_down,
    decode_up,
    encode,
)
from headway.server.driver import Driver
from headway.server.file_permits import FilePermits

_NOT_ITS_TICKET = (
    "This ticket is not for such a worker: a pilot's ticket admits that pilot alone, and no other "
    "admits a pilot. Make a ticket with `headway cluster ticket FILE`."
)

logger = logging.getLogger(__name__)


class Gate:
    """An engine to the driver, and a listener to the engine."""

    def __init__(
        self,
        engine: DaskEngine,
        driver: Driver,
        book: TicketBook,
        permits: FilePermits,
        cluster: str,
    ) -> None:
        self._engine = engine
        self._driver = driver
        self._book = book
        self._permits = permits
        self._cluster = cluster
        self._profiles: dict[str, Profile] = {}
        """Who each peer is, once its `Hello` has been let through."""
        engine.permits_of = self._permits_of

    def workers_with(self, ticket: str) -> list[Worker]:
        """The workers that are connected with a ticket."""
        identities = {x.identity for peer, x in self._profiles.items() if ticket_of(peer) == ticket}
        return [*filter(None, map(self._driver.queries.workers.get, identities))]

    def revoke(self, ticket: str) -> None:
        self._engine.revoke(ticket)

    # For the driver

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        await self._engine.start(self)

    def send(self, peer: str, frame: bytes) -> None:
        for order in decode_down(frame).orders:
            if isinstance(order, Prefetch):
                self._permits.on_prefetch(peer, order)
        self._engine.send(peer, frame)

    async def stop(self) -> None:
        await self._engine.stop()

    # For the engine

    def joined(self, peer: str, engine: Engine) -> None:
        self._listener.joined(peer, self)

    def received(self, peer: str, frame: bytes) -> None:
        try:
            up = decode_up(frame)
        except DecodeError:
            return
        for report in up.reports:
            if isinstance(report, Hello) and not self._admit(peer, up, report.profile):
                return
        if profile := self._profiles.get(peer):
            own = self._own_part(profile, up)
            frame = frame if own is up else encode(own)
        self._listener.received(peer, frame)

    def left(self, peer: str, engine_down: bool = False) -> None:
        self._profiles.pop(peer, None)
        self._permits.forget(peer)
        self._listener.left(peer, engine_down)

    def _permits_of(self, peer: str) -> list[Permit] | None:
        """None until the scheduler has heard what the worker holds."""
        profile = self._profiles.get(peer)
        worker = self._driver.queries.workers.get(profile.identity) if profile else None
        if worker is None or worker.away_since is not None:
            return None
        return self._permits.of(peer, worker)

    def _admit(self, peer: str, up: Up, profile: Profile) -> bool:
        ticket = ticket_of(peer)
        if not self._fits_ticket(profile, ticket):
            logger.warning("Ticket %s does not admit the worker %r.", ticket, profile.name)
            order = Retire(_NOT_ITS_TICKET, refused=True)
            down = Down(self._cluster, up.session, number=1, ack=0, now=time.time(), orders=[order])
            self._engine.send(peer, encode(down))
            return False
        # A worker that has changed its ticket says `Hello` again, once its old connection is gone.
        claimed = (profile.identity, profile.succeeds)
        for other, known in self._profiles.items():
            if known.identity in claimed and ticket_of(other) != ticket:
                return False
        return self._profiles.setdefault(peer, profile).identity == profile.identity

    def _fits_ticket(self, profile: Profile, ticket: str) -> bool:
        if (record := self._book.find(ticket)) is None:
            return False
        queries = self._driver.queries
        if (pilot := queries.pilots.get(record.pilot)) and profile.owner != pilot.user:
            return False
        known = queries.workers.get(profile.identity)
        profiles = [profile, known.profile] if known else [profile]
        return all(each.joined and each.pilot == record.pilot for each in profiles)

    def _own_part(self, profile: Profile, up: Up) -> Up:
        """A frame without the results and the output of other workers' attempts."""
        foreign = self._foreign_attempts(profile, up)
        if not foreign:
            return up

        def is_own(message: object) -> bool:
            return not (isinstance(message, Ended | Output) and foreign & _attempts_in(message))

        reports = [
            replace(x, ended=tuple(filter(is_own, x.ended))) if isinstance(x, Hello) else x
            for x in filter(is_own, up.reports)
        ]
        return replace(up, reports=reports, side_messages=[*filter(is_own, up.side_messages)])

    def _foreign_attempts(self, profile: Profile, up: Up) -> set[AttemptKey]:
        named: set[AttemptKey] = set()
        for message in (*up.reports, *up.side_messages):
            for each in message.ended if isinstance(message, Hello) else (message,):
                if isinstance(each, Ended | Output):
                    named |= _attempts_in(each)
        queries = self._driver.queries
        if named and (worker := queries.workers.get(profile.identity)):
            named.difference_update(queries.timelines.attempts_on(worker))
        return {key for key in named if not self._may_have_lost(profile, key)}

    def _may_have_lost(self, profile: Profile, key: AttemptKey) -> bool:
        """Whether an attempt may be one that was taken from this worker while it was silent."""
        with suppress(HeadwayError):  # There may be no such job.
            if missing := self._driver.job(key.job).missing(key.task, key.attempt):
                return missing.worker == profile.identity  # Its output and result would count.
        with closing(self._driver.reader.attempts(key.job, key.task, key.task)) as attempts:
            stored = next((each for each in attempts if each.number == key.attempt), None)
        if stored:
            outcome = stored.outcome
            has_exited = outcome and (outcome.exit_code is not None or outcome.signal is not None)
            return stored.worker == profile.name and not has_exited
        # Its start was never heard of. It is nobody else's as long as its task waits.
        job = self._driver.queries.jobs.get(key.job)
        if job is None or job.finished or key.task not in job.tasks.indexes:
            return False
        return not job.tasks.is_current(key.task, key.attempt)


def _attempts_in(message: Ended | Output) -> set[AttemptKey]:
    pieces: list[Ended | Output] = [message]
    if isinstance(message, Ended):
        pieces += message.ends
    return {AttemptKey(each.job, each.index, each.attempt) for each in pieces}
