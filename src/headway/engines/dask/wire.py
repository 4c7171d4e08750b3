"""Requests for files, as Dask calls: plain bytes both ways, and nothing that is pickled."""

import asyncio
import logging
from typing import Any

from distributed.core import ConnectionPool, send_recv
from distributed.protocol.serialize import to_serialize
from msgspec import msgpack

from headway.engines.dask.lockdown import holder_of
from headway.files.permits import Permit
from headway.files.protocol import ANSWER_SECONDS, Answer, Handler, Reply, Request

CONNECT_SECONDS = 3.0
NO_ANSWER: dict[str, Any] = {}
_LARGE_BYTES = 1 << 16

logger = logging.getLogger(__name__)

decode_request = msgpack.Decoder(Request).decode
_decode_answer = msgpack.Decoder(Answer).decode


def pack(message: Request | Answer, data: bytes) -> dict[str, Any]:
    return repack(msgpack.encode(message), data)


def repack(message: bytes, data: bytes) -> dict[str, Any]:
    """Large data travels in a frame of its own, which Dask does not copy."""
    view = memoryview(data)
    bulk = to_serialize(view) if len(view) > _LARGE_BYTES else view.tobytes()
    return {"message": memoryview(message).tobytes(), "data": bulk}


def encode_permits(permits: list[Permit]) -> bytes:
    return msgpack.encode(permits)


def decode_permits(encoded: bytes | None) -> list[Permit]:
    """Raises `OSError` for None, which says that the server cannot tell yet."""
    if encoded is None:
        raise ConnectionError("The server has not said what this worker holds")
    return msgpack.decode(encoded, type=list[Permit])


async def serve(handler: Handler, message: bytes, data: Any) -> dict[str, Any]:
    """Answer one request. Its data may be a view, and not a copy."""
    request = decode_request(message)
    try:
        return pack(*await handler(request, data))
    except OSError:  # No permit could be had, so the caller is to try again.
        return NO_ANSWER
    except Exception:
        logger.exception("A request for files has failed.")
        return pack(Answer(problem="Internal error at its holder, which has logged it"), b"")


async def call(pool: ConnectionPool, address: str, holder: str, **arguments: Any) -> Reply:
    """Call whoever has the ticket `holder`. Raises `OSError` unless that answers at the address."""
    async with asyncio.timeout(ANSWER_SECONDS):
        comm = await pool.connect(address)
        try:
            if holder_of(comm) != holder:
                raise ConnectionError
            reply = await send_recv(comm, op="headway_files", **arguments)
            return _decode_answer(reply["message"]), reply["data"]
        except Exception as error:
            raise ConnectionError from error
        finally:
            pool.reuse(address, comm)
