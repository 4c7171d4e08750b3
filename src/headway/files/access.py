"""The one way to users' files: under their own account, once `--run-as-user` is in use."""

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

_LOOK_SECONDS = 0.05
_READ_BYTES = 1 << 20


class FileAccess:
    """Any thread may use it."""

    def __init__(
        self, needs_deputy: Callable[[Account], bool], host: str = "the server's host"
    ) -> None:
        self.needs_deputy = needs_deputy
        self._host = host
        self._deputies: defaultdict[Account, _Deputy] = defaultdict(_Deputy)

    def run(self, account: Account, operation: Operation) -> Result:
        """Raises what the errand would, or `RefusedError` if the account cannot be used."""
        if self.needs_deputy(account):
            try:
                done = self._deputies[account].run(account, operation)
            except AccountError as error:
                raise RefusedError(f"On {self._host}, {error}.") from None
        else:
            done = operations.run(operation)
        if done.errno:
            cause = os.strerror(done.errno if done.errno in errno.errorcode else 0)
            raise OSError(done.errno, cause, done.data)
        return done

    async def run_async(self, account: Account, operation: Operation) -> Result:
        """The same, in a thread: the file system may hang."""
        return await asyncio.to_thread(self.run, account, operation)

    def run_ignoring_errors(self, operations: Iterable[tuple[Account, Operation]]) -> None:
        """For tidying up, where one that fails must not keep the others from being done."""
        for account, operation in operations:
            with suppress(OSError, RefusedError):
                self.run(account, operation)

    async def rotate_deputies(self) -> None:
        """So that a change of groups or of sudo's rules takes hold."""
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            self.dismiss_deputies()

    def dismiss_deputies(self) -> None:
        for deputy in list(self._deputies.values()):
            deputy.dismiss_if_idle()


class _Deputy:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._current: DeputyProcess | None = None
        self._hung_until = -inf
        """A file system that hangs may hold up its caller once, and not at every errand."""

    def run(self, account: Account, operation: Operation) -> Result:
        with self._turn:
            if self._current and (done := self._ask(self._current, operation)):
                return done
            if time.monotonic() < self._hung_until:
                raise AccountError(f"the files of {account.name} do not answer")
            self._current = fresh = DeputyProcess(account)
            if done := self._ask(fresh, operation):
                return done
            raise AccountError(fresh.why_it_failed())

    def dismiss_if_idle(self) -> None:
        if self._turn.acquire(blocking=False):
            self._dismiss()
            self._turn.release()

    def _ask(self, deputy: DeputyProcess, operation: Operation) -> Result | None:
        unpacker = Unpacker()
        with suppress(OSError, DecodeError):
            deputy.socket.settimeout(ANSWER_SECONDS)
            deputy.socket.sendall(pack(msgpack.encode(operation)))
            while self._speaks(deputy) and (data := deputy.socket.recv(_READ_BYTES)):
                for frame in unpacker.feed(data):
                    return msgpack.decode(frame, type=Result)
        self._dismiss()
        return None

    def _speaks(self, deputy: DeputyProcess) -> bool:
        """Its account can stop it, and sudo then stops too. That is not waited for."""
        patient_until, poller = time.monotonic() + ANSWER_SECONDS, select.poll()
        poller.register(deputy.socket, select.POLLIN)
        while not poller.poll(_LOOK_SECONDS * 1000):
            if os.waitid(os.P_PID, deputy.process.pid, os.WSTOPPED | os.WNOHANG):
                return False
            if time.monotonic() > patient_until:
                self._hung_until = time.monotonic() + IDLE_SECONDS
                return False
        return True

    def _dismiss(self) -> None:
        if self._current:
            self._current.socket.close()
            self._current.wake()
            threading.Thread(target=self._current.process.wait, daemon=True).start()
            self._current = None
