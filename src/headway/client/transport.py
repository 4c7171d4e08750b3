"""HTTP to the server: over its Unix socket, or over TLS from another machine.

A server on this machine that is missing, or dies in mid-call, is started. One elsewhere is waited
for, if it has answered before, or if it runs the task that calls.
"""

import os
import socket
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import IO, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from headway.client import remote
from headway.client.connections import Ends, IdleConnections
from headway.client.in_task import TaskAccess
from headway.model.access import JOB_TOKEN_HEADER, Login
from headway.model.errors import (
    ERRORS_BY_KIND,
    BadInputError,
    HeadwayError,
    HeadwayWarning,
    RefusedError,
    UnavailableError,
)
from headway.model.home import Home, is_locked, socket_address
from headway.model.limits import MAX_REQUEST_BYTES
from headway.model.requests import API
from headway.model.sentences import plain_text
from headway.model.units import format_size
from headway.model.views import Problem

ANSWER_SECONDS = 120.0
MAX_TRIES = 10
RESTART_SECONDS = 120.0
RETRY_SECONDS = 0.5

_BLOCK_BYTES = 1 << 20

T = TypeVar("T")


class Upload(NamedTuple):
    """A request's body that is the bytes of a file, and not JSON."""

    file: IO[bytes]


class Transport:
    """Calls the API. A call has a connection to itself, so threads may share a transport."""

    def __init__(self, home: Home, autostart: bool = True, login: Login | None = None) -> None:
        self.home = home
        self.login = login
        self._task = None if login else TaskAccess.find(home)
        if self._task and (server_home := self._task.local_home()):
            self.home = server_home
        elif self._task:
            self.login = self._task.login()
        elif not login:
            self.login = remote.configured_login(home, use_environment=not home.stated)
        self._autostart = autostart
        self._has_answered = False
        self._idle = IdleConnections()

    def close(self) -> None:
        """Close the connections that are kept for later calls."""
        self._idle.close()

    def impatient(self) -> "Transport":
        """A transport to the same server that does not start it, nor wait for its first answer."""
        other = copy(self)
        other._autostart = other._has_answered = False
        other._idle = IdleConnections()
        return other

    def headers(self) -> dict[str, str]:
        """The headers that say who calls."""
        if self._task:
            headers, token = {JOB_TOKEN_HEADER: self._task.token}, self._task.own_token()
        else:
            headers = {}
            token = self.login.token if self.login else remote.local_token(self.home) or ""
        return headers | {"Authorization": f"Bearer {token}"} if token else headers

    def call(
        self, method: str, path: str, answer: type[T], body: object = None, **query: object
    ) -> T:
        _, data = self.exchange(method, path, body, **query)
        try:
            result = msgspec.json.decode(data, type=answer)
        except msgspec.ValidationError as error:
            raise _other_version(f"its answer cannot be read ({error})") from None
        warn_of(result)
        return result

    def exchange(
        self, method: str, path: str, body: object = None, **query: object
    ) -> tuple[HTTPResponse, bytes]:
        """Send a request, and return the response and its body, or raise the server's error.

        `body`, or a value of the query, may be a function, which is called anew for each try.
        """
        response, data = self._exchange_with_retries(method, lambda: _request(path, body, query))
        if response.status >= BadInputError.status:
            raise _error(response.status, data)
        return response, data

    def answers(self) -> bool:
        try:
            self._connect().close()
        except OSError:
            return False
        return True

    def _exchange_with_retries(
        self, method: str, request: Callable[[], tuple[str, bytes | IO[bytes] | None]]
    ) -> tuple[HTTPResponse, bytes]:
        starts = 0
        give_up_at = None
        while True:
            try:
                return self._exchange_once(method, *request())
            except (OSError, HTTPException) as error:
                if self.login:
                    give_up_at = give_up_at or time.monotonic() + RESTART_SECONDS
                    is_expected = self._has_answered or (self._task and self._autostart)
                    if not is_expected or time.monotonic() > give_up_at:
                        raise self._unreachable(self.login, error) from None
                    time.sleep(RETRY_SECONDS)
                    if self._task and self._task.url:
                        self.login = self._task.login()
                elif isinstance(error, TimeoutError):
                    raise self._broken(f"has not answered in {ANSWER_SECONDS:.0f}s") from None
                elif (starts := starts + 1) == MAX_TRIES:
                    raise self._broken("keeps dying") from None
                elif elsewhere := remote.through_shared_home(self.home):
                    self.login = elsewhere
                else:
                    self._start_server()

    def _broken(self, how: str) -> UnavailableError:
        return UnavailableError(f"The server {how}. See {self.home.server_log}.")

    def _unreachable(self, login: Login, error: Exception) -> UnavailableError:
        cause = getattr(error, "strerror", None) or str(error) or "no answer"
        remedy = "Check that it runs there, with its cluster."
        if os.path.exists(self.home.login) and not self._task:
            remedy += " To stop using it: `headway logout`."
        return UnavailableError(f"Cannot reach the server at {login.url}: {cause}. {remedy}")

    def _connect(self) -> socket.socket:
        if self.login:
            return remote.connect(self.login)
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(self.home.api_socket) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    def _exchange_once(
        self, method: str, target: str, payload: bytes | IO[bytes] | None
    ) -> tuple[HTTPResponse, bytes]:
        kind = "json" if isinstance(payload, bytes | None) else "octet-stream"
        headers = {"Content-Type": f"application/{kind}", **self.headers()}
        ends = None if self.login else Ends.now(self.home.api_socket)
        connection = (ends and self._idle.take(ends)) or self._new_connection()
        is_reusable = False
        try:
            is_sent = False
            with suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come early.
                connection.request(method, target, payload, headers)
                is_sent = True
            with connection.getresponse() as response:
                data = response.read()
            is_reusable = is_sent and not response.will_close
            return response, data
        finally:
            if ends and is_reusable:
                self._idle.put(connection, ends)
            else:
                connection.close()

    def _new_connection(self) -> HTTPConnection:
        connection = HTTPConnection("headway", blocksize=_BLOCK_BYTES)
        connection.sock = self._connect()
        connection.sock.settimeout(ANSWER_SECONDS)
        self._has_answered = True
        return connection

    def _start_server(self) -> None:
        if not self._autostart:
            home = self.home
            if home.read(home.owner, object):
                home.check_not_served_elsewhere(is_locked(home.server_lock))
            raise UnavailableError(
                f"No server is running for {home.path}. Any job command starts one."
            )
        if "HEADWAY_JOB_ID" in os.environ and self.home.is_new and not self.home.stated:
            raise UnavailableError(
                f"This task finds no server in {self.home.path}, and starts none by itself. Run "
                "`headway login` on its machine, or `headway server start` for a second server."
            )
        from headway.client.launcher import ensure_server

        ensure_server(self.home, self.answers)


