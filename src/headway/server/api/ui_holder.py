"""A small process that keeps the web page's port, and its token, from one server to the next.

    python -P -m headway.server.api.ui_holder PORT_DESCRIPTOR CONTROL_DESCRIPTOR CONTROL_PATH

It reads the token from standard input, and never stores it. A server connects to the control
socket, in the state folder, and is sent the listening port and the token. While no server is
connected, this process answers the port's requests, so that none waits to be carried out later.
"""

import os
import selectors
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RELEASE = b"r"
"""What a server sends to end this process."""

IDLE_SECONDS = 3600.0
"""It ends once it has had neither a server nor a request for so long."""

_CHECK_SECONDS = 1.0
_NOT_RUNNING = b"Headway's server is not running. Reload this page once it is back.\n"


class _Unavailable(BaseHTTPRequestHandler):
    timeout = 5

    def do_GET(self) -> None:
        self.send_response_only(HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(_NOT_RUNNING)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(_NOT_RUNNING)


def hold(port: socket.socket, control: socket.socket, control_path: str, token: bytes) -> None:
    own_file = os.stat(control_path)

    def can_be_reached() -> bool:
        """Not so once the socket has been deleted, or another holder's has taken its place."""
        try:
            return os.path.samestat(own_file, os.stat(control_path))
        except OSError:
            return False

    while server := _wait_for_server(port, control, can_be_reached):
        with server, suppress(OSError):
            socket.send_fds(server, [token], [port.fileno()])
            if server.recv(1) == RELEASE:
                port.close()  # Before the connection, whose end tells the server that it is free.
                return


def _wait_for_server(
    port: socket.socket, control: socket.socket, can_be_reached: Callable[[], bool]
) -> socket.socket | None:
    """The next server's connection, or None if none is to be expected."""
    http = ThreadingHTTPServer(port.getsockname(), _Unavailable, bind_and_activate=False)
    http.socket.close()  # It needs none of its own, since it is handed each connection.
    selector = selectors.PollSelector()
    selector.register(control, selectors.EVENT_READ)
    selector.register(port, selectors.EVENT_READ)
    last_asked = time.monotonic()
    while time.monotonic() < last_asked + IDLE_SECONDS and can_be_reached():
        readable = [key.fileobj for key, _ in selector.select(_CHECK_SECONDS)]
        if control in readable:
            return control.accept()[0]
        if port in readable:
            last_asked = time.monotonic()
            with suppress(OSError):
                http.process_request(*port.accept())
    return None


def main(port_descriptor: str, control_descriptor: str, control_path: str) -> None:
    with (
        socket.socket(fileno=int(control_descriptor)) as control,
        socket.socket(fileno=int(port_descriptor)) as port,
    ):
        port.setblocking(False)
        hold(port, control, control_path, sys.stdin.buffer.read())


if __name__ == "__main__":
    main(*sys.argv[1:])
