"""Reaching a server on another machine: which one, and making sure that it is that one."""

import os
import socket
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from headway.model.access import Login, pin_of
from headway.model.errors import BadInputError, RefusedError
from headway.model.home import Home
from headway.model.options import ClusterOptions

if TYPE_CHECKING:
    import ssl

CONNECT_SECONDS = 10.0


def configured_login(home: Home, use_environment: bool) -> Login | None:
    """The server that this account has logged in to, or that its environment names."""
    stored = home.read(home.login, Login)
    environment = os.environ if use_environment else {}
    url = environment.get("HEADWAY_URL") or (stored and stored.url)
    token = environment.get("HEADWAY_TOKEN") or (stored and stored.token)
    if url and not token:
        raise BadInputError("HEADWAY_URL is set, and HEADWAY_TOKEN is not. Set both, or neither.")
    return Login(url, token.strip()) if url and token else None


def local_token(home: Home) -> str | None:
    """The token to send over the local socket, if any. With one, the caller acts as its user."""
    token = "" if home.stated else os.environ.get("HEADWAY_TOKEN", "").strip()
    return token if token and pin_of(token) else None


def through_shared_home(home: Home) -> Login | None:
    """The login for this state folder's cluster, if that runs on another machine."""
    cluster = home.read(home.cluster, ClusterOptions)
    if not (cluster and cluster.running) or cluster.machine == os.uname().nodename:
        return None
    if cluster.roams and not home.has_live_owner():
        return None
    try:
        with open(home.token) as file:
            return Login(cluster.url, local_token(home) or file.read())
    except OSError as error:
        raise home.unusable(error) from None


def connect(login: Login) -> "ssl.SSLSocket":
    """Connect over TLS, and check that the server's certificate is the one that the token names."""
    import hashlib
    import ssl

    address = _address(login.url)
    pin = login.pin
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with socket.create_connection(address, CONNECT_SECONDS) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = context.wrap_socket(plain)
    if hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest() != pin:
        connection.close()
        raise RefusedError(
            f"What answers at {login.url} is not the API that your token is for, so nothing was "
            "sent. Check the port. If the server has new keys, log in again."
        )
    return connection


def _address(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme == "https" and parts.hostname and parts.port:
            return parts.hostname.encode("idna").decode(), parts.port
    except ValueError:
        pass
    raise BadInputError(f"{url!r} is not a server's address. Write it like https://gpu1:8787.")
