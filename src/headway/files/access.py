"""The one way to users' files: under the account that their tasks run under."""

import asyncio
import errno
import os
import select
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf

from msgspec import DecodeError, msgpack

from headway.files import operations
from headway.files.accounts import AccountError, DeputyProcess
from headway.files.operations import Operation, Result
from headway.model.errors import RefusedError
from headway.model.framing import Unpacker, pack
from headway.model.users import Account

ANSWER_SECONDS = 10.0
IDLE_SECONDS = 30.0

_POLL_SECONDS = 0.05
_READ_BYTES = 1 << 20


class FileAccess:
    """Runs file operations for accounts, directly or through a deputy. Any thread may use it."""

    def __init__(
        self, choose: Callable[[Account], Account], host: str = "the server's host"
    ) -> None:
        """`choose` is as `accounts.Chooser.choose`."""
        self._choose = choose
        self._host = host
        self._deputies: defaultdict[Account, _Deputy] = defaultdict(_Deputy)

    def needs_deputy(self, account: Account) -> bool:
        """Whether this process may not touch the account's files itself."""
        try:
            return self._choose(account).guest
        except AccountError:
            return True

    def run(self, account: Account, operation: Operation) -> Result:
        """Run an operation as an account.

        Raises the operation's `OSError`, or `RefusedError` if the account cannot be used.
        """
        try:
            if (chosen := self._choose(account)).guest:
                result = self._deputies[chosen].run(chosen, operation)
            else:
                result = operations.run(operation)
        except AccountError as error:
            raise RefusedError(f"On {self._host}, {error}.") from None
        if result.errno:
            cause = os.strerror(result.errno if result.errno in errno.errorcode else 0)
            raise OSError(result.errno, cause, result.data)
        return result

    async def run_async(self, account: Account, operation: Operation) -> Result:
        """Like `run`, but in a thread, since the file system may hang."""
        return await asyncio.to_thread(self.run, account, operation)

    def run_ignoring_errors(self, operations: Iterable[tuple[Account, Operation]]) -> None:
        """Run each operation, even if others fail. This is for cleaning up."""
        for account, operation in operations:
            with suppress(OSError, RefusedError):
                self.run(account, operation)

    async def rotate_deputies(self) -> None:
        """Stop idle deputies now and then, so that a change of groups or sudo rules takes hold."""
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            self.stop_idle_deputies()

    def stop_idle_deputies(self) -> None:
        for deputy in list(self._deputies.values()):
            deputy.stop_if_idle()


class _Deputy:
    """One account's deputy. Its process is started on demand, and runs one operation at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: DeputyProcess | None = None
        self._hung_until = -inf
        """After a timeout, operations fail at once until this time, so a hang is met only once."""

    def run(self, account: Account, operation: Operation) -> Result:
        with self._lock:
            if self._process and (result := self._exchange(self._process, operation)):
                return result
            if time.monotonic() < self._hung_until:
                raise AccountError(f"the files of {account.name} do not answer")
            self._process = process = DeputyProcess(account)
            if result := self._exchange(process, operation):
                return result
            raise AccountError(process.failure_reason())

    def stop_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            self._stop()
            self._lock.release()

    def _exchange(self, deputy: DeputyProcess, operation: Operation) -> Result | None:
        """Send an operation and read its result. If none comes, stop the deputy and return None."""
        unpacker = Unpacker()
        with suppress(OSError, DecodeError):
            deputy.socket.settimeout(ANSWER_SECONDS)
            deputy.socket.sendall(pack(msgpack.encode(operation)))
            while self._wait_for_answer(deputy) and (data := deputy.socket.recv(_READ_BYTES)):
                for frame in unpacker.feed(data):
                    return msgpack.decode(frame, type=Result)
        self._stop()
        return None

    def _wait_for_answer(self, deputy: DeputyProcess) -> bool:
        """Whether the deputy's socket becomes readable in time.

        An account can send SIGSTOP to its own deputy, and sudo then stops too. A stopped deputy
        is not waited for.
        """
        deadline = time.monotonic() + ANSWER_SECONDS
        poller = select.poll()
        poller.register(deputy.socket, select.POLLIN)
        while not poller.poll(_POLL_SECONDS * 1000):
            if os.waitid(os.P_PID, deputy.process.pid, os.WSTOPPED | os.WNOHANG):
                return False
            if time.monotonic() > deadline:
                self._hung_until = time.monotonic() + IDLE_SECONDS
                return False
        return True

    def _stop(self) -> None:
        if self._process:
            self._process.socket.close()
            self._process.resume()
            threading.Thread(target=self._process.process.wait, daemon=True).start()
            self._process = None
