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
_KEYS = [key for key in Site.__struct_fields__ if key not in ("name", "inherited")]
_WITH_UNITS: dict[str, Callable[[str], float]] = {
    "memory": parse_size,
    "cache_size": parse_size,
    "lifetime": parse_duration,
    "idle_timeout": parse_duration,
}
_ASKED_BY = {"cpus": "cpu|exclusive|tasks|'-[cn]", "gpus": "gpu|gres|'-G", "memory": "mem"}
_FILES = ("ssh_key", "x509_proxy", "token_file")
_WORDS = {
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
    """The paths of credentials are relative to the file's `folder`."""
    where = f"sites.{name}"
    if not isinstance(table, dict):
        raise BadInputError(
            f"{where}: a site is a table. Begin it with a line like [sites.campus]."
        )
    _check_keys(table, _KEYS, f"{where}.")
    kind = _kind(table.get("kind"), where)
    defaults = _batch_defaults(table, kind) if kind.is_batch_system else _host_defaults(table)
    terms = defaults | table
    for key in _WITH_UNITS.keys() & terms.keys():
        try:
            terms[key] = _WITH_UNITS[key](str(terms[key]))
        except BadInputError as error:
            raise BadInputError(f"{where}.{key}: {error}") from None
    if isinstance(terms.get("setup"), str):
        terms["setup"] = [terms["setup"]]
    if isinstance(terms.get("folder"), str) and not (terms.get("login") or terms.get("hosts")):
        terms["folder"] = _resolve(terms["folder"], folder)
    credentials = terms.get("credentials")
    for place, each in enumerate(credentials if isinstance(credentials, list) else ()):
        if isinstance(each, dict):
            _check_keys(each, [*Credential.__struct_fields__], f"{where}.credentials[{place}].")
            each |= {x: _resolve(each[x], folder) for x in _FILES if isinstance(each.get(x), str)}
    inherited = {x: os.environ[x] for x in _INHERITED if os.environ.get(x, "\0").isprintable()}
    try:
        site = msgspec.convert(terms | {"name": name, "inherited": inherited}, Site)
    except msgspec.ValidationError as error:
        raise BadInputError(_explain(where, str(error))) from None
    check_site(site)
    return site


def _kind(name: object, where: str) -> SiteKind:
    if isinstance(name, str) and name in SITE_KINDS:
        return SITE_KINDS[name]
    *others, last = (f'"{known}"' for known in SITE_KINDS)
    raise BadInputError(f"{where}.kind: it must be {', '.join(others)} or {last}.")


def _batch_defaults(table: dict[str, Any], kind: SiteKind) -> dict[str, Any]:
    """What `submit_args` may ask for is left open, for a pilot to show."""
    defaults: dict[str, Any] = {"cpus": 1, "gpus": 0, "lifetime": "1h"}
    if kind.default_memory:
        defaults["memory"] = kind.default_memory
    for key, signs in _ASKED_BY.items():
        if re.search(signs, str(table.get("submit_args")), re.IGNORECASE):
            defaults.pop(key, None)
    return defaults


def _host_defaults(table: dict[str, Any]) -> dict[str, Any]:
    """A pilot for each host. More than that share a host, and so cannot each have its GPUs."""
    hosts = len(table["hosts"]) if isinstance(table.get("hosts"), list) else 1
    crowded = isinstance(table.get("max_pilots"), int) and table["max_pilots"] > hosts
    parted = crowded and "cpus" in table and "memory" in table
    return {"max_pilots": hosts} | ({"gpus": 0} if parted else {})


def _check_keys(table: dict[str, Any], known: list[str], where: str) -> None:
    for key in table:
        if key not in known:
            like = get_close_matches(key.lower(), known, 1)
            remedy = f"Did you mean {like[0]}?" if like else f"There are: {', '.join(known)}."
            raise BadInputError(f"{where}{key}: there is no such key. {remedy}")


def _resolve(path: str, folder: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path.replace("\0", "\n"))))


def _explain(where: str, error: str) -> str:
    cause, _, path = error.partition(" - at `$")
    for term, words in reversed(_WORDS.items()):
        cause = cause.replace(term, words)
    cause = re.sub(r"^Object missing required field `(\w+)`", r"it needs a \1", cause)
    return f"{where}{path.rstrip('`')}: {cause[0].lower()}{cause[1:]}."
