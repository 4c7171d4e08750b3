"""Where a user is told of their work, and what they are told. An address's URL is a secret."""

import re
from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from headway.model.errors import BadInputError
from headway.model.requests import Body, Name
from headway.model.users import Account

MAX_URL_LENGTH = 4096
SEND_SECONDS = 30.0
"""How long a service may take over one message."""

NetworkVariable = Literal[
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
]
NETWORK_VARIABLES: tuple[NetworkVariable, ...] = get_args(NetworkVariable)
_Setting = Annotated[str, Meta(max_length=MAX_URL_LENGTH, pattern=r"^[^\x00]*$")]

Tone = Literal["info", "success", "warning", "failure"]


class NewAddress(Body, frozen=True):
    """A URL of Apprise. `env` has the proxies and certificates with which to reach it.

    Messages give their times in `zone`, such as `Europe/Paris`, or else in the server's.
    """

    url: str
    zone: Name | None = None
    env: dict[NetworkVariable, _Setting] = {}  # noqa: RUF012

    def __repr__(self) -> str:
        return "NewAddress(...)"


class AddressInfo(Struct, frozen=True):
    """A user's address, without its URL. `service` is null if they have none.

    `problem` is why the latest try failed, unless one has succeeded since. `waiting` counts the
    messages that are due and not yet sent, and `dropped` those that were given up.
    """

    user: str
    service: str | None = None
    zone: str | None = None
    last_sent: datetime | None = None
    last_failed: datetime | None = None
    problem: str | None = None
    waiting: int = 0
    dropped: int = 0


class Address(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is stored of a user's address, and how sending to it has gone."""

    user: str
    account: Account
    url: str
    env: dict[NetworkVariable, str] = {}
    zone: str | None = None
    service: str = ""
    last_sent: float | None = None
    last_failed: float | None = None
    problem: str | None = None
    dropped: int = 0

    def __repr__(self) -> str:
        return f"Address(user={self.user!r})"


class Message(Struct, frozen=True, omit_defaults=True):
    """Plain text. Its `command` is what the reader might type next."""

    title: str
    lines: tuple[str, ...]
    tone: Tone = "info"
    command: str = ""


class Send(Struct, frozen=True, array_like=True, tag=True):
    """The first and only frame to a deputy that is to send a message."""

    address: Address
    as_guest: bool
    """Whether the deputy was started under another account than the server's."""
    title: str
    body: str
    tone: Tone


class SendResult(Struct, frozen=True):
    """That deputy's answer. `service` is empty if Apprise cannot use the URL."""

    service: str
    problem: str | None = None


def check_url(url: str) -> str:
    """No error repeats any part of the URL."""
    if not isinstance(url, str) or not re.match(r"[A-Za-z0-9]+://.", url):
        raise BadInputError(
            "The address is not a URL of Apprise. Write it like ntfys://ntfy.sh/TOPIC or "
            "mailtos://USER:PASSWORD@example.org. `headway notify --help` has more."
        )
    if len(url) > MAX_URL_LENGTH:
        raise BadInputError(f"The address is longer than {MAX_URL_LENGTH:,} characters.")
    if not url.isprintable():
        raise BadInputError("The address has a line break or a control character. Give one URL.")
    return url
