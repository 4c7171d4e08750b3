"""The policies that pick a site's credentials in use. Each is a function, and keeps no state.

Credentials and users are known by their names alone, so a list can be reordered, cut or added to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Situation(NamedTuple):
    credentials: tuple[str, ...]
    """The valid credentials, in the order of the site file."""
    users: tuple[str, ...]
    """The users whose tasks wait for the site, or run there."""
    busy: frozenset[str]
    """The credentials that still have pilots."""
    memory: dict[str, Any]
    """What the policy returned last time. It is empty at first, and is stored as JSON."""


class Choice(NamedTuple):
    in_use: dict[str, str | None]
    """For each credential, the only user that its pilots serve, or None for anyone."""
    memory: dict[str, Any]


CredentialPolicy = Callable[[Situation], Choice]


def _first(situation: Situation) -> Choice:
    return Choice(dict.fromkeys(situation.credentials[:1]), {})


def _all(situation: Situation) -> Choice:
    return Choice(dict.fromkeys(situation.credentials), {})


def _user_count(situation: Situation) -> Choice:
    return Choice(dict.fromkeys(situation.credentials[: len(situation.users)]), {})


def _rotate(situation: Situation) -> Choice:
    """A window over the list: a user who comes extends its end, and one who goes, its start."""
    names, memory = situation.credentials, situation.memory
    left = len(set(memory.get("users", ())).difference(situation.users))
    window = [name for name in memory.get("window", [])[left:] if name in names]
    end = memory.get("end")
    after = names.index(end) + 1 if end in names else 0
    for name in names[after:] + names[:after]:
        if len(window) < len(situation.users) and name not in window:
            window.append(end := name)
    return Choice(
        dict.fromkeys(window), {"window": window, "end": end, "users": sorted(situation.users)}
    )


def _per_user(situation: Situation) -> Choice:
    """A new user gets the credential unused for longest, of those that nobody and no pilot has."""
    owners: dict[str, str] = dict(situation.memory.get("owners", {}))
    used: list[str] = situation.memory.get("used", [])
    in_use: dict[str, str | None] = {
        name: owners[name] for name in situation.credentials if owners.get(name) in situation.users
    }
    by_age = sorted(
        situation.credentials, key=lambda name: used.index(name) if name in used else -1
    )
    spare = (name for name in by_age if name not in in_use and name not in situation.busy)
    for user in [user for user in situation.users if user not in in_use.values()]:
        if name := next(spare, None):
            owners = {each: owner for each, owner in owners.items() if owner != user}
            in_use[name] = owners[name] = user
    latest = sorted(situation.busy.union(in_use))
    used = [name for name in used if name not in latest] + latest
    return Choice(in_use, {"owners": owners, "used": used})


CREDENTIAL_POLICIES: dict[str, CredentialPolicy] = {
    "first": _first,
    "all": _all,
    "user-count": _user_count,
    "rotate": _rotate,
    "per-user": _per_user,
}