def warn(text: str) -> None:
    warnings.warn(HeadwayWarning(text), stacklevel=4)


def warn_of(answer: object) -> None:
    """Issue the warnings of one of the server's answers, if it has any."""
    timed = {plain_text(parts): parts for parts in getattr(answer, "timed_warnings", ())}
    for text in getattr(answer, "warnings", ()):
        warnings.warn(HeadwayWarning(text, timed.get(text)), stacklevel=4)


def _other_version(sign: str) -> UnavailableError:
    return UnavailableError(
        f"The server is of another version, and {sign}. "
        "After an upgrade, run `headway server restart` on its host."
    )


def _error(status: int, answer: bytes) -> HeadwayError:
    try:
        problem = msgspec.json.decode(answer, type=Problem)
    except msgspec.DecodeError:  # Litestar or uvicorn has answered, and no route of ours.
        problem = None
    if status == HTTPStatus.NOT_FOUND and (problem is None or problem.message == "Not Found"):
        return _other_version("does not know this request")
    if problem is None:
        return UnavailableError("The server gave up the request. See its server.log.")
    return error_of(problem)


def error_of(problem: Problem) -> HeadwayError:
    error: HeadwayError
    if problem.kind == RefusedError.kind:
        error = RefusedError(problem.message, problem.earliest)
    else:
        error = ERRORS_BY_KIND.get(problem.kind, HeadwayError)(problem.message)
    return error.with_reason(problem.code, problem.parts)


def _request(
    path: str, body: object, query: dict[str, object]
) -> tuple[str, bytes | IO[bytes] | None]:
    given = {name: x() if callable(x) else x for name, x in query.items() if x is not None}
    target = API + quote(path) + (f"?{urlencode(given)}" if given else "")
    if body is None:
        return target, None
    if isinstance(body, Upload):
        body.file.seek(0)
        return target, body.file
    return target, encode(body() if callable(body) else body)


def encode(body: object) -> bytes:
    try:
        payload = msgspec.json.encode(body)
    except UnicodeEncodeError as error:
        raise BadInputError(f"{error.object!r} is not valid text.") from None
    except (TypeError, OverflowError) as error:
        raise BadInputError(f"A value cannot be sent: {error}.") from None
    if len(payload) > MAX_REQUEST_BYTES:
        raise BadInputError(
            f"The request takes {format_size(len(payload))}, and the limit is "
            f"{format_size(MAX_REQUEST_BYTES)}. Split the sweep into several jobs."
        )
    return payload
