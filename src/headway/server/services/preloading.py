"""Reading many finished jobs ahead of the turn that needs them, so that the turn is short."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from headway.server.driver import Driver
from headway.server.pacing import paced

_FROM_JOBS = 500


@asynccontextmanager
async def preloading(driver: Driver, jobs: Collection[int]) -> AsyncIterator[None]:
    ids = jobs if len(jobs) >= _FROM_JOBS else []
    try:
        async for id in paced(ids):
            if id not in driver.queries.jobs and driver.reader.has_job(id):
                driver.reader.preload(id)
        yield
    finally:
        driver.reader.drop_preloaded(ids)
