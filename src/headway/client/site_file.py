"""Reading a site file. Every error names the key at fault."""

import os
import re
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import msgspec

from headway.model.errors import BadInputError
from headway.model.site_kinds import SITE_KINDS, SiteKind
from headway.model.sites import Credential, Site, check_site
from headway.model.text import read_text
from headway.model.units import parse_duration, parse_size

_INHERITED = ["PATH", *(name for kind in SITE_KINDS.values() for name in kind.config_variables)]
_KEYS = [x for x in Site.__struct_fields__ if x not in ("name", "inherited", "other_account")]
_WITH_UNITS: dict[str, Callable[[str], float]] = {
    "memory": parse_size,
    "disk": parse_size,
    "cache_size": parse_size,
    "lifetime": parse_duration,
    "idle_timeout": parse_duration,
    "poll": parse_duration,
}
_OPTIONS_THAT_ASK_FOR = {
    "cpus": "cpu|exclusive|tasks|'-[cn]",
    "gpus": "gpu|gres|'-G",
    "memory": "mem",
}
_OF_A_CLASS = ("cores", "processes", "queue", "walltime", "threads_per_worker", "memory_limit")
"""The usual arguments of Dask's cluster classes, some of which resemble a site's own keys."""
_SITE_FILES = ("scheduler_file", "tls_ca_file", "tls_cert", "tls_key")
_CREDENTIAL_FILES = ("ssh_key", "x509_proxy", "token_file")
_TYPES_IN_WORDS = {
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
    " | null`": "`",
}


def read_sites(path: str) -> list[Site]:
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"{path} is not valid TOML: {error}.") from None
    try:
        _check_keys(document, ["sites"], "")
        if not (isinstance(sites := document.get("sites"), dict) and sites):
            raise BadInputError("there is no site. Begin one with a line such as [sites.campus].")
        folder = os.path.dirname(os.path.abspath(path))
        return [_site(name, table, folder) for name, table in sites.items()]
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from None


def _site(name: str, table: object, folder: str) -> Site:
    """Build a site from its table. Relative paths start from `folder`, which holds the file."""
    where = f"sites.{name}"
    if not isinstance(table, dict):
        raise BadInputError(
            f"{where}: a site is a table. Begin it with a line like [sites.campus]."
        )
    if "cluster" in table and (key := next((x for x in table if x in _OF_A_CLASS), None)):
        raise BadInputError(f"{where}.{key}: it is the class's argument. Put it in cluster_args.")
    _check_keys(table, _KEYS, f"{where}.")
    kind = _kind(table.get("kind"), where)
    terms = _defaults(table, kind) | table
    for key in _WITH_UNITS.keys() & terms.keys():
        try:
            terms[key] = _WITH_UNITS[key](str(terms[key]))
        except BadInputError as error:
            raise BadInputError(f"{where}.{key}: {error}") from None
    if isinstance(terms.get("setup"), str):
        terms["setup"] = [terms["setup"]]
    if isinstance(terms.get("folder"), str) and not (terms.get("login") or terms.get("hosts")):
        terms["folder"] = _resolve(terms["folder"], folder)
    for key in _SITE_FILES:
        if isinstance(terms.get(key), str):
            terms[key] = _resolve(terms[key], folder)
    if isinstance(terms.get("python"), str) and "/" in terms["python"]:
        terms["python"] = _resolve(terms["python"], folder)
    if isinstance(terms.get("credentials"), list):
        for number, credential in enumerate(terms["credentials"]):
            if isinstance(credential, dict):
                _prepare_credential(credential, f"{where}.credentials[{number}].", folder)
    inherited = {
        variable: os.environ[variable]
        for variable in _INHERITED
        if variable in os.environ and os.environ[variable].isprintable()
    }
    try:
        site = msgspec.convert(terms | {"name": name, "inherited": inherited}, Site)
    except msgspec.ValidationError as error:
        raise BadInputError(_explain(where, str(error))) from None
    check_site(site)
    return site


def _prepare_credential(table: dict[str, Any], where: str, folder: str) -> None:
    """Check the keys of a credential's table, and make its paths absolute."""
    _check_keys(table, list(Credential.__struct_fields__), where)
    for key in _CREDENTIAL_FILES:
        if isinstance(table.get(key), str):
            table[key] = _resolve(table[key], folder)


def _kind(name: object, where: str) -> SiteKind:
    if isinstance(name, str) and name in SITE_KINDS:
        return SITE_KINDS[name]
    *others, last = (f'"{known}"' for known in SITE_KINDS)
    raise BadInputError(f"{where}.kind: it must be {', '.join(others)} or {last}.")


def _defaults(table: dict[str, Any], kind: SiteKind) -> dict[str, Any]:
    if kind.is_batch_system:
        return _batch_defaults(table, kind)
    if kind.has_hosts:
        return _host_defaults(table)
    return _cluster_defaults(table)


def _batch_defaults(table: dict[str, Any], kind: SiteKind) -> dict[str, Any]:
    """The defaults of a batch system. A resource that `submit_args` may ask for gets none."""
    defaults: dict[str, Any] = {"cpus": 1, "gpus": 0, "lifetime": "1h"}
    if kind.default_memory:
        defaults["memory"] = kind.default_memory
    for key, pattern in _OPTIONS_THAT_ASK_FOR.items():
        if re.search(pattern, str(table.get("submit_args")), re.IGNORECASE):
            defaults.pop(key, None)
    return defaults


def _host_defaults(table: dict[str, Any]) -> dict[str, Any]:
    """The defaults of SSH hosts: one pilot on each, and no GPUs for pilots that share a host."""
    hosts = len(table["hosts"]) if isinstance(table.get("hosts"), list) else 1
    defaults = {"max_pilots": hosts}
    more_than_hosts = isinstance(table.get("max_pilots"), int) and table["max_pilots"] > hosts
    if more_than_hosts and "cpus" in table and "memory" in table:
        defaults["gpus"] = 0
    return defaults


def _cluster_defaults(table: dict[str, Any]) -> dict[str, Any]:
    """The `walltime` of a cluster class, in the one form that all batch systems read alike."""
    arguments = table.get("cluster_args")
    walltime = arguments.get("walltime") if isinstance(arguments, dict) else None
    if not (parts := re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):(\d\d):(\d\d)", str(walltime))):
        return {}
    days, hours, minutes, seconds = map(int, parts.groups("0"))
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return {"lifetime": f"{total}s"} if total else {}


def _check_keys(table: dict[str, Any], known: list[str], where: str) -> None:
    for key in table:
        if key not in known:
            similar = get_close_matches(key.lower(), known, 1)
            remedy = f"Did you mean {similar[0]}?" if similar else f"There are: {', '.join(known)}."
            raise BadInputError(f"{where}{key}: there is no such key. {remedy}")


def _resolve(path: str, folder: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path.replace("\0", "\n"))))


def _explain(where: str, error: str) -> str:
    """Reword msgspec's validation error for the author of a site file."""
    cause, _, path = error.partition(" - at `$")
    for term, words in reversed(_TYPES_IN_WORDS.items()):
        cause = cause.replace(term, words)
    cause = re.sub(r"^Object missing required field `(\w+)`", r"it needs a \1", cause)
    return f"{where}{path.rstrip('`')}: {cause[0].lower()}{cause[1:]}."
