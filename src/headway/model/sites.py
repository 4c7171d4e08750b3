"""Sites to borrow workers from, the credentials that open them, and the pilots sent there."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import partial
from math import ceil
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from headway.model.errors import BadInputError
from headway.model.files import ROOT_NAME
from headway.model.limits import MAX_NODES, MAX_NUMBER, MAX_SECONDS
from headway.model.names import check_label, check_name, check_resource_name
from headway.model.site_kinds import SITE_KINDS, KindName

SiteState = Literal[
    "ready", "full", "backing_off", "unreachable", "login_refused", "suspended", "no_credential"
]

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
    """An identity for submitting pilots. It holds paths, and never secrets.

    A site that lists none uses one with an empty name, which adds nothing to its commands.
    """

    name: str
    account: str | None = None
    ssh_key: str | None = None
    x509_proxy: str | None = None
    token_file: str | None = None


class Site(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A place to borrow workers from.

    A pilot's resources that are None are left to the site, and learned from its pilots.
    """

    name: str
    kind: KindName
    max_pilots: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 4
    hosts: tuple[str, ...] = ()
    login: str | None = None
    ssh_args: tuple[str, ...] = ()
    submit_args: tuple[str, ...] = ()
    address: str | None = None
    scheduler_file: str | None = None
    cluster: str | None = None
    """A Dask cluster's class, as `module.Class`."""
    cluster_args: dict[str, Any] = {}
    python: str | None = None
    """The interpreter that has the user's Dask. None is Headway's own."""
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    """The names of more variables to pass on from the server. Their values are never stored."""
    inherited: dict[str, str] = {}
    """The variables for finding the batch system's commands, from the shell that applied it."""
    folder: str | None = None
    setup: tuple[str, ...] = ()
    cpus: _Count | None = None
    memory: _Count | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] | None = None
    disk: _Count | None = None
    resources: dict[str, _Count] = {}
    lifetime: _Seconds | None = None
    idle_timeout: _Seconds = 300.0
    poll: _Seconds = 10.0
    """The least time between two listings of the site's queue."""
    labels: tuple[str, ...] = ()
    priority: Annotated[int, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)] = -1
    roots: dict[str, str] = {}
    workdir: str | None = None
    cache_size: Annotated[int, Meta(ge=0, le=MAX_NUMBER)] | None = None
    shared_fs: bool = True
    run_as_user: bool = False
    shared_account: bool = False
    other_account: bool = False
    """For a shared account, whether it is known not to be the server's. The server sets it."""
    credential_policy: str = "first"
    credentials: tuple[Credential, ...] = ()

    @property
    def gateways(self) -> tuple[str, ...]:
        """The hosts on which the site's commands run. The empty name is the server's machine."""
        return self.hosts or (self.login or "",)

    @property
    def shares_servers_account(self) -> bool:
        return self.shared_account and not self.other_account

    def takes_guests(self, sudo_is_in_use: bool) -> bool:
        """Whether its pilots run every user's tasks. An account that has sudo is not shared."""
        exposes_sudo = sudo_is_in_use and self.shares_servers_account
        return self.run_as_user or (self.shared_account and not exposes_sudo)

    @property
    def pilots_per_gateway(self) -> int:
        """Pilots share an SSH host only if CPUs and memory are stated, and there are no GPUs."""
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
    """The site has started the pilot, and its worker has not joined yet."""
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
    """Nothing has changed, but there may be a line for the pilot's story."""
    QUEUED = "queued"
    RUNNING = "running"
    STUCK = "stuck"
    """The site holds the pilot, or will never start it."""
    GONE = "gone"
    UNSENT = "unsent"
    """The pilot is known never to have reached the site, through no fault of the site."""
    UNREACHABLE = "unreachable"
    """The pilot was not sent, since the site did not answer."""
    FULL = "full"
    """The site did not take the pilot, since its account has all the jobs that it may."""
    RELEASED = "released"
    """The site has agreed to end the pilot, its worker is gone, and its files are removed."""


def check_site(site: Site) -> None:
    """Check the rules that a site's types cannot express. An error begins with the key at fault."""
    where = f"sites.{site.name}"
    _check_each(where, _check_site_name, [site.name])
    if conflict := _foreign_key(site) or _first_conflict(site):
        raise BadInputError(f"{where}.{conflict}")
    _check_values(site, where)
    for number, credential in enumerate(site.credentials):
        _check_credential(site, credential, f"{where}.credentials[{number}]")


