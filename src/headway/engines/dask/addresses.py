"""Addresses to listen on. Dask is always given one: to guess, it would aim at a public host."""

import errno
import ipaddress
import os
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from headway.model.errors import BadInputError

_BACKLOG = 1024


def resolve(host: str) -> str:
    """The one address of this machine that a `--host` stands for."""
    try:
        found = _addresses_of(host, 0, socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise BadInputError(
            f"--host {host} is neither an address nor a name that is known here."
        ) from None
    for *_, address in found:
        ip = str(address[0])
        if ipaddress.ip_address(ip).is_unspecified:
            raise BadInputError(f"--host {host} is no one address. Give the one that others reach.")
        try:
            listen(ip, 0).close()
        except BadInputError:
            continue
        return ip
    raise BadInputError(
        f"--host {host} is not an address of this machine. `hostname -I` lists them."
    )


def listen(ip: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    try:
        listener = socket.create_server((ip, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise BadInputError(f"Cannot listen on port {port} of {ip}: {cause}.") from None
    # Connections inherit TCP_NODELAY, which asyncio does not set on a socket that it is given.
    # Without it, the body of every answer would wait 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def listen_at_either(ip: str, stated: int | None, usual: int) -> socket.socket:
    """Listen at the stated port. Without one, try the usual port, and then any."""
    if stated is None:
        with suppress(BadInputError, OverflowError):
            return listen(ip, usual)
    return listen(ip, stated or 0)


def reserve(ip: str, port: int) -> socket.socket:
    """Keep the kernel from handing out a port that Dask is to listen on, until this is closed.

    Linux lets Dask bind the port too, since both set SO_REUSEADDR and this socket never listens.
    """
    reservation = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    with suppress(OSError):  # It has just been taken, which Dask will report.
        reservation.bind((ip, port))
    return reservation


def source_address(host: str, port: int) -> str:
    """This machine's address on its route to another. Nothing is sent."""
    family, kind, _, _, address = _addresses_of(host, port, socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def _addresses_of(host: str, port: int, kind: socket.SocketKind) -> list[tuple[Any, ...]]:
    """What `getaddrinfo` finds, with IPv4 first."""
    return sorted(socket.getaddrinfo(host, port, type=kind), key=lambda found: found[0])


def is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def is_numeric(address: str) -> bool:
    """Whether an address is as `for_dask` writes one."""
    try:
        parts = urlsplit(address)
        ip = parts.hostname or ""
        ipaddress.ip_address(ip)
        return address == for_dask(ip, parts.port or 0)
    except ValueError:
        return False


def for_dask(ip: str, port: int = 0) -> str:
    return f"tls://[{ip}]:{port}" if ":" in ip else f"tls://{ip}:{port}"
