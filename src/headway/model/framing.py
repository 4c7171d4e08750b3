"""Frames on a byte stream: each follows its length."""

import struct
from math import inf

_LENGTH = struct.Struct("!I")


def pack(frame: bytes) -> bytes:
    return _LENGTH.pack(len(frame)) + frame


class Unpacker:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes, at_most: float = inf) -> list[bytes]:
        """The frames that this data completes."""
        frames: list[bytes] = []
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH.size and len(frames) < at_most:
            end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
            if len(buffer) < end:
                break
            frames.append(bytes(buffer[_LENGTH.size : end]))
            del buffer[:end]
        return frames
