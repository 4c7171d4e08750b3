"""Sending a long JSON list in pieces. Joining it, or writing it at once, would hold up the loop."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from litestar import MediaType, Response
from litestar.response import Stream
from msgspec import Raw

from headway.server.pacing import paced

_PIECE_BYTES = 1 << 20


def json_list(items: list[bytes]) -> Response[Any]:
    """The answer that lists these items, each of which is JSON already."""
    size = sum(map(len, items)) + len(items) + 1
    if size <= _PIECE_BYTES:
        return Response([*map(Raw, items)])
    pieces: AsyncIterator[bytes] = paced(_pieces(items))
    return Stream(pieces, media_type=MediaType.JSON, headers={"Content-Length": str(size)})


def _pieces(items: list[bytes]) -> Iterator[bytes]:
    piece = bytearray()
    for place, item in enumerate(items):
        piece += b"," if place else b"["
        for start in range(0, len(item), _PIECE_BYTES):
            piece += item[start : start + _PIECE_BYTES]
            if len(piece) >= _PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
    yield bytes(piece + b"]")
