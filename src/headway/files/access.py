"""The one way to users' files: in a thread, with a time limit, under their tasks' account."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from headway.files import operations
from headway.files.accounts import AccountError
from headway.files.deputies import Deputies
from headway.files.operations import Operation, Ping, Result
from headway.files.protocol import for_each_concurrently
from headway.files.snapshots import operations as snapshots
from headway.files.watchdog import Call, HungError, Watchdog, ping_here
from headway.model.errors import RefusedError
from headway.model.users import Account

IDLE_SECONDS = 30.0

_THREADS_AT_ONCE = 8
_SERVERS_HOST = "the server's host"

T = TypeVar("T")

_own_calls = Watchdog(_SERVERS_HOST, _THREADS_AT_ONCE, ping_here)


async def call_as_server(paths: Iterable[str], function: Callable[[], T]) -> T:
    """Call a function that touches paths of the administrator's. It may raise `HungError`."""
    future = _own_calls.submit(
        tuple(map(os.fsencode, paths)) or (b"/",), lambda call: call.run_here(function)
    )
    return await asyncio.wrap_future(future)


class FileAccess:
    """Runs file operations for accounts, directly or through a deputy. Any thread may use it."""

    def __init__(self, choose: Callable[[Account], Account], host: str = _SERVERS_HOST) -> None:
        """`choose` is as `accounts.Chooser.choose`."""
        self._choose = choose
        self._host = host
        self._direct = Watchdog(host, _THREADS_AT_ONCE, ping_here)
        self._accounts: dict[Account, tuple[Deputies, Watchdog]] = {}

    def needs_deputy(self, account: Account) -> bool:
        """Whether this process may not touch the account's files itself."""
        try:
            return self._choose(account).guest
        except AccountError:
            return True

    async def run_async(self, account: Account, operation: Operation) -> Result:
        """Run an operation as an account.

        Raises the operation's `OSError`, or a `RefusedError` if the account cannot be used or the
        file system hangs. See `watchdog`.
        """
        return _checked(await asyncio.wrap_future(self._submit(account, operation)))

    def run(self, account: Account, operation: Operation) -> Result:
        """Like `run_async`, for a thread that may wait. Never call it on an event loop."""
        return _checked(self._submit(account, operation).result())

    async def on_snapshot(self, account: Account, request: snapshots.Request) -> snapshots.Reply:
        """Like `run_async`, for what is asked of a snapshot."""
        reply = (await self.run_async(account, operations.OnSnapshot(request))).reply
        assert reply is not None
        if reply.refusal:
            raise RefusedError(reply.refusal)
        return reply

    async def clean_up(self, removals: Iterable[tuple[Account, Operation]]) -> list[str]:
        """Run each operation, even if others fail. Returns what is to be said of any that hung."""
        hung: list[str] = []

        async def run(removal: tuple[Account, Operation]) -> None:
            try:
                await self.run_async(*removal)
            except (OSError, RefusedError) as error:
                if isinstance(error, HungError):
                    hung.append(str(error))

        await for_each_concurrently(removals, run)
        return hung

    async def rotate_deputies(self) -> None:
        """Stop idle deputies now and then, so that a change of groups or sudo rules takes hold."""
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            self.stop_idle_deputies()

    def stop_idle_deputies(self) -> None:
        for deputies, _ in list(self._accounts.values()):
            deputies.stop_idle()

    def _submit(self, account: Account, operation: Operation) -> Future[Result]:
        paths = operations.paths_of(operation)
        with self._refusing():
            chosen = self._choose(account)
        if not chosen.guest:
            run = partial(operations.run, operation)
            return self._direct.submit(paths, lambda call: call.run_here(run))
        deputies, watchdog = self._accounts.get(chosen) or self._add(chosen)
        return watchdog.submit(paths, partial(self._run_in_deputy, deputies, operation))

    def _add(self, account: Account) -> tuple[Deputies, Watchdog]:
        deputies = Deputies(account)
        watchdog = Watchdog(self._host, 1, lambda path, call: deputies.run(Ping(path), call))
        return self._accounts.setdefault(account, (deputies, watchdog))

    def _run_in_deputy(self, deputies: Deputies, operation: Operation, call: Call) -> Result:
        with self._refusing():
            return deputies.run(operation, call)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except AccountError as error:
            refusal = RefusedError(f"On {self._host}, {error}.")
            refusal.command_hint = error.command_hint
            raise refusal from None


def _checked(result: Result) -> Result:
    if result.errno:
        cause = os.strerror(result.errno if result.errno in errno.errorcode else 0)
        raise OSError(result.errno, cause, result.data)
    return result
