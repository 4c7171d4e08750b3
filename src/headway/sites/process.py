"""A child process whose pipes may stay open after it has done its work.

A shared SSH connection holds its clients' pipes, and so does a program that a login has left in
the background. So nothing here waits long for the end of a pipe.
"""

import asyncio
import os
import re
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from typing import cast

from headway.sites.errors import CANNOT_RUN, SiteError

MAX_OUTPUT_BYTES = 64 << 20

_KEPT_ERROR_BYTES = 64 << 10
_MAX_ANSWER_BYTES = 100
_GRACE_SECONDS = 1.0


class Process(asyncio.SubprocessProtocol):
    def __init__(self, answer: re.Pattern[bytes] | None) -> None:
        self.output = bytearray()
        self.errors = bytearray()
        """The end of its standard error."""
        self.answered = asyncio.Event()
        """Set when its output matches `answer` or is too long, and when it has ended."""
        self.exited = asyncio.Event()
        self.ended = asyncio.Event()
        """Set when it has exited, and its pipes have closed or have had time to."""
        self._answer = answer
        self._transport: asyncio.SubprocessTransport

    @property
    def code(self) -> int | None:
        return self._transport.get_returncode()

    @property
    def complaint(self) -> str:
        return (self.errors.strip() or self.output[-_KEPT_ERROR_BYTES:]).decode(errors="replace")

    async def communicate(self, data: bytes = b"") -> None:
        """Give it all of its input, and wait for its answer, and then briefly for its end."""
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        stdin.write(data)
        stdin.close()
        await self.answered.wait()
        await _wait_briefly(self.ended)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.errors += data
            del self.errors[:-_KEPT_ERROR_BYTES]
        elif len(self.output) > MAX_OUTPUT_BYTES:
            self.answered.set()
        else:
            start = max(len(self.output) - _MAX_ANSWER_BYTES, 0)
            self.output += data
            if self._answer and self._answer.search(self.output, start):
                self.answered.set()

    def process_exited(self) -> None:
        self.exited.set()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self.connection_lost, None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.answered.set()
        self.ended.set()


@asynccontextmanager
async def started(
    argv: list[str], environment: Mapping[str, str], answer: re.Pattern[bytes] | None = None
) -> AsyncIterator[Process]:
    """Start a process in a session of its own. If it outlasts the block, its group is killed."""
    try:
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: Process(answer), *argv, env=environment, start_new_session=True
        )
    except OSError as error:
        raise SiteError(f"Cannot run {argv[0]}: {error.strerror}.", CANNOT_RUN) from None
    try:
        yield process
    finally:
        with closing(transport), suppress(ProcessLookupError):
            if process.code is None:
                os.killpg(transport.get_pid(), signal.SIGKILL)
                await _wait_briefly(process.exited)


async def _wait_briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_SECONDS):
            await event.wait()
