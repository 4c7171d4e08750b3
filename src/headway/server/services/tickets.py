"""Making, listing and revoking tickets. Each pilot has its own, until it is over."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headway.core import events
from headway.engines.dask.keys import Keys
from headway.engines.dask.tickets import TicketBook, TicketRecord
from headway.model.access import TICKET_FORMAT, JoinTicket
from headway.model.errors import HeadwayError, NotFoundError
from headway.model.home import Home
from headway.model.views import TicketInfo, instant
from headway.server.driver import Driver
from headway.server.gate import Gate

logger = logging.getLogger(__name__)


class TicketService:
    def __init__(self, home: Home, driver: Driver, cluster: str) -> None:
        self._home = home
        self._driver = driver
        self._cluster = cluster
        self.book = TicketBook(home)
        self.gate: Gate | None = None
        """The way in for workers, while the cluster runs."""
        self._revoke_those_of_past_pilots()
        driver.after_commit.append(self._on_commit)

    def issue(self, keys: Keys, address: str, note: str, pilot: int) -> JoinTicket:
        with self._explained():
            record, pair = self.book.issue(keys, note, pilot)
        return JoinTicket(
            headway_ticket=TICKET_FORMAT,
            id=record.id,
            cluster=self._cluster,
            address=address,
            certificate=pair.certificate,
            key=pair.key,
            scheduler=keys.scheduler.certificate,
            authority=keys.authority.certificate,
        )

    def listing(self) -> list[TicketInfo]:
        with self._explained():
            return [*map(self._info, self.book.all())]

    async def revoke(self, id: str) -> TicketInfo:
        """The answer names the workers that were thrown out."""
        with self._explained():
            if (record := self.book.find(id)) is None:
                raise NotFoundError(
                    f"There is no ticket {id}, or it is revoked already. "
                    "`headway cluster tickets` shows the valid ones."
                )
            info = self._info(record)
            self._revoke(id)
        logger.info("Ticket %s is revoked.", id)
        # No order reaches them any more. This keeps their tasks from being blamed for their exit.
        await asyncio.gather(*map(self._count_as_stopped, info.workers))
        return info

    async def _count_as_stopped(self, worker: str) -> None:
        with suppress(HeadwayError):
            await self._driver.ask(events.StopWorker(worker))

    def _revoke(self, id: str) -> None:
        try:
            self.book.revoke(id)
        finally:
            if self.gate:
                self.gate.revoke(id)

    def _on_commit(self, changes: events.Changes) -> None:
        if any(pilot.state.over for pilot in changes.pilots.values()):
            self._revoke_those_of_past_pilots()

    def _revoke_those_of_past_pilots(self) -> None:
        try:
            for record in self.book.all():
                if record.pilot and record.pilot not in self._driver.queries.pilots:
                    self._revoke(record.id)
        except OSError as error:
            logger.error("The tickets of past pilots cannot be revoked: %s.", error)

    def _info(self, record: TicketRecord) -> TicketInfo:
        workers = self.gate.workers_with(record.id) if self.gate else []
        return TicketInfo(
            id=record.id,
            made=instant(record.made),
            note=record.note,
            pilot=record.pilot or None,
            workers=sorted(worker.name for worker in workers),
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._home.unusable(error) from None
