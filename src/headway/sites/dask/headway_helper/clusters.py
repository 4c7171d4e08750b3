"""Connecting to a user's cluster, or making one of a class that the user has named.

Dask runs any code for whoever connects. So a cluster that is made here admits only the holder of a
new key, and has no dashboard, unless the site's arguments say otherwise.
"""

import asyncio
import inspect
import json
import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import dask.config
import distributed
from distributed import Client, Security
from distributed.versions import get_versions

from .protocol import ClusterError, SchedulerGoneError, Settings, describe, first_cause

CONNECT_SECONDS = 10
_ANY_LOOPBACK_PORT = "127.0.0.1:0"
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": _ANY_LOOPBACK_PORT}


async def connect(settings: Settings, cluster: Any) -> Any:
    """A client of `cluster`, or if that is None, of the scheduler that the site names."""
    if cluster is None:
        target = where = settings["address"] or _read_address(str(settings["scheduler_file"]))
        security = _users_security(settings) or Security()
        if where.startswith("tls://") and not security.get_connection_args("client")["ssl_context"]:
            raise ClusterError(
                f"The Dask scheduler at {where} needs TLS files. "
                "Set the site's tls_ca_file, tls_cert and tls_key."
            )
    else:
        target, where, security = cluster, cluster.scheduler_address, None
    client: Any = None
    try:
        client = Client(
            target,
            security=security,
            name=settings["name"],
            timeout=CONNECT_SECONDS,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=False,
        )
        await asyncio.wait_for(client, CONNECT_SECONDS + 2)
        check_versions(await client.scheduler.versions(), "The Dask scheduler")
    except Exception as error:
        if client is not None:
            await client.close()
        if isinstance(error, ClusterError):
            raise
        if cluster is None and isinstance(first_cause(error), ConnectionRefusedError):
            raise SchedulerGoneError(
                f"No Dask scheduler listens at {where}. Start it, or give the site its new address."
            ) from error
        raise ClusterError(
            f"Cannot connect to the Dask scheduler at {where}: {describe(error)}. Check that it "
            "runs there, whether it needs TLS files, and that the site's python has its Dask."
        ) from error
    return client


def check_versions(versions: dict[str, Any], subject: str) -> None:
    """Code from another Python, or a task from another Dask, can crash whoever receives it."""
    theirs, ours = _in_words(versions), _in_words(get_versions())
    if theirs != ours:
        raise ClusterError(
            f"{subject} has {theirs}, but {sys.executable} has {ours}. "
            "Set the site's python to one that matches."
        )


def _in_words(versions: dict[str, Any]) -> str:
    python = ".".join(versions["host"]["python"].split(".")[:2])
    return f"Python {python} and distributed {versions['packages']['distributed']}"


async def create(settings: Settings, keys: dict[str, str]) -> Any:
    """A running cluster of the site's class, without workers."""
    name = str(settings["cluster"])
    try:
        cls = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ClusterError(
            f"Cannot import {name} with {sys.executable}: {describe(error)}. "
            "Check the name, or set the site's python to one that has the package."
        ) from error
    if not callable(cls):
        raise ClusterError(f"{name} is not a cluster class, as distributed.LocalCluster is.")
    parameters = _parameters_of(cls)
    arguments = _with_defaults(settings, cls, parameters)
    is_secured = arguments.pop("security", True)
    if is_secured and "security" not in parameters:
        raise ClusterError(
            f"{name} takes no security argument, so Headway cannot keep others from running code "
            "on it. If something else does, put security = false in cluster_args."
        )
    if is_secured:
        arguments["security"] = _users_security(settings) or _security(
            keys["certificate"], keys["certificate"], keys["key"]
        )
    elif parameters.get("security") is True:
        arguments["security"] = False
    try:
        cluster = await cls(**arguments, asynchronous=True)
    except Exception as error:
        cause = describe(error).partition(" job_kwargs=")[0]  # The rest repeats every argument.
        raise ClusterError(f"{name} did not start: {cause}. Check cluster_args.") from error
    address = cluster.scheduler_address
    if is_secured and not address.startswith(("tls://", "wss://", "inproc://")):
        await cluster.close()
        raise ClusterError(
            f"{name} listens at {address} without TLS, so anyone could run code on it. "
            "Drop the protocol from cluster_args, or if that is safe, add security = false."
        )
    return cluster


