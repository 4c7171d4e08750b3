"""What a pilot's worker takes for itself of the memory and the disk that its job is granted."""

from math import ceil

from headway.model.errors import BadInputError
from headway.model.sites import Site

WORKER_MEMORY = 256 << 20
"""The least that is kept for the worker, its helpers and its deputies."""
_MEMORY_WHEN_IDLE = 192 << 20
_MEMORY_PER_TASK = 4 << 20
"""For the buffers through which a running task's files and output pass."""

DISK_PER_CACHE_BYTE = 2
"""The cache gets at most half of a pilot's disk, which leaves the other half to sandboxes."""


def worker_memory(cpus: int | None) -> int:
    return max(WORKER_MEMORY, _MEMORY_WHEN_IDLE + _MEMORY_PER_TASK * (cpus or 1))


def mebibytes(size: int) -> int:
    return ceil(size / 2**20)


def check_cache_fits(site: Site) -> None:
    if site.disk and site.cache_size and site.cache_size * DISK_PER_CACHE_BYTE > site.disk:
        raise BadInputError(
            "cache_size: it is over half of `disk`, and sandboxes need the rest. "
            "Lower it, or raise `disk`."
        )
