"""Staying attached to a job, so that none of its output is dropped before it has been read."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from headway.client.job import read_pieces
from headway.client.transport import RETRY_SECONDS, Transport
from headway.model.errors import HeadwayError
from headway.model.jobs import Stream

_CONNECT_AFTER_SECONDS = 1.0
"""A submission attaches its job for a while by itself, so a short one needs no connection."""


class Attachment:
    """For a job that was submitted as `attached`."""

    def __init__(self, transport: Transport, job: int) -> None:
        self._transport = transport
        self._job = job
        self._path = f"/jobs/{job}/attachment"
        self._starts_no_server = transport.impatient()
        self._is_over = threading.Event()
        self._has_connected = False
        self.met_gap = threading.Event()
        """Set if output was dropped nevertheless, since the reader was out of contact too long."""

    def start(self, delay: float = 0.0) -> None:
        threading.Thread(target=self._hold, args=[delay], name="headway", daemon=True).start()

    def __enter__(self) -> Self:
        self.start(_CONNECT_AFTER_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        if self._has_connected:
            with suppress(HeadwayError):
                self._transport.impatient().exchange("DELETE", self._path)

    def follow(self, stream: Stream) -> Iterator[bytes]:
        """All of a stream, as it is written. Tasks wait whenever they are far ahead."""
        query = {"stream": stream, "every_attempt": True, "follow": True, "attached": True}
        return read_pieces(self._transport, self._job, query, self.met_gap.set)

    def _hold(self, delay: float) -> None:
        while not self._is_over.wait(delay):
            delay = RETRY_SECONDS
            self._has_connected = True
            with suppress(HeadwayError):
                self._starts_no_server.exchange("POST", self._path)