def _read_address(scheduler_file: str) -> str:
    try:
        return str(json.loads(Path(scheduler_file).read_text())["address"])
    except FileNotFoundError as error:
        raise SchedulerGoneError(
            f"Cannot read {scheduler_file}: {error.strerror}. Is its scheduler running?"
        ) from error
    except OSError as error:
        raise ClusterError(f"Cannot read {scheduler_file}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise ClusterError(f"{scheduler_file} is not a Dask scheduler's file.") from error


def _users_security(settings: Settings) -> Security | None:
    ca_file, cert, key = settings["tls_ca_file"], settings["tls_cert"], settings["tls_key"]
    if not (ca_file and cert):
        return None
    for path in filter(None, (ca_file, cert, key)):
        try:
            open(path).close()
        except OSError as error:
            raise ClusterError(f"Cannot read {path}: {error.strerror}.") from error
    return _security(ca_file, cert, key)


def _security(authority: str, cert: str, key: str | None) -> Security:
    """Dask takes each of these as a path, or as the text of a PEM file."""
    options = {"tls_ca_file": authority, "tls_min_version": None}
    for role in ("client", "scheduler", "worker"):
        options |= {f"tls_{role}_cert": cert, f"tls_{role}_key": key}
    return Security(require_encryption=True, **options)


def _parameters_of(cls: Any) -> dict[str, Any]:
    """The defaults of the parameters that a class names, and that it passes on to its bases."""
    functions = [cls]
    if inspect.isclass(cls):
        functions = [vars(x)["__init__"] for x in cls.__mro__ if "__init__" in vars(x)]
    defaults: dict[str, Any] = {}
    for function in functions:
        parameters = inspect.signature(function).parameters
        defaults = {name: x.default for name, x in parameters.items()} | defaults
        if not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
            break
    return defaults


def _with_defaults(settings: Settings, cls: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(settings["cluster_args"])
    if "n_workers" in parameters:
        arguments["n_workers"] = 0
    wants_dashboard = "dashboard_address" in json.dumps(arguments)
    if not wants_dashboard:  # Dask serves its logs over HTTP even without a dashboard.
        dask.config.set({f"distributed.{x}.http.routes": [] for x in ("scheduler", "worker")})
    if inspect.isclass(cls) and issubclass(cls, distributed.LocalCluster):
        # Without this, each worker of a cluster that begins empty has the whole machine.
        arguments.setdefault("threads_per_worker", settings["cpus"] or 1)
        if not wants_dashboard:
            arguments["scheduler_kwargs"] = _NO_DASHBOARD | arguments.get("scheduler_kwargs", {})
    elif "job_cls" in parameters and hasattr(cls, "job_cls"):
        _add_jobqueue_defaults(arguments, cls, wants_dashboard)
    return arguments


def _add_jobqueue_defaults(arguments: dict[str, Any], cls: Any, wants_dashboard: bool) -> None:
    """One Dask worker to a batch job, so that its pilot offers the whole job."""
    arguments.setdefault("processes", 1)
    section = f"jobqueue.{arguments.get('config_name', cls.job_cls.config_name)}"

    def given(name: str) -> Any:
        return arguments.get(name) or dask.config.get(f"{section}.{name}", None)

    # The workers' keys go there. This process's own folder is private.
    arguments["shared_temp_directory"] = given("shared_temp_directory") or os.getcwd()
    if not wants_dashboard:
        arguments["scheduler_options"] = (given("scheduler_options") or {}) | _NO_DASHBOARD
    arguments["worker_extra_args"] = [
        *("--no-dashboard", "--dashboard-address", _ANY_LOOPBACK_PORT),
        *(given("worker_extra_args") or ()),
    ]
