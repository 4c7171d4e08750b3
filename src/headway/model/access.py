"""What lets a worker or a person in from another machine: tickets and tokens.

A token is a secret, a dot, and the SHA-256 of the API's certificate. So whoever has a token can
tell the server from an impostor, and needs no file of certificates.
"""

import os
import re
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta, Struct

from headway.model.errors import BadInputError
from headway.model.home import write_private
from headway.model.text import read_text

TICKET_FORMAT: Final = 2
TICKET_ID = "[0-9a-f]{12}"
_TOKEN = r"hw_[0-9a-f]{48}\.([0-9a-f]{64})"

# The variables that lead a task of a job with `api_access` to its server.
JOB_TOKEN_FILE = "HEADWAY_JOB_TOKEN_FILE"
SERVER_URL = "HEADWAY_SERVER_URL"
SERVER_HOME = "HEADWAY_SERVER_HOME"
TASK_ACCESS_VARIABLES = (JOB_TOKEN_FILE, SERVER_URL, SERVER_HOME)

JOB_TOKEN_HEADER = "Headway-Job-Token"

KEEP_ALIVE_SECONDS = 5
"""The server closes a connection to its API that has had no request for this long."""


class Login(Struct, frozen=True):
    url: str
    token: str

    @property
    def pin(self) -> str:
        return pin_of(self.token)

    def __repr__(self) -> str:
        return f"Login(url={self.url!r})"


class JoinTicket(Struct, frozen=True):
    """What a worker needs to join a cluster. It is good for nothing else.

    `certificate` and `key` are this ticket's own. `scheduler` is the certificate of the Dask
    scheduler at `address`, and `authority` is the one that has signed every worker's.
    """

    headway_ticket: Literal[2]
    id: Annotated[str, Meta(pattern=f"^{TICKET_ID}$")]
    cluster: str
    address: str
    certificate: str
    key: str
    scheduler: str
    authority: str

    def __repr__(self) -> str:
        return f"JoinTicket(id={self.id!r}, address={self.address!r})"

    @property
    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the private file that `worker start --join` takes."""
        try:
            write_private(os.path.realpath(path), self.text.encode())
        except OSError as error:
            raise BadInputError(f"Cannot write {path}: {error.strerror}.") from None


class _AnyTicket(Struct):
    headway_ticket: int


def ticket_format(text: str) -> int | None:
    """The format of the ticket that a text is, if it is one."""
    try:
        return msgspec.json.decode(text, type=_AnyTicket).headway_ticket
    except (msgspec.DecodeError, RecursionError):
        return None


def read_ticket(path: str) -> JoinTicket:
    text = read_text(path)
    if ticket_format(text) == 1:
        raise BadInputError(
            f"{path} is a ticket of an earlier Headway, and no longer admits a worker. "
            "Make a new one on the server with `headway cluster ticket FILE`."
        )
    try:
        return msgspec.json.decode(text, type=JoinTicket)
    except (msgspec.DecodeError, RecursionError):
        raise BadInputError(
            f"{path} is not a ticket that this Headway can read. "
            "Make one on the server with `headway cluster ticket FILE`, and copy all of it."
        ) from None


def check_ticket_id(id: str) -> str:
    if not re.fullmatch(TICKET_ID, id):
        raise BadInputError(f"{id!r} is not a ticket's id. `headway cluster tickets` shows them.")
    return id


def read_login(path: str) -> Login:
    """Read an address and a token from what `user add --json` or `user token --json` printed."""
    text = read_text(path)
    if ticket_format(text):
        raise BadInputError(
            f"{path} is a ticket, which admits a worker and nothing else. Run `headway user token` "
            "on the server, and here the `headway login` that it prints."
        )
    try:
        return msgspec.json.decode(text, type=Login)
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
