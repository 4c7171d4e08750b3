"""The rules for the keys that say which Dask cluster a site borrows from."""

import re

from headway.model.sites import Site

_ADDRESS = r"((tcp|tls|ucxx?|wss?)://)?(\[[0-9a-fA-F:.]+\]|\w[\w.-]*):([0-9]{1,5})"
_CLASS = r"[^\W\d]\w*(\.[^\W\d]\w*)+"
_MAX_PORT = 65_535
_RESERVED_ARGUMENTS = ("n_workers", "asynchronous", "loop")


def first_conflict(site: Site) -> str | None:
    """The first of these keys that is missing or wrong, as `key: cause`."""
    given = [x for x in ("address", "scheduler_file", "cluster") if getattr(site, x) is not None]
    if not given:
        return (
            'address: say which cluster, with address = "tcp://HOST:8786", a `scheduler_file`, '
            'or a class such as cluster = "distributed.LocalCluster".'
        )
    if len(given) > 1:
        return f"{given[1]}: it contradicts {given[0]}. Drop one or the other."
    if site.address is not None and not _is_address(site.address):
        return f"address: {site.address!r} is not a scheduler's. Write it like tcp://HOST:8786."
    if site.python is not None and not re.fullmatch(r"[^-].*", site.python):
        return "python: it must be a program's path or name."
    return _class_conflict(site) or _tls_conflict(site)


def _is_address(text: str) -> bool:
    match = re.fullmatch(_ADDRESS, text)
    return match is not None and 0 < int(match[4]) <= _MAX_PORT


def _class_conflict(site: Site) -> str | None:
    if site.cluster is None:
        return "cluster_args: there is no `cluster` to take them." if site.cluster_args else None
    if not re.fullmatch(_CLASS, site.cluster):
        return f"cluster: {site.cluster!r} is not a class. Write it like distributed.LocalCluster."
    for name in _RESERVED_ARGUMENTS:
        if name in site.cluster_args:
            return (
                f"cluster_args.{name}: Headway starts the cluster, and scales it up to "
                "`max_pilots`. Drop it."
            )
    if not isinstance(site.cluster_args.get("security", True), bool):
        return (
            "cluster_args.security: it must be true or false. "
            "Keys of your own are `tls_ca_file`, `tls_cert` and `tls_key`."
        )
    return None


def _tls_conflict(site: Site) -> str | None:
    if not (site.tls_ca_file or site.tls_cert or site.tls_key):
        return None
    for key in ("tls_ca_file", "tls_cert"):  # The key may be in the certificate's file.
        if not getattr(site, key):
            return f"{key}: TLS needs it."
    if site.address and not site.address.startswith(("tls://", "wss://")):
        return "address: with TLS files, it must begin with tls://."
    if site.cluster_args.get("security") is False:
        return "cluster_args.security: it contradicts the TLS files. Drop one or the other."
    return None
