"""Sites to borrow workers from, the credentials that open them, and the pilots sent there."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import partial
from math import ceil
from typing import Annotated, Literal

from msgspec import Meta, Struct

from headway.model.errors import BadInputError
from headway.model.files import ROOT_NAME
from headway.model.limits import MAX_NODES, MAX_NUMBER, MAX_SECONDS
from headway.model.names import check_label, check_name, check_resource_name
from headway.model.site_kinds import SITE_KINDS, KindName

SiteState = Literal["ready", "backing_off", "unreachable", "suspended", "no_credential"]

MAX_NAME_LENGTH = 40
"""A pilot's worker has its site's name and its own number."""

LENT_VARIABLES = {"proxy": "X509_USER_PROXY", "token": "BEARER_TOKEN_FILE"}
"""The files of a credential that go with a pilot, and how its tasks find them."""

_Count = Annotated[int, Meta(ge=1, le=MAX_NUMBER)]
_Seconds = Annotated[float, Meta(ge=1, le=MAX_SECONDS)]
_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
_ACCOUNT = r"\w[\w.@:/+-]{0,199}"
_HOST = r"[\w\[][\w.@:%/\[\]-]*"


class Credential(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """It is known by its name, and holds paths and never secrets. One with no name adds nothing."""

    name: str
    account: str | None = None
    ssh_key: str | None = None
    x509_proxy: str | None = None
    token_file: str | None = None


class Site(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What is None of a pilot's resources is left to the site, and learned from its pilots."""

    name: str
    kind: KindName
    max_pilots: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 4
    hosts: tuple[str, ...] = ()
    login: str | None = None
    ssh_args: tuple[str, ...] = ()
    submit_args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    inherited: dict[str, str] = {}
    """What the shell that applied it had for finding the batch system's commands."""
    folder: str | None = None
    setup: tuple[str, ...] = ()
    cpus: _Count | None = None
    memory: _Count | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] | None = None
    resources: dict[str, _Count] = {}
    lifetime: _Seconds | None = None
    idle_timeout: _Seconds = 300.0
    labels: tuple[str, ...] = ()
    priority: Annotated[int, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)] = -1
    roots: dict[str, str] = {}
    workdir: str | None = None
    cache_size: Annotated[int, Meta(ge=0, le=MAX_NUMBER)] | None = None
    shared_fs: bool = True
    run_as_user: bool = False
    credential_policy: str = "first"
    credentials: tuple[Credential, ...] = ()

    @property
    def gateways(self) -> tuple[str, ...]:
        """Where its commands run. The empty name is the server's own machine."""
        return self.hosts or (self.login or "",)

    @property
    def pilots_per_gateway(self) -> int:
        """Nothing keeps two pilots on an SSH host apart, but the parts that they are told of."""
        if self.hosts and not (self.cpus and self.memory and self.gpus == 0):
            return 1
        return ceil(self.max_pilots / len(self.gateways))

    @property
    def most_pilots(self) -> int:
        return min(self.max_pilots, self.pilots_per_gateway * len(self.gateways))

    @property
    def usable_credentials(self) -> tuple[Credential, ...]:
        return self.credentials or (Credential(""),)


class Validity(Struct, frozen=True, omit_defaults=True):
    """What a credential's files said when they were last read."""

    expires: float | None = None
    problem: str | None = None


class PilotState(StrEnum):
    SUBMITTING = "submitting"
    QUEUED = "queued"
    STARTING = "starting"
    """The site has started it, and its worker has not joined yet."""
    RUNNING = "running"
    AWAY = "away"
    LEAVING = "leaving"
    ENDED = "ended"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def pending(self) -> bool:
        return self in (PilotState.SUBMITTING, PilotState.QUEUED, PilotState.STARTING)

    @property
    def over(self) -> bool:
        return self in (PilotState.ENDED, PilotState.FAILED, PilotState.CANCELLED)


class Phase(StrEnum):
    """What a site says of a pilot, or what came of trying to send it one."""

    NOTED = "noted"
    """There is only a line for its story."""
    QUEUED = "queued"
    RUNNING = "running"
    STUCK = "stuck"
    """It is held, or waits for what will never be."""
    GONE = "gone"
    UNSENT = "unsent"
    """It is known never to have got there, through no fault of the site."""
    UNREACHABLE = "unreachable"
    """It was not sent, since the site did not answer."""


