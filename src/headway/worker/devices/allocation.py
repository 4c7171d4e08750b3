"""What a batch system has granted the job that this process is in, as a worker's options."""

import os
import time
from collections.abc import Mapping
from math import inf

from msgspec.structs import replace

from headway.files.cache import DEFAULT_BYTES
from headway.model.errors import BadInputError
from headway.model.options import WorkerOptions
from headway.sites import ADAPTERS
from headway.sites.adapter import Allocation
from headway.sites.overhead import DISK_PER_CACHE_BYTE, WORKER_MEMORY, worker_memory
from headway.worker.devices.detect import detect_memory

_LEAST_MEMORY = 1 << 20
"""What is offered of a grant that the worker needs all of. Tasks without `--memory` still run."""

_EARLY_SECONDS = 2.0
"""A worker leaves this long before its limit, so that it is not killed or held for passing it."""


def granted(options: WorkerOptions, environment: Mapping[str, str] = os.environ) -> WorkerOptions:
    """The options with a pilot's allocation filled in: it offers nothing else of its machine."""
    if not options.pilot:
        return options
    adapter = ADAPTERS[options.pilot.kind]
    try:
        allocation = adapter.read_allocation(environment)
    except (KeyError, ValueError, OSError) as error:
        raise BadInputError(f"Cannot tell what {options.pilot.kind} granted: {error!r}.") from None
    if allocation is None:
        return options
    left = min(allocation.end - time.time() - _EARLY_SECONDS, options.lifetime or inf)
    lifetime = max(left, 1.0) if left < inf else None
    return replace(
        options,
        cpus=allocation.cpus,
        memory=_memory(options.memory, allocation),
        visible_gpus=allocation.gpus,
        lifetime=lifetime,
        cache_size=_cache_size(options, allocation.disk),
    )


def _memory(stated: int | None, allocation: Allocation) -> int:
    """The grant less the worker's own. More CPUs than were asked for take none of the stated."""
    limit = allocation.memory or detect_memory()
    for_stated = min(stated or 0, limit - WORKER_MEMORY)
    return max(limit - worker_memory(allocation.cpus), for_stated, _LEAST_MEMORY)


def _cache_size(options: WorkerOptions, disk: int | None) -> int | None:
    """A grant of disk is for the job's temporary folder, and says nothing of another workdir."""
    if disk is None or options.workdir:
        return options.cache_size
    wanted = DEFAULT_BYTES if options.cache_size is None else options.cache_size
    return min(wanted, disk // DISK_PER_CACHE_BYTE)
