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
    """Large data travels in a frame of its own, which Dask does not copy."""
    bulk = to_serialize(memoryview(data)) if len(data) > _LARGE_BYTES else data
    return {"message": msgpack.encode(message), "data": bulk}


def _plain(data: Any) -> bytes:
    """A Dask scheduler leaves such a frame as it came. The result may be a view, and not a copy."""
    if isinstance(data, Serialized):
        data = deserialize(data.header, data.frames, ["dask"])
    return cast(bytes, data)


async def serve(handler: Handler, message: bytes, data: Any) -> dict[str, Any]:
    """Dask would pickle an exception."""
    try:
        return pack(*await handler(_decode_request(message), _plain(data)))
    except Exception:
        logger.exception("A request for files has failed.")
        return pack(Answer("Its holder has met a fault of Headway's own, and has logged it"), b"")


async def call(
    pool: ConnectionPool, address: str, peer: str, request: Request, data: bytes
) -> Reply:
    """Raises `OSError` if that peer does not answer there."""
    async with asyncio.timeout(ANSWER_SECONDS):
        reply = await pool(address).headway_files(**pack(request, data), peer=peer)
    if reply == NO_ANSWER:
        raise ConnectionError
    return _decode_answer(reply["message"]), _plain(reply["data"])
