"""All that the Dask scheduler answers: it passes on frames and calls for files.

Frames go down by a call from the server, and are put on each worker's stream. They come up as
events of one topic. Joins and exits are events of the same topic, so the server sees all in order.
A *peer* is the name of a Dask worker, which is new for each connection.

Files go by a call that the scheduler and every worker answer. The scheduler passes one that is
meant for a worker down that worker's stream, and the worker calls back with its answer.

Only the server may be a client. A ticket may only register workers, and act as one of those.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.comm.core import Comm

from headway.engines.dask import addresses, hooks, versions, wire
from headway.engines.dask.file_hub import FileHub
from headway.engines.dask.hooks import ASKS_PERMITS, FRAME, JOINED, LEFT, TOPIC
from headway.engines.dask.lockdown import SERVER, CallRefusedError, Handlers, holder_of
from headway.engines.dask.tickets import TicketBook, ticket_of
from headway.files.permits import Permit, PermitCache, is_for_peers
from headway.files.protocol import ANSWER_SECONDS, Request


class Relay(SchedulerPlugin):
    name = "headway"

    def __init__(self, hub: FileHub, book: TicketBook) -> None:
        self._hub = hub
        self._book = book
        self._valid_tickets: set[str] = set()
        """Those that were found in the book, and that the server has not revoked since."""
        self._permits = PermitCache(self._fetch_permits)
        self._peers: dict[str, str] = {}
        """The name of each Dask worker, by its address."""
        self._questions: dict[int, tuple[str, asyncio.Future[Any]]] = {}
        """Each answer that is awaited, with who is to give it: a peer, or the server."""
        self._ids = count()

    def take_over(self, scheduler: hooks.QuietScheduler) -> None:
        """Replace all of a scheduler's handlers. Call it before the scheduler starts."""
        self._scheduler = scheduler
        scheduler.add_plugin(self, name=self.name)
        scheduler.on_frame = self._on_frame
        for_the_server: dict[str, Callable[..., Any]] = {
            "identity": lambda _, **options: scheduler.identity(**options),
            "register-client": scheduler.add_client,
            "headway_attach": self._attach,
            "headway_send": self._send,
        }
        scheduler.handlers = Handlers(
            {
                **{name: partial(_for_server, each) for name, each in for_the_server.items()},
                # A revoked ticket may make these two calls, so that its worker can say why it ends.
                "headway_versions": lambda _: versions.own(),
                "headway_is_valid": lambda comm: self._is_valid(holder_of(comm)),
                "register-worker": self._register_worker,
                "heartbeat_worker": self._heartbeat,
                "headway_files": self._files,
                "headway_permit": self._permit,
                "headway_answer": self._answer,
            }
        )

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._peers[worker] = str(scheduler.workers[worker].name)
        scheduler.log_event(TOPIC, (JOINED, self._peers[worker], b""))

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        if peer := self._peers.pop(worker, None):
            scheduler.log_event(TOPIC, (LEFT, peer, b""))
            self._hub.forget(peer)
            for asked, answer in self._questions.values():
                if asked == peer and not answer.done():
                    answer.set_result(None)

    # For the server

    def _attach(self, _: Comm, client: str) -> None:
        self._scheduler.subscribe_topic(TOPIC, client)
        for peer in self._peers.values():
            self._scheduler.log_event(TOPIC, (JOINED, peer, b""))

    def _send(
        self,
        _: Comm,
        client: str,
        frames: Sequence[tuple[str, bytes]],
        permits: Sequence[tuple[int, bytes | None]],
        revoked: Sequence[str],
    ) -> bool:
        """Take all that the server has to say. Returns whether events still reach it."""
        for ticket in revoked:
            self._revoke(ticket)
        for id, encoded in permits:
            self._resolve(id, SERVER, encoded)
        for peer, frame in frames:
            self._tell(peer, {"op": hooks.DELIVER, "frame": frame})
        return client in self._scheduler.clients

    def _revoke(self, ticket: str) -> None:
        self._valid_tickets.discard(ticket)
        for comm in self._scheduler.connections():
            if holder_of(comm) == ticket:
                comm.abort()
        for peer in self._peers.values():
            self._tell(peer, {"op": hooks.REVOKED, "ticket": ticket})

    # For workers

    async def _register_worker(self, comm: Comm, name: str, address: str, **_: object) -> None:
        self._check_is_own(comm, name)
        if not addresses.is_numeric(address):  # Dask would look a name up, and block meanwhile.
            raise CallRefusedError("A worker must listen with TLS, at a numeric address.")
        await self._scheduler.add_plain_worker(comm, name, address)

    def _heartbeat(self, comm: Comm, address: str, **_: object) -> dict[str, Any]:
        if address in self._peers:
            self._check_is_own(comm, self._peers[address])
        return self._scheduler.heartbeat_worker(address=address)

    def _on_frame(self, address: str, frame: bytes) -> None:
        if peer := self._peers.get(address):
            self._scheduler.log_event(TOPIC, (FRAME, peer, frame))

    async def _files(
        self, comm: Comm, message: bytes, data: Any, caller: str, peer: str
    ) -> dict[str, Any]:
        """The server's own worker has no name, and asks only about other workers' roots."""
        if caller != SERVER or holder_of(comm) != SERVER:
            self._check_is_own(comm, caller)
            if caller not in self._scheduler.aliases:
                return wire.NO_ANSWER
        if not peer:
            address = self._scheduler.aliases.get(caller, "")
            find_permit = partial(self._permits.find, caller)
            answer = partial(self._hub.answer, caller, address, find_permit)
            return await wire.serve(answer, message, data)

        message = memoryview(message).tobytes()

        def pass_on(id: int) -> bool:
            call = {"op": hooks.RELAY, "id": id, "message": message, "caller": caller}
            return self._tell(peer, call)

        return await self._ask(peer, pass_on) or wire.NO_ANSWER

    async def _permit(self, comm: Comm, caller: str, message: bytes) -> bytes | None:
        """Tell a worker whether another may make this request of it. None is: not known yet."""
        request = wire.decode_request(message)
        if not (self._is_valid(holder_of(comm)) and is_for_peers(request)):
            raise CallRefusedError
        if not self._is_valid(ticket_of(caller)):
            return wire.encode_permits([])
        try:
            permit = await self._permits.find(caller, request)
        except OSError:
            return None
        return wire.encode_permits([permit] if permit else [])

    def _answer(self, comm: Comm, id: int, peer: str, answer: dict[str, Any]) -> None:
        self._check_is_own(comm, peer)
        self._resolve(id, peer, wire.repack(**answer) if answer else None)

    def _check_is_own(self, comm: Comm, peer: str) -> None:
        """Refuse a connection unless it has a valid ticket, and speaks for a worker of that."""
        ticket = holder_of(comm)
        if not self._is_valid(ticket):
            raise CallRefusedError(f"Ticket {ticket} has been revoked.")
        if ticket_of(peer) != ticket:
            raise CallRefusedError

    def _is_valid(self, ticket: str) -> bool:
        if ticket not in self._valid_tickets and self._book.find(ticket):
            self._valid_tickets.add(ticket)
        return ticket in self._valid_tickets

    async def _fetch_permits(self, caller: str, _: Request) -> list[Permit]:
        def ask_server(id: int) -> bool:
            self._scheduler.log_event(TOPIC, (ASKS_PERMITS, caller, id))
            return True

        is_present = caller in self._scheduler.aliases
        return wire.decode_permits(await self._ask(SERVER, ask_server) if is_present else None)

    async def _ask(self, whom: str, send: Callable[[int], bool]) -> Any:
        """Send a question under a new id, and return its answer, or None if there is none."""
        id = next(self._ids)
        answer: asyncio.Future[Any] = asyncio.Future()
        self._questions[id] = (whom, answer)
        try:
            return await asyncio.wait_for(answer, ANSWER_SECONDS) if send(id) else None
        except TimeoutError:
            return None
        finally:
            del self._questions[id]

    def _resolve(self, id: int, sender: str, value: object) -> None:
        asked, answer = self._questions.get(id, (None, None))
        if answer and asked == sender and not answer.done():
            answer.set_result(value)

    def _tell(self, peer: str, message: dict[str, Any]) -> bool:
        """Put a message on a worker's stream. Returns whether it has one."""
        address = self._scheduler.aliases.get(peer)
        if has_stream := address in self._scheduler.stream_comms:
            self._scheduler.worker_send(str(address), message)
        return has_stream


def _for_server(handler: Callable[..., Any], comm: Comm, /, **arguments: Any) -> Any:
    if holder_of(comm) != SERVER:
        raise CallRefusedError
    return handler(comm, **arguments)
