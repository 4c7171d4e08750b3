"""Changing the roster, and waiting for it to change."""

from headway.core.events import RestartWorker, RosterRequest, StopWorker
from headway.model.errors import UnavailableError
from headway.model.units import format_duration
from headway.model.views import RosterInfo
from headway.model.workers import WorkerState
from headway.server.background.live_use import LiveFigures
from headway.server.driver import Driver
from headway.server.views.answers import warnings_of
from headway.server.views.workers import roster_info

EXIT_SECONDS = 30.0
"""How long `worker stop` waits to see its worker go."""
RESTART_SECONDS = 60.0
"""How long `worker restart` waits to see its worker come back."""


async def watch(
    driver: Driver,
    live: LiveFigures,
    epoch: int | None,
    version: int | None,
    count: int,
    timeout: float,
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
    return roster_info(driver.queries, live)


async def change(driver: Driver, live: LiveFigures, request: RosterRequest) -> RosterInfo:
    warnings = warnings_of(await driver.ask(request))
    if isinstance(request, StopWorker):

        def is_gone() -> bool:
            worker = driver.queries.workers_by_name.get(request.worker)
            return worker is None or worker.state is not WorkerState.LEAVING

        if not await driver.until(is_gone, EXIT_SECONDS):
            warnings.append("It has not left yet: its tasks have their grace time to end.")
    return roster_info(driver.queries, live, warnings)


async def restart(driver: Driver, live: LiveFigures, name: str) -> RosterInfo:
    """Return once the worker is back, as a new process."""
    before = driver.queries.workers_by_name.get(name)
    old_pid = before and before.profile.pid
    await driver.ask(RestartWorker(name))

    def is_back() -> bool:
        worker = driver.queries.workers_by_name.get(name)
        return worker is not None and worker.ready and worker.profile.pid != old_pid

    if await driver.until(is_back, RESTART_SECONDS):
        return roster_info(driver.queries, live)
    driver.check_open()
    worker = driver.queries.workers_by_name.get(name)
    if worker and worker.ready:
        state = f"still runs as process {old_pid}, and its tasks run on"
    else:
        state = "is not back, and its tasks will be given up unless it returns"
    raise UnavailableError(
        f"{name} was told to restart {format_duration(RESTART_SECONDS)} ago. It {state}. "
        "Look for the cause in what it has printed, or in server.log for the server's own worker."
    )
