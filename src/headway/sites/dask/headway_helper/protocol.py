"""What the adapter and the helper must agree on."""

from typing import Any, TypedDict

SOCKET = "socket"
"""In the helper's folder. A connection carries one JSON request, and one line in answer."""

LOG_SUFFIX = ".log"
"""A helper's log lies beside its folder. The helper holds a lock on it for as long as it lives."""

GRANT_VARIABLE = "HEADWAY_DASK_GRANT"
"""Tells a pilot what it may offer: `cpus`, `memory`, `gpus` and `end`, as JSON."""


class Settings(TypedDict):
    """The keys of a site that the helper needs."""

    name: str
    """The helper's name, which marks its pilots on Dask's workers."""
    python: str | None
    address: str | None
    scheduler_file: str | None
    cluster: str | None
    cluster_args: dict[str, Any]
    tls_ca_file: str | None
    tls_cert: str | None
    tls_key: str | None
    cpus: int | None
    memory: int | None
    """For the tasks, and the pilot's own worker."""
    gpus: int | None
    lifetime: float | None
    poll: float
    env: dict[str, str]


class ClusterError(Exception):
    """The cluster cannot be used. The message is for the user."""


class SchedulerGoneError(ClusterError):
    """The user's scheduler has closed. Its workers close with it, and their pilots with them."""


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error.__cause__, Exception):  # A timeout's CancelledError says nothing.
        error = error.__cause__
    return error


def describe(error: BaseException) -> str:
    """The message of an exception's first cause, on one line. Dask's own wrappers say little."""
    error = first_cause(error)
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__
