"""Requests for files, as Dask calls: plain bytes both ways, and nothing that is pickled."""

import asyncio
from typing import Any

from distributed.core import ConnectionPool
from distributed.protocol.serialize import to_serialize
from msgspec import msgpack

from headway.worker.staging.messages import ANSWER_SECONDS, Answer, Handler, Reply, Request

CONNECT_SECONDS = 3.0
_LARGE_BYTES = 1 << 16

_decode_request = msgpack.Decoder(Request).decode
_decode_answer = msgpack.Decoder(Answer).decode


def pack(message: Request | Answer, data: bytes) -> dict[str, Any]:
    """Large data travels in a frame of its own, which Dask does not copy."""
    return {"message": msgpack.encode(message), "data": bulk(data)}


def bulk(data: bytes) -> Any:
    return to_serialize(data) if len(data) > _LARGE_BYTES else data


async def serve(handler: Handler, message: bytes, data: bytes) -> dict[str, Any]:
    return pack(*await handler(_decode_request(message), bytes(data)))


async def call(
    pool: ConnectionPool, address: str, request: Request, data: bytes, **more: str
) -> Reply:
    """Whatever Dask raises, the caller sees only that there was no answer."""
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            reply = await pool(address).headway_files(**pack(request, data), **more)
        return _decode_answer(reply["message"]), bytes(reply["data"])
    except Exception as error:
        raise ConnectionError(f"{address} does not answer") from error
