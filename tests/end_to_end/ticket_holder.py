"""Stock Dask with a ticket's keys, to try what the ticket must not be good for."""

import json
import time
import uuid
from contextlib import asynccontextmanager

from distributed import Security
from distributed.comm import connect
from distributed.core import send_recv
from msgspec import msgpack

from headway.files.protocol import Answer
from headway.model.messages import Grant, Hello, Profile, Up, decode_down, encode
from headway.model.resources import Offer


class TicketHolder:
    def __init__(self, path, **changes):
        self.ticket = ticket = json.loads(path.read_text()) | changes
        self.address = ticket["address"]
        self.name = f"{ticket['id']}-{uuid.uuid4().hex}"
        self.security = Security(
            require_encryption=True,
            tls_ca_file=ticket["scheduler"] + ticket["authority"],
            tls_client_cert=ticket["certificate"],
            tls_client_key=ticket["key"],
        )

    @asynccontextmanager
    async def connection(self, address=None):
        arguments = self.security.get_connection_args("client")
        comm = await connect(address or self.address, timeout=30, **arguments)
        try:
            yield comm
        finally:
            comm.abort()

    async def call(self, op, at=None, **arguments):
        """The answer, or the error that came in its place."""
        try:
            async with self.connection(at) as comm:
                return await send_recv(comm, op=op, **arguments)
        except Exception as error:
            return error

    async def ask(self, request, data=b"", peer=None):
        """Ask the server's host, or a peer, for files. Returns the answer and its data."""
        reply = await self.call(
            "headway_files",
            at=peer and peer.address,
            message=msgpack.encode(request),
            data=data,
            caller=self.name,
            peer=peer.name if peer else "",
        )
        return msgpack.decode(reply["message"], type=Answer), bytes(reply["data"])

    @asynccontextmanager
    async def as_worker(self, name, address=None, **claims):
        """Join, and say `Hello`. The worker runs nothing, and reports only what it is told to."""
        async with self.connection() as self._stream:
            address = address or self._stream.local_address  # Nothing listens there.
            await self._stream.write(
                {"op": "register-worker", "reply": False, "name": self.name, "address": address}
            )
            assert (await self._stream.read())["status"] == "OK"
            self._inbox, self._sent = [], 0
            self._session = (await self._next_frame()).session
            self.identity = claims.pop("identity", uuid.uuid4().hex)
            claims = {"joined": True, "no_shared_fs": True} | claims
            offer = Offer(cpus=1, memory=1 << 30)
            await self.report(Hello(Profile(self.identity, name, "host", 1, offer, **claims)))
            yield self

    async def report(self, *reports, side_messages=()):
        up = Up(self._session, self._sent, [*reports], side_messages=[*side_messages])
        self._sent += 1
        await self._stream.write([{"op": "headway-frame", "frame": encode(up)}])

    async def stored(self):
        """Wait until the server has stored all that was reported."""
        while (await self._next_frame()).ack < self._sent:
            pass

    async def order(self, kind=Grant):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            for order in (await self._next_frame()).orders:
                if isinstance(order, kind):
                    return order
        raise AssertionError(f"no {kind.__name__} came")

    async def query(self):
        while not (queries := (await self._next_frame()).queries):
            pass
        return queries[0]

    async def relayed_call(self):
        while not [x for x in await self._stream.read() if x["op"] == "headway-request"]:
            pass

    async def _next_frame(self):
        while not self._inbox:
            messages = await self._stream.read()
            self._inbox += [x["frame"] for x in messages if x["op"] == "headway-frame"]
        return decode_down(self._inbox.pop(0))
