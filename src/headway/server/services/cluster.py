"""Opening a server to other machines: the Dask engine, and the API over TLS."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from headway.core import events
from headway.engines.dask import addresses, versions
from headway.engines.dask.engine import DaskEngine
from headway.engines.dask.keys import Keys
from headway.model.access import JoinTicket
from headway.model.errors import BadInputError, HeadwayError, RefusedError, UnavailableError
from headway.model.home import Home, write_private
from headway.model.options import ClusterOptions
from headway.model.requests import ClusterRequest, Disbanding
from headway.model.views import ClusterInfo, ClusterState
from headway.server.driver import Driver
from headway.server.file_permits import FilePermits
from headway.server.gate import Gate
from headway.server.services.tickets import TicketService
from headway.server.views.answers import warnings_of

if TYPE_CHECKING:
    from headway.server.api.http import HttpServer

DEFAULT_PORT = 8786
RETRY_SECONDS = 2.0
TRIES_BEFORE_NEW_PORTS = 3
"""The last server's ports may be held for a moment after it has died."""

logger = logging.getLogger(__name__)


class Cluster:
    def __init__(self, home: Home, driver: Driver, id: str, permits: FilePermits) -> None:
        self._home = home
        self._driver = driver
        self._id = id
        self._permits = permits
        self.tickets = TicketService(home, driver, id)
        self._options = home.read(home.cluster, ClusterOptions)
        self._engine: DaskEngine | None = None
        self._parts = AsyncExitStack()
        self._turn = asyncio.Lock()
        self._problem: str | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._by_force = False
        self._pin = ""
        self.has_moved = False
        """Whether it has had another address, which pilots may still be trying."""
        self.make_api: Callable[[Keys], HttpServer]

    def info(self, *warnings: str) -> ClusterInfo:
        if not ((options := self._options) and options.running):
            return ClusterInfo("stopped", warnings=[*warnings])
        pid = self._engine.pid if self._engine else None
        state: ClusterState = "running" if pid else "starting"
        if self._stopping:
            state = "stopping"
        return ClusterInfo(
            state=state,
            address=options.address,
            url=options.url,
            pid=pid or None,
            problem=self._engine.problem if self._engine else self._problem,
            warnings=[*warnings],
        )

    async def resume(self) -> None:
        """Open what an earlier server had open. Its address may not be up yet, so keep trying."""
        for tries in count():
            async with self._turn:
                if self._engine or not ((old := self._options) and old.running):
                    return
                try:
                    request = ClusterRequest(host=old.host, port=old.port, api_port=old.api_port)
                    here = os.uname().nodename
                    if old.roams and (old.machine != here or tries >= TRIES_BEFORE_NEW_PORTS):
                        request = ClusterRequest(old.host if old.machine == here else here)
                    await self._open(request, old.roams)
                    if old.stopping:
                        await self._begin_to_stop(force=False)
                except HeadwayError as error:
                    if self._problem != str(error):
                        logger.error("The cluster cannot start. %s", error)
                    self._problem = str(error)
            await asyncio.sleep(RETRY_SECONDS)

    async def open_for_pilots(self, host: str | None) -> list[str]:
        """Start the cluster if it is not running, and return any warnings."""
        old = self._options
        if old and old.running and host in (None, old.host):
            return []
        stated = host or (old and not old.roams and old.host)
        request = ClusterRequest(stated or os.uname().nodename)
        try:
            return (await self.start(request, roams=not stated)).warnings
        except BadInputError as error:
            if stated:
                raise
            remedy = "Give --host with the address at which pilots reach it."
            raise BadInputError(f"{error} {remedy}") from None

    async def start(self, request: ClusterRequest, roams: bool = False) -> ClusterInfo:
        async with self._turn:
            if self._stopping:
                raise RefusedError(
                    "The cluster is being stopped. `headway cluster stop` waits for that."
                )
            if self._engine and (options := self._options):
                ports = ((request.port, options.port), (request.api_port, options.api_port))
                if request.host != options.host or any(a and a != b for a, b in ports):
                    raise RefusedError(
                        f"The cluster is running at {options.address}. "
                        "Run `headway cluster stop` first."
                    )
                return self.info("The cluster is already running.")
            old = self._options
            ip = await self._open(request, roams)
        assert self._options
        warnings = []
        if addresses.is_loopback(ip) and request.host not in (ip, "localhost"):
            warnings.append(f"{request.host} is {ip} here, which no other machine can reach.")
        if old and (old.address, old.url) != (self._options.address, self._options.url):
            warnings.append("Its address has changed, so earlier tickets and logins lead nowhere.")
        return self.info(*warnings)

    async def stop(self, request: Disbanding) -> ClusterInfo:
        """The stop carries on if its caller goes away."""
        async with self._turn:
            if not (self._options and self._options.running):
                return self.info()
            accepted, stopping = await self._begin_to_stop(request.force)
        await self._driver.until(self._all_have_left, request.timeout)
        self._driver.check_open()
        if self._all_have_left():
            # Closing the port waits for the requests on it, so this one may not wait for ever.
            await asyncio.wait([stopping], timeout=1)
            return ClusterInfo("stopped", warnings=warnings_of(accepted))
        return self.info(*warnings_of(accepted))

    def address(self) -> str:
        """Where workers join. Raises `RefusedError` if there is no cluster."""
        if not ((options := self._options) and options.running):
            raise RefusedError(
                "There is no cluster. Start it: `headway cluster start --host HOST`."
            )
        return options.address

    def new_ticket(self, note: str, pilot: int = 0) -> JoinTicket:
        address = self.address()
        return self.tickets.issue(self._keys(), address, note, pilot)

    def pin(self) -> str:
        return self._keys().pin

    def endpoint(self) -> tuple[str, str]:
        """The API's address and the SHA-256 of its certificate. Both are empty without TLS."""
        with suppress(HeadwayError):
            if (options := self._options) and options.running:
                self._pin = self._pin or self.pin()
                return options.url, self._pin
        return "", ""

    def renew_admin_token(self) -> str:
        try:
            return self._keys().renew_token()
        except OSError as error:
            raise self._home.unusable(error) from None

    async def close(self) -> None:
        await self._parts.aclose()
        self._engine = self.tickets.gate = None

    async def _open(self, request: ClusterRequest, roams: bool) -> str:
        """Open both ports or neither, and return the address that they are on."""
        versions.own()
        ip, old = await asyncio.to_thread(addresses.resolve, request.host), self._options
        keys = self._keys()
        self._pin = keys.pin
        async with AsyncExitStack() as parts:
            port, api_socket = _choose_ports(ip, request, old)
            parts.enter_context(api_socket)
            parts.enter_context(addresses.reserve(ip, port))
            engine = DaskEngine(self._home, keys, addresses.for_dask(ip, port))
            gate = Gate(engine, self._driver, self.tickets.book, self._permits, self._id)
            self.tickets.gate = gate
            await gate.start(self._driver)
            parts.push_async_callback(gate.stop)
            api_port = api_socket.getsockname()[1]
            new = ClusterOptions(os.uname().nodename, request.host, port, api_port, roams=roams)
            self.has_moved |= bool(old and old.address != new.address)
            self._remember(new)
            api = self.make_api(keys)
            serving = asyncio.create_task(api.serve([api_socket]))
            parts.push_async_callback(asyncio.wait, [serving])
            parts.callback(api.finish.set)
            self._parts, self._engine, self._problem = parts.pop_all(), engine, None
        logger.info("Open to other machines, at %s.", self.info().address)
        return ip

    async def _begin_to_stop(self, force: bool) -> tuple[events.Accepted, asyncio.Task[None]]:
        assert self._options
        self._remember(replace(self._options, stopping=True))
        self._by_force |= force
        accepted = await self._driver.ask(events.StopCluster(force))
        self._stopping = self._stopping or asyncio.create_task(self._finish_stopping())
        return accepted, self._stopping

    async def _finish_stopping(self) -> None:
        if await self._driver.until(self._all_have_left):
            async with self._turn:
                assert self._options
                self._options = stopped = replace(self._options, running=False, stopping=False)
                with suppress(HeadwayError):
                    self._remember(stopped)
                await self.close()
                self._driver.tell(events.ClusterStopped())
        self._stopping, self._by_force = None, False

    def _all_have_left(self) -> bool:
        """Whether every worker that joined has gone. By force, out of contact counts as gone."""
        joined = (x for x in self._driver.queries.workers.values() if x.profile.joined)
        if self._engine and not self._by_force:
            return all(worker.lost for worker in joined)
        return all(worker.away_since is not None for worker in joined)

    def _keys(self) -> Keys:
        try:
            return Keys(self._home)
        except (OSError, ValueError) as error:
            path = getattr(error, "filename", None) or self._home.keys
            raise UnavailableError(
                f"Cannot use {path}: {getattr(error, 'strerror', 'A certificate is damaged')}. "
                f"For new keys, which end all tickets and logins, delete {self._home.keys}."
            ) from None

    def _remember(self, options: ClusterOptions) -> None:
        if options != self._home.read(self._home.cluster, ClusterOptions):
            try:
                write_private(self._home.cluster, msgspec.json.encode(options))
            except OSError as error:
                raise self._home.unusable(error) from None
        self._options = options


def _choose_ports(
    ip: str, request: ClusterRequest, old: ClusterOptions | None
) -> tuple[int, socket.socket]:
    """A free port for Dask, which opens it a little later, and a socket for the API."""
    usual = old.port if old else DEFAULT_PORT
    with addresses.listen_at_either(ip, request.port, usual) as reserved:
        port = reserved.getsockname()[1]
        usual_for_api = old.api_port if old and old.port == port else port + 1
        api_socket = addresses.listen_at_either(ip, request.api_port, usual_for_api)
    is_first_choice = old is None and request.port is None and request.api_port is None
    if is_first_choice and api_socket.getsockname()[1] != usual_for_api:
        # Another server may have the API's port, and its Dask be about to open the other.
        with addresses.listen(ip, 0) as reserved:
            port = reserved.getsockname()[1]
    return port, api_socket
