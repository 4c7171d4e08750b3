"""What lets a worker or a person in from another machine: tickets and tokens.

A token is a secret, a dot, and the SHA-256 of the API's certificate. So whoever has a token can
tell the server from an impostor, and needs no file of certificates.
"""

import os
import re
from typing import Literal

import msgspec
from msgspec import Struct

from headway.model.errors import BadInputError
from headway.model.text import read_text

_TOKEN = r"hw_[0-9a-f]{48}\.([0-9a-f]{64})"


class Login(Struct, frozen=True):
    url: str
    token: str

    def __repr__(self) -> str:
        return f"Login(url={self.url!r})"


class JoinTicket(Struct, frozen=True):
    """What a worker needs to join a cluster.

    `address` is the Dask scheduler's, and `certificate` and `key` are for connecting to it.
    """

    headway_ticket: Literal[1]
    cluster: str
    address: str
    certificate: str
    key: str
    url: str
    token: str

    def __repr__(self) -> str:
        return f"JoinTicket(address={self.address!r})"


def read_ticket(path: str) -> JoinTicket:
    try:
        return msgspec.json.decode(read_text(path), type=JoinTicket)
    except (msgspec.DecodeError, RecursionError):
        raise BadInputError(
            f"{path} is not a ticket that this Headway can read. "
            "Make one on the server with `headway cluster ticket FILE`, and copy all of it."
        ) from None


def read_login(path: str) -> Login:
    """Read an address and a token from a ticket, or from what `user add --json` printed."""
    try:
        return msgspec.json.decode(read_text(path), type=Login)
    except (msgspec.DecodeError, RecursionError):
        raise BadInputError(
            f"{path} has no server's address and token. Give the address, as in "
            "`headway login https://gpu1:8787`, and the token when you are asked."
        ) from None


def new_token(pin: str) -> str:
    return f"hw_{os.urandom(24).hex()}.{pin}"


def pin_of(token: str) -> str:
    """The SHA-256 of the API's certificate, as a token states it."""
    if match := re.fullmatch(_TOKEN, token):
        return match[1]
    raise BadInputError("That is not a whole token. One begins with hw_ and has 116 characters.")
