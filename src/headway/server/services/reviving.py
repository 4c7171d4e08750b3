"""Retrying or requeueing a job. If that revives many skipped jobs, they go first, in slices."""

from headway.core.events import Accepted, PrepareRevival, Requeue, Retry, RevivalOver
from headway.server.driver import Driver
from headway.server.pacing import paced, pause
from headway.server.services.preloading import preloading
from headway.store.revivals import Revivals, Search

SLICE_JOBS = 250
_CATCH_UP_SECONDS = 10.0
"""The longest wait for no job to be behind. The request's turn deals with all that still are."""


class Reviving:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._revivals = Revivals(driver.reader)

    async def ask(self, request: Retry | Requeue) -> Accepted:
        driver = self._driver
        await driver.until(lambda: not driver.queries.has_jobs_behind, _CATCH_UP_SECONDS)
        search = Search(self._revivals, driver.reader, request.job, set())
        jobs = search.take(SLICE_JOBS)
        if search.is_over:
            return await self._ask(request, [request.job, *jobs])
        try:
            while jobs or not search.is_over:
                if jobs:
                    prepared = await self._ask(PrepareRevival(request, jobs), jobs)
                    # More may have been revived than were found, or have new dependants by now.
                    async for id in paced(prepared.revived):
                        search.add_revived(id)
                await pause()
                jobs = search.take(SLICE_JOBS)
            return await self._ask(request, [request.job])
        finally:
            driver.tell(RevivalOver(request.job))

    async def _ask(self, request: Retry | Requeue | PrepareRevival, revived: list[int]) -> Accepted:
        reader = self._driver.reader
        specs = map(reader.spec, filter(reader.has_job, revived))
        async with preloading(self._driver, {id for spec in specs for id in spec.dependencies}):
            return await self._driver.ask(request)
