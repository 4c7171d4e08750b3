"""Which versions can work together."""

from functools import cache
from importlib.metadata import version
from typing import TypedDict

from headway.model.errors import OtherVersionError, RefusedError
from headway.model.messages import PROTOCOL

TESTED = ((2026, 1), (2027, 1))
"""The first release of `distributed` that `hooks` is tested with, and the first that it is not."""


class Versions(TypedDict):
    headway: str
    protocol: int
    distributed: str


@cache
def own() -> Versions:
    """This process's versions, read once. Raises `RefusedError` for an untested Dask."""
    dask = version("distributed")
    if not TESTED[0] <= tuple(map(int, dask.split(".")[:2])) < TESTED[1]:
        first, last = (f"{year}.{month}" for year, month in TESTED)
        wanted = f"distributed>={first},<{last}"
        raise RefusedError(f"Headway needs {wanted}, and this Python has {dask}. Install that.")
    return Versions(headway=version("headway"), protocol=PROTOCOL, distributed=dask)


def check_against(servers: Versions) -> None:
    mine = own()
    if servers["protocol"] != mine["protocol"]:
        raise OtherVersionError(
            f"The server has Headway {servers['headway']} (protocol {servers['protocol']}), and "
            f"this worker {mine['headway']} (protocol {mine['protocol']}). Use the same on both."
        )
    if (theirs := servers["distributed"]) != mine["distributed"]:
        raise OtherVersionError(
            f"The server has distributed {theirs}, and this worker {mine['distributed']}. "
            f"Run `pip install distributed=={theirs}` here."
        )
