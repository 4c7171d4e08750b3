"""Requests for files, as Dask calls: plain bytes both ways, and nothing that is pickled."""

import asyncio
import logging
from typing import Any, cast

from distributed.core import ConnectionPool
from distributed.protocol.serialize import Serialized, deserialize, to_serialize
from msgspec import msgpack

from headway.files.protocol import ANSWER_SECONDS, Answer, Handler, Reply, Request

CONNECT_SECONDS = 3.0
NO_ANSWER: dict[str, Any] = {}
_LARGE_BYTES = 1 << 16

logger = logging.getLogger(__name__)

_decode_request = msgpack.Decoder(Request).decode
_decode_answer = msgpack.Decoder(Answer).decode


def pack(message: Request | Answer, data: bytes) -> dict[str, Any]:
    """Encode a message. Large data travels in a frame of its own, which Dask does not copy."""
    bulk = to_serialize(memoryview(data)) if len(data) > _LARGE_BYTES else data
    return {"message": msgpack.encode(message), "data": bulk}


def _plain(data: Any) -> bytes:
    """The bytes of a message's data, which may be a view and not a copy.

    A Dask scheduler does not deserialize large data that came in a frame of its own.
    """
    if isinstance(data, Serialized):
        data = deserialize(data.header, data.frames, ["dask"])
    return cast(bytes, data)


async def serve(handler: Handler, message: bytes, data: Any) -> dict[str, Any]:
    """Answer one request. No exception escapes, since Dask would pickle it."""
    try:
        answer, answer_data = await handler(_decode_request(message), _plain(data))
        return pack(answer, answer_data)
    except Exception:
        logger.exception("A request for files has failed.")
        return pack(Answer(problem="Internal error at its holder, which has logged it"), b"")


async def call(
    pool: ConnectionPool, address: str, peer: str, request: Request, data: bytes
) -> Reply:
    """Raises `OSError` if that peer does not answer there."""
    async with asyncio.timeout(ANSWER_SECONDS):
        reply = await pool(address).headway_files(**pack(request, data), peer=peer)
    if reply == NO_ANSWER:
        raise ConnectionError
    return _decode_answer(reply["message"]), _plain(reply["data"])
