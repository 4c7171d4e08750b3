"""The life of a server: opening its state, serving, keeping its worker alive, and ending."""

import asyncio
import gc
import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress

import msgspec

from headway.core.scheduler import Scheduler, collect_garbage_seldom
from headway.engines.local.engine import LocalEngine
from headway.engines.local.sockets import listen
from headway.engines.local.supervisor import Supervisor
from headway.files.access import FileAccess
from headway.files.accounts import Chooser
from headway.model.errors import HeadwayError
from headway.model.home import OWNER_FRESH_SECONDS, Home, write_private
from headway.model.options import ServerOptions
from headway.runtime.loop import Host, Loop
from headway.runtime.sessions import Sessions
from headway.server import restart
from headway.server.api.ui_listener import HOSTS
from headway.server.background.courier import Courier
from headway.server.background.deliveries import Deliveries
from headway.server.background.log_sink import LogSink
from headway.server.background.notifier import Notifier
from headway.server.background.output_commit import OutputCommitter
from headway.server.background.pilots.reconciler import PilotReconciler
from headway.server.config import CredentialPolicies, load_policies, read_config
from headway.server.driver import Driver
from headway.server.file_permits import FilePermits
from headway.server.ownership import Ownership
from headway.server.services.cluster import Cluster
from headway.server.services.job_folders import JobFolders, last_job_with_folders
from headway.server.services.service import Service
from headway.server.services.sites import SiteService
from headway.store.database import open_database
from headway.store.loop_store import LoopStore
from headway.store.outbox import Outbox
from headway.store.reader import Reader
from headway.store.reserve import Reserve
from headway.store.users import Users
from headway.store.writer import Writer
from headway.worker.config import WorkerSpec, short_hostname
from headway.worker.devices.detect import detect_resources

WORKER_JOIN_SECONDS = 10.0
"""Requests wait this long for the local worker, so that the first is judged against its offer."""

WORKER_EXIT_SECONDS = 10.0
"""On top of its tasks' grace time, after which a worker that was told to retire is killed."""

RESPAWN_SECONDS = 1.0
POLL_SECONDS = 0.02
RENEW_SECONDS = OWNER_FRESH_SECONDS / 12

logger = logging.getLogger(__name__)


async def serve(
    home: Home, given: ServerOptions | None, ready: Callable[[], None], lock: int | None = None
) -> None:
    """Run a server with these options, or with the remembered ones, until it is stopped.

    `lock` is the descriptor of the folder's lock, if this process holds it already.
    """
    collect_garbage_seldom()
    reserve = Reserve(home.database)
    ownership = Ownership(home, reserve, lock)
    try:
        options = given or home.read(home.options, ServerOptions) or ServerOptions()
        config = read_config(home)
        offer, gpu_errors = detect_resources(options.worker)
        with closing(open_database(home.database)) as database:
            reader = Reader(database, home.database)
            writer = Writer(database, home.database, reserve)
            id, generation = writer.begin_generation(time.time(), last_job_with_folders(home))
            name = options.worker.name or short_hostname()
            spec = WorkerSpec(id, name, offer, options.worker, gpu_errors)
            supervisor = Supervisor(home, spec)
            credentials = CredentialPolicies(home)
            policies = load_policies(home, config)
            if config.run_as_user is not None:
                writer.set_run_as_user(config.run_as_user)
            chooser = Chooser(home.keyring, options.worker.ssh_port)
            files = FileAccess(lambda x: chooser.choose(x, has_sudo=driver.queries.run_as_user))
            job_folders = JobFolders(home, reader, id)
            store = LoopStore(reader, writer, job_folders.checkpoints, config.logs.limits)

            def make_loop(host: Host) -> Loop:
                scheduler = Scheduler(store.snapshot(), time.time(), policies, credentials.table)
                return Loop(scheduler, store, host)

            driver: Driver = Driver(make_loop, reader, writer, Sessions(id, generation))
            log_sink = LogSink(home, driver, files, id, config.logs.limits)
            output_committer = OutputCommitter(driver, files, job_folders)
            driver.gate = Deliveries(driver, log_sink, output_committer)
            driver.after_commit.append(output_committer.remove_uploads)
            if given:
                reserve.write_file(lambda: write_private(home.options, msgspec.json.encode(given)))
            cluster = Cluster(home, driver, id, FilePermits(driver, files, job_folders))
            users = Users(database, home.database)
            sites = SiteService(
                driver, cluster, PilotReconciler(home, driver, cluster, id), credentials.load
            )
            sends_for_users = config.notify_without_worker or not options.no_worker
            courier = Courier(driver, users, chooser, sends_for_users)
            service = Service(
                home,
                driver,
                config,
                cluster,
                users,
                files,
                job_folders,
                sites,
                Notifier(driver, Outbox(database, home.database), courier),
                id,
                chooser.ssh_port,
            )
            engine = LocalEngine(home)
            await engine.start(driver)
            try:
                await _Server(service, supervisor, ownership).run(options, ready)
            finally:
                driver.halt()
                await engine.stop()
                await service.ui_listener.close()
                await service.cluster.close()
    finally:
        reserve.refill()  # With the room that the write-ahead log has left.
        ownership.release()


