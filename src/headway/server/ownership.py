"""Making sure that a state folder has one server, even when several hosts share it.

A lock settles it on one host. Some shared file systems keep locks per host, so the server also
writes down who it is and touches that record while it lives. A fresh record from another host is
respected even where the lock is free.
"""

import os
import time
from contextlib import suppress

import msgspec

from headway.model.errors import UnavailableError
from headway.model.home import Home, Owner, is_deleted, try_lock, write_private
from headway.store.reserve import Reserve

_LOCK_PATIENCE_SECONDS = 2.0


class Ownership:
    def __init__(self, home: Home, reserve: Reserve, lock: int | None = None) -> None:
        """Take the folder, or raise an error that says who has it.

        After a restart in place, `lock` is the descriptor by which this process holds it already.
        """
        self._home = home
        self._me = Owner(os.uname().nodename, os.getpid())
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        # Clients hold the lock for an instant, to see whether it is free.
        while lock is None and (lock := try_lock(home.server_lock)) is None:
            if time.monotonic() > deadline:
                home.check_not_served_elsewhere(locked=True)
                raise UnavailableError(f"A server is already running for {home.path}.")
            time.sleep(0.02)
        os.set_inheritable(lock, False)
        self.lock = lock
        home.check_not_served_elsewhere(locked=False)
        reserve.write_file(lambda: write_private(home.owner, msgspec.json.encode(self._me)))

    def renew(self) -> bool:
        """Show that this server lives. False if the folder is gone, or another host took it."""
        if is_deleted(self._home.owner) or self._home.read(self._home.owner, Owner) not in (
            self._me,
            None,
        ):
            return False
        with suppress(OSError):
            os.utime(self._home.owner)
        return True

    def release(self) -> None:
        if self.renew():
            for path in (self._home.api_socket, self._home.owner):
                with suppress(OSError):
                    os.unlink(path)
