"""Changing the roster, and waiting for it to change."""

from headway.core.events import RosterRequest, StopWorker
from headway.model.views import RosterInfo
from headway.model.workers import WorkerState
from headway.server.driver import Driver
from headway.server.views.answers import warnings_of
from headway.server.views.workers import roster_info

EXIT_SECONDS = 30.0
"""How long `worker stop` waits to see its worker go."""


async def watch(
    driver: Driver, epoch: int | None, version: int | None, count: int, timeout: float
) -> RosterInfo:
    def has_news() -> bool:
        current, workers = driver.queries.roster_version, driver.queries.workers.values()
        if epoch is not None and current.epoch > epoch:
            return True
        if version is not None and current.version <= version:
            return False
        return sum(worker.state is WorkerState.READY for worker in workers) >= count

    await driver.until(has_news, timeout)
    driver.check_open()
    return roster_info(driver.queries)


async def change(driver: Driver, request: RosterRequest) -> RosterInfo:
    warnings = warnings_of(await driver.ask(request))
    if isinstance(request, StopWorker):

        def is_gone() -> bool:
            worker = driver.queries.workers_by_name.get(request.worker)
            return worker is None or worker.state is not WorkerState.LEAVING

        if not await driver.until(is_gone, EXIT_SECONDS):
            warnings.append("It has not left yet: its tasks have their grace time to end.")
    return roster_info(driver.queries, warnings)