class _Server:
    def __init__(self, service: Service, supervisor: Supervisor, ownership: Ownership) -> None:
        self._service = service
        self._driver = service.driver
        self._supervisor = supervisor
        self._ownership = ownership
        self._over = self._driver.broken

    async def run(self, options: ServerOptions, ready: Callable[[], None]) -> None:
        if not options.no_worker:
            self._supervisor.ensure_running()
        # Imported only now, so that the worker starts up in the meantime.
        from headway.server.api.app import build_app
        from headway.server.api.authentication import authenticated
        from headway.server.api.http import HttpServer

        service = self._service
        app, identify = build_app(service), service.user_service.identify
        of_job = service.job_tokens.identify
        http = HttpServer(authenticated(app, identify, service.user_service.admin, of_job=of_job))
        service.cluster.make_api = lambda x: HttpServer(
            authenticated(app, identify, None, of_job=of_job), *x.api_files
        )
        service.ui_listener.make_http = lambda: HttpServer(
            authenticated(app, service.ui_listener.identify, None, HOSTS)
        )
        if not options.no_worker:
            await _until(self._has_worker, WORKER_JOIN_SECONDS)
        # Modules and loaded state last. This puts them in the oldest generation, with no walk.
        gc.freeze()
        gc.unfreeze()
        async with asyncio.TaskGroup() as group:
            loops = [self._renew_ownership(), self._stop_on_signal(), self._stop_on_request()]
            loops += [
                self._restart_on_request(),
                service.folder_prober.run(),
                service.ui_listener.resume(),
                service.cluster.resume(),
                service.sites.reconciler.run(),
                service.files.rotate_deputies(),
                service.jobs.snapshots.trees.run(),
                service.notifications.notifier.run(),
            ]
            if not options.no_worker:
                loops.append(self._supervise_worker())
            tasks = [group.create_task(loop) for loop in loops]
            group.create_task(http.serve([listen(self._service.home.api_socket)]))
            ready()
            logger.info("Serving, as process %d.", os.getpid())
            await self._over.wait()
            self._driver.close("The server was stopped.")
            http.finish.set()
            for task in tasks:
                task.cancel()

    def _has_worker(self) -> bool:
        workers = self._driver.queries.workers.values()
        return any(worker.ready for worker in workers if not worker.profile.joined)

    def _joined_are_busy(self) -> bool:
        queries = self._driver.queries
        return any(x.ready and queries.timelines.is_busy(x) for x in queries.workers.values())

    async def _supervise_worker(self) -> None:
        """Start a worker whenever there is none. This costs nothing while one is connected."""
        driver = self._driver

        def wanted() -> bool:
            return driver.queries.wants_local_worker and not self._has_worker()

        while await driver.until(wanted):
            started = False
            with suppress(OSError):  # No room for a process, or for its log: try again.
                started = self._supervisor.ensure_running()
            await asyncio.sleep(RESPAWN_SECONDS if started else POLL_SECONDS * 5)

    async def _renew_ownership(self) -> None:
        while self._ownership.renew():
            await asyncio.sleep(RENEW_SECONDS)
        logger.error("The state folder was deleted, or taken by another host.")
        self._over.set()

    async def _stop_on_signal(self) -> None:
        """On a signal, take an idle worker along, and leave a busy one and the pilots be."""
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if not (number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN):
                asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        await signalled.wait()
        try:
            await self._service.stop(
                self._service.user_service.admin, force=False, keep_pilots=True
            )
        except HeadwayError:
            await self._service.notifications.notifier.finish()
            logger.info("Exiting. Running commands carry on, and report to the next server.")
            self._over.set()

    async def _restart_on_request(self) -> None:
        await self._service.restart_asked.wait()
        await self._service.notifications.notifier.finish()
        await restart.restart_local_worker(self._driver)
        if not self._driver.queries.shutting_down:  # A stop that came meanwhile has been promised.
            await restart.become_successor(self._service.home, self._driver, self._ownership.lock)

    async def _stop_on_request(self) -> None:
        await self._service.stop_asked.wait()
        supervisor, grace = self._supervisor, self._driver.queries.timelines.longest_grace()
        if not await _until(lambda: not supervisor.running, grace + WORKER_EXIT_SECONDS):
            supervisor.kill(worker.profile for worker in self._driver.queries.workers.values())
            await _until(lambda: not supervisor.running, WORKER_EXIT_SECONDS)
        await _until(lambda: not self._joined_are_busy(), grace + WORKER_EXIT_SECONDS)
        await asyncio.sleep(POLL_SECONDS)  # For its departure to be stored.
        await self._service.notifications.notifier.finish()
        logger.info("Stopped.")
        self._over.set()


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
    return met
