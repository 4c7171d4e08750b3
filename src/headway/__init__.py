"""Headway: a cluster scheduler for research groups. These names are its whole Python API."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from headway.client.batches import BatchError, NewJob
    from headway.client.booking import Booking
    from headway.client.client import Client, Result
    from headway.client.endings import EndWatcher
    from headway.client.functions.executor import Executor
    from headway.client.job import Job
    from headway.client.steps import Step
    from headway.model.errors import (
        BadInputError,
        HeadwayError,
        HeadwayWarning,
        NotFoundError,
        RefusedError,
        TaskError,
        UnavailableError,
        WaitTimeoutError,
    )
    from headway.model.jobs import Failure, State
    from headway.model.queue import QueueAttempt, QueueJob, QueueTask, TaskRange

__all__ = [
    "BadInputError",
    "BatchError",
    "Booking",
    "Client",
    "EndWatcher",
    "Executor",
    "Failure",
    "HeadwayError",
    "HeadwayWarning",
    "Job",
    "NewJob",
    "NotFoundError",
    "QueueAttempt",
    "QueueJob",
    "QueueTask",
    "RefusedError",
    "Result",
    "State",
    "Step",
    "TaskError",
    "TaskRange",
    "UnavailableError",
    "WaitTimeoutError",
]

_MODULES = (
    *("model.errors", "model.jobs", "model.queue"),
    *(
        "client.client",
        "client.steps",
        "client.batches",
        "client.endings",
        "client.functions.executor",
    ),
)


def __getattr__(name: str) -> object:
    """Import on first use, since the server, the worker and the command all pass through here."""
    if name in __all__:
        for module in _MODULES:
            if value := getattr(import_module(f"headway.{module}"), name, None):
                return value
    raise AttributeError(f"module 'headway' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
