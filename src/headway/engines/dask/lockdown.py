"""Keeping Dask from running anything that it is sent, and telling who is at the other end.

Dask trusts whoever passes TLS: it unpickles parts of any message before it looks for a handler,
and many of its handlers run code. In Headway's processes a message is decoded as plain data, and
only the handlers that are listed exist.
"""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any, NoReturn

import distributed.protocol
import distributed.protocol.pickle
import msgpack
from distributed import Security
from distributed.comm.core import Comm
from distributed.core import Status

from headway.engines.dask.tickets import NAME_PREFIX
from headway.model.certificates import KeyPair

SERVER = ""
"""Who is at the other end of a connection that has the scheduler's key, and so no ticket."""

_NOT_OFFERED = "A Headway ticket admits a worker, and does nothing else."

logger = logging.getLogger(__name__)


class CallRefusedError(Exception):
    """Raised by a handler, to tell its caller why not and close the connection."""

    def __init__(self, reason: str = _NOT_OFFERED) -> None:
        super().__init__(reason)


def forbid_unpickling() -> None:
    """For the whole process. Dask looks both functions up each time that it uses them."""
    distributed.protocol.loads = _decode  # type: ignore[attr-defined, assignment]
    # This one is for what Dask finds inside a decoded message, such as an error in an answer.
    distributed.protocol.pickle.loads = _never_unpickle


def _decode(frames: Sequence[Any], **_: object) -> Any:
    """Decode a message as msgpack. What Dask sent in frames of its own stays bytes."""

    def as_bytes(value: dict[str, Any]) -> Any:
        if "__Pickled__" in value:
            _never_unpickle()
        if (offset := value.get("__Serialized__")) is None:
            return value
        count = msgpack.loads(frames[offset])["num-sub-frames"]
        parts = frames[offset + 1 : offset + 1 + count]
        return parts[0] if count == 1 else b"".join(parts)

    try:
        return msgpack.loads(frames[0], object_hook=as_bytes, use_list=False, strict_map_key=False)
    except Exception as error:
        raise EOFError from error  # This is the error on which Dask closes the connection.


def _never_unpickle(*_: object, **__: object) -> NoReturn:
    raise UnpicklingError("Headway unpickles nothing that it is sent.")


class MutualTls(Security):
    """Connects only to what `trusts` has signed, and is called only by what `admits` has."""

    def __init__(self, own: KeyPair, trusts: str, admits: str = "") -> None:
        super().__init__(**_tls_options(own, trusts))  # type: ignore[no-untyped-call]
        self._listening = Security(**_tls_options(own, admits or trusts))

    def get_listen_args(self, role: str) -> Any:
        return self._listening.get_listen_args(role)


def _tls_options(own: KeyPair, certificates: str) -> dict[str, Any]:
    roles = ("client", "scheduler", "worker")
    return {
        "require_encryption": True,
        "tls_ca_file": certificates,
        "tls_min_version": None,
        **{f"tls_{role}_cert": own.certificate for role in roles},
        **{f"tls_{role}_key": own.key for role in roles},
    }


def holder_of(comm: Comm) -> str:
    """The id of the ticket at the other end of a connection, or `SERVER`."""
    certificate = comm.extra_info["peercert"]
    # TLS has accepted it, so it is either signed by the authority or one of the server's own.
    if certificate["subject"] == certificate["issuer"]:
        return SERVER
    (((_, name),),) = certificate["subject"]
    return str(name).removeprefix(NAME_PREFIX)


class Handlers(dict[str, Callable[..., Awaitable[Any]]]):
    """Takes the place of a Dask server's handlers. Each is called with the connection first."""

    def __init__(self, handlers: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__({name: _guarded(handler) for name, handler in handlers.items()})

    def __missing__(self, name: str) -> Callable[..., Awaitable[Any]]:
        return _refuse_call


def _guarded(handler: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Dask would answer an exception with its pickle, and leave the connection open."""

    async def handle(comm: Comm, **arguments: Any) -> Any:
        try:
            result = handler(comm, **arguments)
            return await result if inspect.isawaitable(result) else result
        except CallRefusedError as error:
            return await _refuse(comm, str(error))
        except Exception as error:
            logger.debug("A call from %s has failed.", comm.peer_address, exc_info=True)
            return await _refuse(comm, f"The call has failed with {type(error).__name__}.")

    return handle


async def _refuse_call(comm: Comm, **_: object) -> Status:
    return await _refuse(comm, _NOT_OFFERED)


async def _refuse(comm: Comm, reason: str) -> Status:
    """Answer in a form that Dask's calls, and its workers' registration, raise as an error."""
    texts = dict.fromkeys(("exception", "exception_text", "message"), reason)
    with suppress(OSError):
        await comm.write({"status": "uncaught-error", "time": time.time(), **texts})
        await comm.close()
    return Status.dont_reply


class StreamHandlers(dict[str, Callable[..., Any]]):
    """Takes the place of the handlers for a stream. Any other message on it is ignored."""

    def __missing__(self, name: str) -> Callable[..., None]:
        return lambda **_: None