def _foreign_key(site: Site) -> str | None:
    """The first key that means nothing to the site's kind, as `key: cause`."""
    kind = SITE_KINDS[site.kind]
    of_others = [key for x in SITE_KINDS.values() for key in x.own_keys if key not in kind.own_keys]
    tables: dict[str, Struct] = {"": site}
    tables |= {f"credentials[{number}].": x for number, x in enumerate(site.credentials)}
    for where, table in tables.items():
        for key in (*kind.unused_keys, *of_others):
            if getattr(table, key, None):
                return f"{where}{key}: it means nothing to the kind {site.kind}. Drop it."
    return None


def _first_conflict(site: Site) -> str | None:
    """The first key that does not go with the site's kind or its other keys, as `key: cause`."""
    kind = SITE_KINDS[site.kind]
    if kind.has_hosts and not site.hosts:
        return 'hosts: an ssh site needs them, as in hosts = ["gpu7"].'
    if site.hosts and not kind.has_hosts:
        return "hosts: only an ssh site has them. A login node is `login`."
    if len(set(site.hosts)) < len(site.hosts):
        return "hosts: one is listed twice."
    if site.login and kind.has_hosts:
        return 'login: for a jump host, write ssh_args = ["-J", "HOST"].'
    if site.ssh_args and not site.gateways[0]:
        return "ssh_args: there is no `login` to use them."
    if kind.is_batch_system and not site.lifetime:
        return "lifetime: a batch system needs one."
    if site.shared_account and site.run_as_user:
        return "shared_account: it contradicts run_as_user. Drop one or the other."
    if not site.credentials and site.credential_policy == "per-user":
        return "credentials: the per-user policy needs some."
    if len({credential.name for credential in site.credentials}) < len(site.credentials):
        return "credentials: two have the same name."
    return None


def _check_values(site: Site, where: str) -> None:
    def check(key: str, test: Callable[[str], object], values: Iterable[str | None]) -> None:
        _check_each(f"{where}.{key}", test, values)

    check("hosts", partial(_check_form, _HOST, "a host"), site.hosts)
    check("login", partial(_check_form, _HOST, "a host"), [site.login])
    check("labels", check_label, site.labels)
    check("resources", check_resource_name, site.resources)
    check("roots", partial(_check_form, ROOT_NAME, "a root's name"), site.roots)
    for key, variables in (("env", site.env), ("inherited", site.inherited)):
        check(key, partial(_check_form, _VARIABLE, "a variable's name"), variables)
        check(key, _check_line, variables.values())
    check("pass_env", partial(_check_form, _VARIABLE, "a variable's name"), site.pass_env)
    check("roots", _check_line, site.roots.values())
    check("ssh_args", _check_line, site.ssh_args)
    check("submit_args", _check_line, site.submit_args)
    check("folder", _check_line, [site.folder])
    check("workdir", _check_line, [site.workdir])
    check("python", _check_line, [site.python])
    for key in ("scheduler_file", "tls_ca_file", "tls_cert", "tls_key"):
        check(key, _check_path, [getattr(site, key)])
    check("setup", partial(_check_form, r"[^\0]*[^\0\s][^\0]*", "a command"), site.setup)


def _check_credential(site: Site, credential: Credential, where: str) -> None:
    check_account = partial(_check_form, _ACCOUNT, "an account")
    _check_each(f"{where}.name", partial(check_name, what="credential"), [credential.name])
    _check_each(f"{where}.account", check_account, [credential.account])
    if credential.ssh_key and not site.gateways[0]:
        raise BadInputError(f"{where}.ssh_key: there is no `login`.")
    for field in ("ssh_key", "x509_proxy", "token_file"):
        _check_each(f"{where}.{field}", _check_path, [getattr(credential, field)])


def _check_each(key: str, test: Callable[[str], object], values: Iterable[str | None]) -> None:
    """Test each value that is not None, and put the key in front of any error."""
    try:
        for value in values:
            if value is not None:
                test(value)
    except BadInputError as error:
        raise BadInputError(f"{key}: {error}") from None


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


class PilotTerms(Struct, omit_defaults=True, kw_only=True):
    """What a site is asked for: one worker, through one gateway, under one credential."""

    id: int
    site: Site
    """Its own copy of its site's terms, so that it can be found whatever becomes of those."""
    gateway: str
    credential: Credential
    user: str | None = None
    """The only user whom it serves, if there is such a limit."""
    is_check: bool = False
    """Whether it only tests its site, and runs nothing."""

    @property
    def name(self) -> str:
        return f"{self.site.name}-{self.id}"
