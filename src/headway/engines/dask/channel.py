"""The worker's end of the Dask engine: one Dask worker after another, in a thread of its own.

The worker's loop and its commands outlive every connection. A Dask worker that has lost its
scheduler closes for good, so each new connection is a new one, under a new name.
"""

import asyncio
import logging
import os
import select
import ssl
import threading
import time
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from headway.engines.dask import addresses, versions
from headway.engines.dask.network import DaskNetwork
from headway.engines.dask.tickets import new_peer_name
from headway.model.access import JoinTicket, read_ticket
from headway.model.certificates import KeyPair
from headway.model.errors import BadInputError, HeadwayError, RefusedError, UnavailableError
from headway.worker.polling.mailbox import Mailbox

if TYPE_CHECKING:
    from distributed import Security

    from headway.engines.dask.hooks import QuietWorker

FIRST_CONTACT_SECONDS = 60.0
"""A worker that has never reached its server gives up after this long. One that has, never does."""
CONNECT_SECONDS = 3.0
JOIN_SECONDS = 60.0
RETRY_SECONDS = 0.3
CLOSE_SECONDS = 3.0

logger = logging.getLogger(__name__)


class DaskChannel:
    def __init__(
        self,
        ticket: JoinTicket,
        ip: str | None,
        workdir: str,
        ticket_path: str,
        first_contact_seconds: float,
    ) -> None:
        """Without an `ip`, the worker listens on its own address on the route to the server."""
        self._ticket_path = ticket_path
        self._ticket = ticket
        self._ip = ip
        self._address = ""
        self._workdir = workdir
        self._loop = asyncio.new_event_loop()
        self._network = DaskNetwork(self._loop, ticket.address)
        self._worker: QuietWorker | None = None
        self._give_up_at = time.monotonic() + max(FIRST_CONTACT_SECONDS, first_contact_seconds)
        self._closing = False
        self.failure: HeadwayError | None = None

    def attach(self, poller: select.epoll) -> None:
        self._inbox: Mailbox[bytes | None] = Mailbox(poller)
        threading.Thread(target=self._run, name="dask", daemon=True).start()

    def next_wake(self) -> float:
        return inf

    def network(self) -> DaskNetwork:
        return self._network

    def address(self) -> str:
        return self._address

    def exchange(self, ready: list[int], now: float) -> list[bytes | None]:
        return self._inbox.take() if self._inbox.descriptor in ready else []

    def send(self, frame: bytes) -> None:
        if worker := self._worker:
            self._loop.call_soon_threadsafe(worker.send_frame, frame)

    def close(self) -> None:
        self._closing = True
        if worker := self._worker:
            with suppress(Exception):
                asyncio.run_coroutine_threadsafe(worker.close(), self._loop).result(CLOSE_SECONDS)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._stay_connected())
        except HeadwayError as error:
            self.failure = error
        except Exception as error:
            self.failure = UnavailableError(f"Dask cannot run here: {error!r}.")
        self._inbox.put(None)

    async def _stay_connected(self) -> None:
        from headway.engines.dask import hooks

        hooks.configure()
        security = await self._use_ticket()
        has_logged = False
        while True:
            try:
                if not self._closing:
                    await self._check_admission(security)
                    await self._run_dask_worker(security)
            except Exception as error:
                if self._reload_ticket():
                    security = await self._use_ticket()
                    continue
                if isinstance(error, HeadwayError):
                    raise
                address = self._ticket.address
                if time.monotonic() >= self._give_up_at:
                    raise UnavailableError(
                        f"Cannot reach the cluster at {address} ({error}). Check that it is "
                        "started, and that no firewall closes that port."
                    ) from None
                if self._give_up_at < inf and not has_logged:
                    logger.info("Cannot reach the cluster at %s yet. Trying again.", address)
                    has_logged = True
            await asyncio.sleep(RETRY_SECONDS)

    def _reload_ticket(self) -> bool:
        """Read the ticket again, and return whether the file has another for the same cluster."""
        if not os.path.isfile(self._ticket_path):
            return False
        with suppress(HeadwayError):
            new = read_ticket(self._ticket_path)
            if new.scheduler == self._ticket.scheduler and new != self._ticket:
                self._ticket = new
                return True
        return False

    async def _use_ticket(self) -> "Security":
        """Give the ticket's keys to the network, and return them as a Dask worker takes them."""
        from headway.engines.dask.lockdown import MutualTls

        ticket = self._ticket
        own = KeyPair(ticket.certificate, ticket.key)
        try:
            security = MutualTls(own, ticket.scheduler, admits=ticket.scheduler + ticket.authority)
            await self._network.open(own, ticket.scheduler, ticket.authority)
        except (OSError, ValueError, TypeError):
            raise BadInputError("The ticket's keys are damaged. Copy it again.") from None
        self._network.scheduler = ticket.address
        return security

    async def _check_admission(self, security: "Security") -> None:
        from distributed.core import rpc

        arguments = security.get_connection_args("worker")
        try:
            async with (
                asyncio.timeout(JOIN_SECONDS),
                rpc(
                    self._ticket.address, connection_args=arguments, timeout=CONNECT_SECONDS
                ) as scheduler,
            ):
                versions.check_against(await scheduler.headway_versions())
                if not await scheduler.headway_is_valid():
                    raise RefusedError(
                        f"This worker's ticket, {self._ticket.id}, has been revoked. To join "
                        "again, make a new one on the server with `headway cluster ticket FILE`."
                    )
        except OSError as error:
            if not _is_about_a_certificate(error):
                raise
            raise RefusedError(
                f"What answers at {self._ticket.address} is not the cluster that this ticket is "
                "for. Make a new ticket with `headway cluster ticket FILE`."
            ) from None

    async def _run_dask_worker(self, security: "Security") -> None:
        """Connect one Dask worker, and return when it has closed."""
        from headway.engines.dask.hooks import QuietWorker

        server = urlsplit(self._ticket.address)
        route = partial(addresses.source_address, server.hostname or "", server.port or 0)
        ip = self._ip or route()
        # A worker that keeps its own port to its host may still have tasks that span hosts.
        self._address = route() if addresses.is_loopback(ip) else ip
        worker = QuietWorker(
            self._ticket.address,
            receive=self._inbox.put,
            files=self._network.handler,
            name=new_peer_name(self._ticket.id),
            host=addresses.for_dask(ip),
            security=security,
            nthreads=1,
            memory_limit=0,
            data={},
            local_directory=self._workdir,
            death_timeout=JOIN_SECONDS,
        )
        self._worker = worker
        try:
            await worker
            self._give_up_at = inf
            self._network.identity = (str(worker.name), worker.address)
            self._network.on_connected()
            await worker.finished()  # type: ignore[no-untyped-call]
        finally:
            self._worker = None
            self._inbox.put(None)
            await worker.close()


def _is_about_a_certificate(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
