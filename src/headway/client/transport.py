"""HTTP over the server's Unix socket. A server that is missing, or dies in mid-call, is started."""

import socket
import warnings
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec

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
from headway.model.units import format_size
from headway.model.views import Problem

ANSWER_SECONDS = 120.0
MAX_TRIES = 10

T = TypeVar("T")


class Transport:
    """Each call has a connection of its own, so any number of threads may share one of these."""

    def __init__(self, home: Home, autostart: bool = True) -> None:
        self.home = home
        self._autostart = autostart

    def call(
        self, method: str, path: str, answer: type[T], body: object = None, **query: object
    ) -> T:
        result = msgspec.json.decode(self.exchange(method, path, body, **query)[1], type=answer)
        for text in getattr(result, "warnings", ()):
            warn(text)
        return result

    def exchange(
        self, method: str, path: str, body: object = None, **query: object
    ) -> tuple[HTTPResponse, bytes]:
        given = {name: value for name, value in query.items() if value is not None}
        target = API + quote(path) + (f"?{urlencode(given)}" if given else "")
        payload = None if body is None else _encode(body)
        for _ in range(MAX_TRIES):
            try:
                response, data = self._exchange_once(method, target, payload)
            except TimeoutError:
                raise UnavailableError(
                    f"The server has not answered in {ANSWER_SECONDS:.0f}s. "
                    f"See {self.home.server_log}."
                ) from None
            except (OSError, HTTPException):
                self._start_server()
                continue
            if response.status >= BadInputError.status:
                problem = msgspec.json.decode(data, type=Problem)
                if problem.kind == RefusedError.kind:
                    raise RefusedError(problem.message, problem.earliest)
                raise ERRORS_BY_KIND.get(problem.kind, HeadwayError)(problem.message)
            return response, data
        raise UnavailableError(f"The server keeps dying. See {self.home.server_log}.")

    def answers(self) -> bool:
        try:
            self._connect().close()
        except OSError:
            return False
        return True

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(self.home.api_socket) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        connection.settimeout(ANSWER_SECONDS)
        return connection

    def _exchange_once(
        self, method: str, target: str, payload: bytes | None
    ) -> tuple[HTTPResponse, bytes]:
        connection = HTTPConnection("localhost")
        with self._connect() as connection.sock:
            connection.request(method, target, payload, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                return response, response.read()

    def _start_server(self) -> None:
        if not self._autostart:
            home = self.home
            if home.read(home.owner, object):
                home.check_not_served_elsewhere(is_locked(home.server_lock))
            raise UnavailableError(
                f"No server is running for {home.path}. Any job command starts one."
            )
        from headway.client.launcher import ensure_server

        ensure_server(self.home, self.answers)


def warn(text: str) -> None:
    warnings.warn(text, HeadwayWarning, stacklevel=4)


def _encode(body: object) -> bytes:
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
