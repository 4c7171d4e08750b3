"""Headway: a cluster scheduler for research groups. These names are its whole Python API."""

from headway.client.client import Client, Result
from headway.client.job import Job
from headway.model.errors import (
    BadInputError,
    HeadwayError,
    HeadwayWarning,
    NotFoundError,
    RefusedError,
    UnavailableError,
    WaitTimeoutError,
)
from headway.model.jobs import Failure, State

__all__ = [
    "BadInputError",
    "Client",
    "Failure",
    "HeadwayError",
    "HeadwayWarning",
    "Job",
    "NotFoundError",
    "RefusedError",
    "Result",
    "State",
    "UnavailableError",
    "WaitTimeoutError",
]
