"""Reading a credential's files. Only their expiry is kept, and none of their content."""

import base64
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

import msgspec

from headway.model.limits import LAST_SECOND
from headway.model.sites import Credential, Validity
from headway.sites.errors import SiteError

_MAX_BYTES = 1 << 20
_UNUSABLE = 126


T = TypeVar("T")


class OffTheLoop(Protocol):
    async def __call__(self, credential: Credential, read: Callable[[], T]) -> T:
        """Call what reads a credential's files. Raises `SiteError` if their file system hangs."""


async def read_at_once(credential: Credential, read: Callable[[], T]) -> T:
    return read()


class _Claims(msgspec.Struct):
    exp: float | None = None


def check_validity(credential: Credential) -> Validity:
    """Read a credential's files, and say when it expires or why it cannot be used."""
    ends = []
    try:
        if path := credential.ssh_key:
            read(path)
            if os.stat(path).st_mode & 0o077:
                return Validity(problem=f"ssh ignores {path}, since others can read it")
        if path := credential.x509_proxy:
            ends.append(_proxy_expiry(path))
        if path := credential.token_file:
            ends += _token_expiries(read(path))
    except (SiteError, OSError) as error:
        return Validity(problem=str(error).rstrip("."))
    if not ends:
        return Validity()
    earliest = max(min(ends), 0)
    return Validity(expires=min(earliest, LAST_SECOND))


def read(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError as error:
        raise SiteError(f"{path} cannot be read ({error.strerror}).", _UNUSABLE) from None
    if not (data and data.strip()):
        raise SiteError(f"{path} is empty.", _UNUSABLE)
    return data


def _proxy_expiry(path: str) -> float:
    """A proxy is a chain, and is valid for as long as all of it is."""
    from cryptography import x509

    try:
        chain = x509.load_pem_x509_certificates(read(path))
    except ValueError:
        raise SiteError(f"{path} holds no X.509 certificate.", _UNUSABLE) from None
    return min(each.not_valid_after_utc.timestamp() for each in chain)


def _token_expiries(data: bytes) -> list[float]:
    """When each JSON Web Token in a file expires. Signatures are for the site to check."""
    ends = []
    for line in data.split():
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            _, claims, _ = line.split(b".")
            end = msgspec.json.decode(base64.urlsafe_b64decode(claims + b"=="), type=_Claims).exp
            if end is not None:
                ends.append(end)
    return ends
