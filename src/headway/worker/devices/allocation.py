"""What a batch system has granted the job that this process is in, as a worker's options."""

import os
import time
from collections.abc import Mapping
from math import inf

from msgspec.structs import replace

from headway.model.errors import BadInputError
from headway.model.options import WorkerOptions
from headway.sites import ADAPTERS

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
        memory=allocation.memory,
        visible_gpus=allocation.gpus,
        lifetime=lifetime,
    )
