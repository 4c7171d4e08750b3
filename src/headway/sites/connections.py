"""One SSH connection for each route, which all of its commands share.

If the user's own ControlMaster is open, that is the connection, and it is only ever borrowed.
Otherwise it is a master of ours. That is a child of this process, and not one that ControlPersist
detaches: so it ends with the server, and a jump host's refusal is heard, which ControlPersist
would send to /dev/null.
"""

import asyncio
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import asynccontextmanager, contextmanager

from headway.sites import environment, process
from headway.sites.errors import SSH_FAILED, LoginRefusedError, SiteError, quote
from headway.sites.routes import SSH, Route, Settings

CONNECT_SECONDS = 15
IDLE_SECONDS = 360.0
"""A master is closed when it has not been used for this long, and its site's `poll` more."""
MAX_AGE_SECONDS = 3600.0
"""What a login was given, such as a Kerberos ticket, expires while its connection stays open."""

# A socket's path has at most 107 bytes. TMPDIR and the state folder may be too long, or on NFS.
_SOCKETS = "/tmp"
_SOCKET_POLL_SECONDS = 0.02
_REQUIRED_OPTIONS = (
    "-NT",
    "-oBatchMode=yes",
    "-oLogLevel=ERROR",  # Refusals are printed, and sshd's banner is not.
    "-oControlMaster=yes",
    "-oControlPersist=no",
    "-oClearAllForwardings=yes",
)
_DEFAULT_OPTIONS = (
    f"-oConnectTimeout={CONNECT_SECONDS}",
    "-oServerAliveInterval=15",
    "-oServerAliveCountMax=3",
)
# Its standard input closes when the server dies, however that happens.
_WITH_WATCHDOG = (
    'exec 3<&0; (read -r _ <&3; rm -rf "$1"; kill -s KILL 0) > /dev/null 2>&1 & '
    'shift; exec ssh "$@" < /dev/null 3<&-'
)
_VERBOSE_LINE = re.compile(
    r"^(debug\d: |OpenSSH_|Authenticated to |Transferred: |Bytes per second: ).*", re.MULTILINE
)
_REFUSALS = re.compile(
    r"Permission denied \(|Too many authentication failures|Host key verification failed"
    r"|[Bb]ad configuration|Bad owner or permissions|Unable to negotiate"
)


class _Master:
    def __init__(self, route: Route, settings: Settings) -> None:
        self.settings = settings
        self.sites: set[str] = set()
        """The names of the sites that have used it."""
        self._route = route
        self._opened = time.monotonic()
        self._socket = ""
        self._failure: SiteError | None = None
        self._settled = asyncio.Event()
        self._users = 0
        self._is_retired = False
        self._idle_timer: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(self._run())

    @property
    def is_usable(self) -> bool:
        is_old = time.monotonic() > self._opened + MAX_AGE_SECONDS
        if is_old or self._is_retired or self._task.done():
            return False
        return not self._settled.is_set() or os.path.exists(self._socket)

    async def socket(self) -> str:
        """Wait for the login. If it fails, it fails for all who wait."""
        await self._settled.wait()
        if self._failure:
            raise self._failure
        return self._socket

    @contextmanager
    def in_use(self, route: Route) -> Iterator[None]:
        self.sites.add(route.site.name)
        self._users += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            yield
        except asyncio.CancelledError:  # The command has timed out, and the master may be why.
            self._is_retired = True
            raise
        finally:
            self._users -= 1
            if self._is_retired:
                self.retire()
            elif not self._users:
                idle = IDLE_SECONDS + route.site.poll
                self._idle_timer = asyncio.get_running_loop().call_later(idle, self.retire)

    def retire(self) -> None:
        """Give it no more commands, and close it once it has none."""
        self._is_retired = True
        if not self._users:
            self._task.cancel()

    async def _run(self) -> None:
        try:
            with _private_folder() as folder:
                await self._connect(folder)
        except SiteError as error:
            self._failure = error
        finally:
            self._settled.set()

    async def _connect(self, folder: str) -> None:
        """Log in, and return when the connection has ended."""
        route = self._route
        self._socket = os.path.join(folder, "socket")
        options = [*_REQUIRED_OPTIONS]
        if "forkafterauthentication" in self.settings:  # It is unknown before OpenSSH 8.7.
            options.append("-oForkAfterAuthentication=no")
        if "proxyjump" in self.settings:  # No other option overrides a jump host's LogLevel.
            options.append("-v")
        options += [*route.options, *_DEFAULT_OPTIONS, "-S", self._socket]
        argv = ["/bin/sh", "-c", _WITH_WATCHDOG, "sh", folder, *options, "--", route.gateway]
        async with process.started(argv, environment.for_ssh(route.site)) as ssh:
            while not ssh.ended.is_set():
                if os.path.exists(self._socket):  # ssh makes it once it has logged in.
                    self._settled.set()
                    await ssh.ended.wait()
                    return
                await asyncio.sleep(_SOCKET_POLL_SECONDS)
        complaint = _VERBOSE_LINE.sub("", ssh.complaint)
        text = f"ssh {route.gateway} failed: {quote(complaint) or f'status {ssh.code}.'}"
        if ssh.code == SSH_FAILED and _REFUSALS.search(complaint):
            raise LoginRefusedError(text)
        raise SiteError(text, None)


