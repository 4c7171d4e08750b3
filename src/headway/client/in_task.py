"""Reaching the server from a task of a job with `api_access`, by the variables that it was given.

Every request bears the job's token. It also bears the owner's own login, where this machine has
one for that server, since the token alone allows little.
"""

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from headway.model.access import JOB_TOKEN_FILE, SERVER_HOME, SERVER_URL, Login
from headway.model.errors import UnauthorizedError, UnavailableError
from headway.model.home import STATE_BASE, Home
from headway.model.options import ClusterOptions

_MAX_TOKEN_LENGTH = 1000


class _TaskLogin(Login, frozen=True):
    """A task's login. It names the server's certificate, since its `token` may be empty."""

    certificate: str

    @property
    def pin(self) -> str:
        return self.certificate


class TaskAccess(Struct, frozen=True):
    token: str
    url: str
    server_home: str
    own_home: Home

    @classmethod
    def find(cls, home: Home) -> "TaskAccess | None":
        """None outside such a task, and for a client that was given its state folder."""
        if home.stated or not (path := os.environ.get(JOB_TOKEN_FILE)):
            return None
        try:
            with open(path, encoding="ascii", errors="ignore") as file:
                token = file.readline(_MAX_TOKEN_LENGTH).strip()
        except OSError as error:
            raise UnauthorizedError(
                f"Cannot read the job's token in {path}: {error.strerror}. Only its task can, "
                f"while that runs. Unset {JOB_TOKEN_FILE} to use your own login."
            ) from None
        return cls(token, os.environ.get(SERVER_URL, ""), os.environ.get(SERVER_HOME, ""), home)

    def __repr__(self) -> str:
        return f"TaskAccess(url={self.url!r})"

    def local_home(self) -> Home | None:
        """The server's state folder, if this is its own worker and its own account."""
        if self.server_home and os.access((home := Home(self.server_home)).database, os.W_OK):
            return home
        return None

    def login(self) -> Login:
        """The way in over TLS."""
        url = self.url
        cluster = self.own_home.read(self.own_home.cluster, ClusterOptions)
        if cluster and self._is_for_this_server(self._admin_token()):
            url = cluster.url  # It may have moved since the task began.
        if not url:
            raise UnavailableError(
                "This task cannot use the server's socket, and the server had no cluster when the "
                "task began. Run `headway cluster start --host HOST`, and then the task again."
            )
        return _TaskLogin(url, self.own_token(), self._pin)

    def own_token(self) -> str:
        return next(filter(self._is_for_this_server, self._own_tokens()), "")

    @property
    def _pin(self) -> str:
        return self.token.rpartition(".")[2]

    def _is_for_this_server(self, token: str) -> bool:
        return bool(self._pin) and token.endswith(f".{self._pin}")

    def _own_tokens(self) -> Iterator[str]:
        yield os.environ.get("HEADWAY_TOKEN", "").strip()
        if stored := self.own_home.read(self.own_home.login, Login):
            yield stored.token
        yield self._admin_token()
        with suppress(KeyError):  # The task's HOME is its submitter's, and may not be this one.
            folder = os.path.join(pwd.getpwuid(os.geteuid()).pw_dir, STATE_BASE, "headway")
            if stored := self.own_home.read(Home(folder).login, Login):
                yield stored.token

    def _admin_token(self) -> str:
        with suppress(OSError, ValueError), open(self.own_home.token) as file:
            return file.read()
        return ""