class Pilot(Struct, omit_defaults=True):
    """It has its own copy of its site's terms, so it can be found whatever becomes of those."""

    id: int
    site: Site
    gateway: str
    credential: Credential
    asked: float
    user: str | None = None
    """The only user whom it serves, if there is such a limit."""
    expires: float | None = None
    trial: bool = False
    """It is for `site check`, and runs nothing."""
    state: PilotState = PilotState.SUBMITTING
    reason: str = ""
    since: float = 0.0
    batch_id: str | None = None
    joined: float | None = None
    fate: PilotState | None = None
    """Once it is to be removed from its site: the state in which it will then be."""
    story: list[tuple[float, str]] = []

    @property
    def name(self) -> str:
        return f"{self.site.name}-{self.id}"


def check_site(site: Site) -> None:
    """What its types cannot say. An error begins with the key at fault."""

    def check(key: str, test: Callable[[str], object], values: Iterable[str | None]) -> None:
        try:
            for value in values:
                if value is not None:
                    test(value)
        except BadInputError as error:
            raise BadInputError(f"sites.{site.name}{'.' * bool(key)}{key}: {error}") from None

    def refuse(key: str, wrong: object, cause: str) -> None:
        if wrong:
            raise BadInputError(f"sites.{site.name}.{key}: {cause}")

    check("", _check_site_name, [site.name])
    ssh, credentials = not SITE_KINDS[site.kind].is_batch_system, site.credentials
    refuse("hosts", ssh and not site.hosts, 'an ssh site needs them, as in hosts = ["gpu7"].')
    refuse("hosts", site.hosts and not ssh, "only an ssh site has them. A login node is `login`.")
    refuse("hosts", len(set(site.hosts)) < len(site.hosts), "one is listed twice.")
    refuse("login", site.login and ssh, 'for a jump host, write ssh_args = ["-J", "HOST"].')
    refuse("ssh_args", site.ssh_args and not site.gateways[0], "there is no `login` to use them.")
    refuse("lifetime", not (ssh or site.lifetime), "a batch system needs one.")
    refuse(
        "credentials",
        not credentials and site.credential_policy == "per-user",
        "the per-user policy needs some.",
    )
    names = [credential.name for credential in credentials]
    refuse("credentials", len(set(names)) < len(names), "two have the same name.")
    check("hosts", partial(_check_form, _HOST, "a host"), site.hosts)
    check("login", partial(_check_form, _HOST, "a host"), [site.login])
    check("labels", check_label, site.labels)
    check("resources", check_resource_name, site.resources)
    check("roots", partial(_check_form, ROOT_NAME, "a root's name"), site.roots)
    for key, variables in (("env", site.env), ("inherited", site.inherited)):
        check(key, partial(_check_form, _VARIABLE, "a variable's name"), variables)
        check(key, _check_line, variables.values())
    check("roots", _check_line, site.roots.values())
    check("ssh_args", _check_line, site.ssh_args)
    check("submit_args", _check_line, site.submit_args)
    check("folder", _check_line, [site.folder])
    check("workdir", _check_line, [site.workdir])
    check("setup", partial(_check_form, r"[^\0]*[^\0\s][^\0]*", "a command"), site.setup)
    for place, credential in enumerate(credentials):
        key = f"credentials[{place}]"
        check(f"{key}.name", partial(check_name, what="credential"), [credential.name])
        check(f"{key}.account", partial(_check_form, _ACCOUNT, "an account"), [credential.account])
        refuse(
            f"{key}.ssh_key", credential.ssh_key and not site.gateways[0], "there is no `login`."
        )
        for field in ("ssh_key", "x509_proxy", "token_file"):
            check(f"{key}.{field}", _check_path, [getattr(credential, field)])


def _check_site_name(name: str) -> None:
    if len(check_name(name, "site")) > MAX_NAME_LENGTH:
        raise BadInputError(f"a site's name has at most {MAX_NAME_LENGTH} characters.")


def _check_form(pattern: str, what: str, text: str) -> None:
    if not re.fullmatch(pattern, text):
        raise BadInputError(f"{text!r} is not {what}.")


def _check_line(text: str) -> None:
    if not text.isprintable():
        raise BadInputError(f"{text!r} is not one line of plain text.")


def _check_path(path: str) -> None:
    _check_line(path)
    if not path.startswith("/"):
        raise BadInputError(f"{path!r} is not an absolute path.")