_masters: dict[tuple[str, ...], _Master] = {}


class Connection:
    """One command's use of a route's connection."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self.if_it_hangs = ""
        """What the user can do about a command that gets no answer, if anything."""

    @asynccontextmanager
    async def ssh(self) -> AsyncIterator[list[str]]:
        """An `ssh` command that lacks only what to run, and that never logs in by itself."""
        route = self._route
        settings = await route.settings()
        (path,) = settings.get("controlpath", ["none"])
        if path == "none":
            if_denied = ""
        elif reason := await route.why_not_to_share(settings):
            if_denied = f" Your own shared connection was not used, since {reason}."
        else:
            target = shlex.join([*route.options, route.gateway])
            self.if_it_hangs = (
                "Your own shared connection may have hung. "
                f'Close it with "ssh -O exit {target}", and open it again.'
            )
            if await _is_open(route, path):
                yield _client(route, path)
                return
            self.if_it_hangs = ""
            if_denied = (
                f' If it needs a second factor, open your shared connection: "ssh -fNM {target}".'
            )
        master = _master_for(route, settings)
        with master.in_use(route):
            try:
                path = await master.socket()
            except LoginRefusedError as error:
                if "Permission denied" not in str(error):
                    raise
                raise LoginRefusedError(f"{error}{if_denied}") from None
            yield _client(route, path)


def close_all_but(sites: Container[str]) -> None:
    """Close the connections of ours that no site with one of these names has used."""
    for key, master in [*_masters.items()]:
        if not any(name in sites for name in master.sites):
            _masters.pop(key).retire()


def _master_for(route: Route, settings: Settings) -> _Master:
    key = (route.gateway, *route.options)
    master = _masters.get(key)
    if master and master.is_usable and master.settings == settings:
        return master
    if master:
        master.retire()
    _masters[key] = _Master(route, settings)
    return _masters[key]


def _client(route: Route, path: str, *more: str) -> list[str]:
    """A client that cannot use a master would log in by itself, so its ProxyCommand fails.

    That option excludes a jump host, so only the master gets the user's options.
    """
    options = ["-T", "-F", os.devnull, "-oProxyCommand=false", "-S", path.replace("%", "%%"), *more]
    return [*SSH, *options, "--", route.gateway]


async def _is_open(route: Route, path: str) -> bool:
    check = _client(route, path, "-O", "check")
    async with process.started(check, environment.for_ssh(route.site)) as ssh:
        await ssh.communicate()
    return ssh.code == 0


@contextmanager
def _private_folder() -> Iterator[str]:
    try:
        folder = tempfile.mkdtemp(prefix="headway-ssh-", dir=_SOCKETS)
    except OSError as error:
        text = f"Cannot make a folder for ssh's socket in {_SOCKETS}: {error.strerror}."
        raise SiteError(text, None) from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
