"""The optional `config.toml` of the state folder, which is read when the server starts."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct

from headway.core import policies
from headway.core.pilots.credentials import CREDENTIAL_POLICIES, CredentialPolicy, Situation
from headway.core.policies import Host, IdlePolicy, Option, Policies, QueuePolicy, Victim, Waiting
from headway.model.commands import LogLimits
from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.text import read_text
from headway.model.units import format_duration, format_size, parse_duration, parse_size

LEAST_LOG_SETTING_BYTES = 1 << 20
LEAST_IDLE_SECONDS = 60.0

T = TypeVar("T")


class PolicyNames(Struct, frozen=True, forbid_unknown_fields=True):
    queue: str = "fair"
    host: str = "stable"
    preemption: str = "least-loss"
    placement: str = "earliest-finish"


class LogSettings(Struct, frozen=True, forbid_unknown_fields=True):
    max_size: str = format_size(LogLimits().size)
    keep_free: str = format_size(LogLimits().keep_free)

    @property
    def limits(self) -> LogLimits:
        return LogLimits(size=parse_size(self.max_size), keep_free=parse_size(self.keep_free))


class BookingSettings(Struct, frozen=True, forbid_unknown_fields=True):
    release_idle: str | None = None
    release_unwatched: bool = False


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    policies: PolicyNames = PolicyNames()
    run_as_user: bool | None = None
    """Sets what is otherwise remembered from the first worker with `--run-as-user`."""
    stealing: bool = True
    quick_start: bool = True
    notify_without_worker: bool = False
    """Whether users' messages may be sent from this host, even if none of their tasks runs here."""
    logs: LogSettings = LogSettings()
    bookings: BookingSettings = BookingSettings()


def read_config(home: Home) -> Config:
    if not os.path.exists(home.config):
        return Config()
    try:
        config = msgspec.toml.decode(read_text(home.config), type=Config)
    except msgspec.ValidationError as error:
        policy_names = ", ".join(PolicyNames.__struct_fields__)
        known = (
            "It may have run_as_user, stealing, quick_start and notify_without_worker, "
            f"and then [policies] with {policy_names}, "
            '[bookings] with release_idle, a duration such as "2h", and release_unwatched, '
            'and [logs] with max_size and keep_free, which are sizes such as "100M".'
        )
        raise BadInputError(f"{home.config}: {error}. {known}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInputError(f"{home.config} is not valid TOML: {error}.") from None
    _check_log_settings(home, config.logs)
    return config


def _check_log_settings(home: Home, settings: LogSettings) -> None:
    for name in LogSettings.__struct_fields__:
        where = f"{home.config}: logs.{name}"
        try:
            size = parse_size(getattr(settings, name))
        except BadInputError as error:
            raise BadInputError(f"{where}: {error}") from None
        if size < LEAST_LOG_SETTING_BYTES:
            least = format_size(LEAST_LOG_SETTING_BYTES)
            raise BadInputError(f"{where} is too small. Give at least {least}.")


def _idle_policy(home: Home, settings: BookingSettings) -> IdlePolicy:
    where = f"{home.config}: bookings.release_idle"
    if settings.release_idle is None:
        if settings.release_unwatched:
            raise BadInputError(f'{where} is missing, and release_unwatched needs it. Try "2h".')
        return IdlePolicy()
    try:
        seconds = parse_duration(settings.release_idle)
    except BadInputError as error:
        raise BadInputError(f"{where}: {error}") from None
    if seconds < LEAST_IDLE_SECONDS:
        least = format_duration(LEAST_IDLE_SECONDS)
        raise BadInputError(f"{where} is too short. Give at least {least}.")
    return IdlePolicy(seconds, settings.release_unwatched)


def load_policies(home: Home, config: Config) -> Policies:
    """A user's own policy is tried once here, so that a slip in it cannot stop the scheduler."""

    def try_queue(policy: QueuePolicy) -> object:
        if not isinstance(policy, QueuePolicy):
            raise TypeError("it is not a QueuePolicy")
        weight = policy.weight(0.0) if policy.weight else 1.0
        return [policy.cost(Waiting(1, time, 1)) * weight for time in (None, 1.0)]

    names = config.policies
    hosts, victims = (
        [Host("a", False, 0.0, 1.0)] * 2,
        [Victim(job=1, user="u", priority=0, ran=0.0, lost_work=0.0)] * 2,
    )
    return Policies(
        queue=_find(home, "queue", names.queue, policies.QUEUE_POLICIES, try_queue),
        host=_find(
            home, "host", names.host, policies.HOST_POLICIES, lambda x: sorted(hosts, key=x)
        ),
        preemption=_find(
            home,
            "preemption",
            names.preemption,
            policies.PREEMPTION_POLICIES,
            lambda policy: sorted(victims, key=policy),
        ),
        placement=_find(
            home,
            "placement",
            names.placement,
            policies.PLACEMENT_POLICIES,
            lambda policy: sorted(
                [Option(missing=0, moving=0.0, ready_in=0.0, wait=0.0, load=0.0, last_turn=0)] * 2,
                key=policy.key,
            ),
        ),
        stealing=config.stealing,
        quick_start=config.quick_start,
        idle=_idle_policy(home, config.bookings),
    )


class CredentialPolicies:
    """Headway's own, and those of a user's that sites have named."""

    def __init__(self, home: Home) -> None:
        self.table = dict(CREDENTIAL_POLICIES)
        self._home = home

    def load(self, site: str, name: str) -> None:
        def try_out(policy: CredentialPolicy) -> object:
            return dict(policy(Situation(("a", "b"), ("u",), frozenset(), {}))[0])

        module = name.partition(":")[0]
        if (getattr(sys.modules.get(module), "__file__", None) or "").startswith(self._home.path):
            del sys.modules[module]  # It may have been fixed since.
        key = f"sites.{site}.credential_policy"
        self.table[name] = _find(self._home, "credential", name, CREDENTIAL_POLICIES, try_out, key)


def _find(
    home: Home,
    kind: str,
    name: str,
    table: Mapping[str, T],
    try_out: Callable[[Any], object],
    where: str | None = None,
) -> T:
    where = where or home.config
    if name in table:
        return table[name]
    module, colon, attribute = name.partition(":")
    if not colon:
        raise BadInputError(
            f"{where}: there is no {kind} policy {name!r}. "
            f"Choose {', '.join(table)}, or module:name for one of your own."
        )
    if home.path not in sys.path:
        sys.path.append(home.path)
    importlib.invalidate_caches()
    try:
        policy = getattr(importlib.import_module(module), attribute)
        try_out(policy)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise BadInputError(f"{where}: the {kind} policy {name} fails ({cause}).") from None
    return cast(T, policy)
