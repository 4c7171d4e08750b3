"""The object through which routes reach each service, and the server's own status and end."""

import asyncio
import os
import time
from importlib.metadata import version

from msgspec.structs import asdict, replace

from headway.core import events
from headway.core.queries import Job
from headway.files.access import FileAccess
from headway.model.errors import RefusedError
from headway.model.home import Home
from headway.model.text import readable
from headway.model.users import Caller
from headway.model.views import (
    ServerInfo,
    moment,
)
from headway.server.api.ui_listener import UiListener
from headway.server.background.folder_probes import FolderProber
from headway.server.background.gpu_recorder import GpuRecorder
from headway.server.background.live_use import LiveFigures
from headway.server.background.notifier import Notifier
from headway.server.config import Config
from headway.server.driver import Driver
from headway.server.restart import check_successor
from headway.server.services.accounts import AccountService
from headway.server.services.attachments import Attachments
from headway.server.services.batches import BatchService
from headway.server.services.bookings import BookingService
from headway.server.services.calls import CallService
from headway.server.services.cluster import Cluster
from headway.server.services.colours import Colours
from headway.server.services.endings import EndingService
from headway.server.services.job_folders import JobFolders
from headway.server.services.job_page import JobPageService
from headway.server.services.job_tokens import JobTokens
from headway.server.services.jobs import JobService
from headway.server.services.notifications import NotificationService
from headway.server.services.payloads import PayloadService
from headway.server.services.pruning import PruningService
from headway.server.services.sites import SiteService
from headway.server.services.steps import StepService
from headway.server.services.users import UserService
from headway.server.views import workers as worker_views
from headway.server.views.metrics import Metrics
from headway.server.views.use import JobUse
from headway.store.users import Users


class Service:
    def __init__(
        self,
        home: Home,
        driver: Driver,
        config: Config,
        cluster: Cluster,
        users: Users,
        files: FileAccess,
        job_folders: JobFolders,
        sites: SiteService,
        notifier: Notifier,
        cluster_id: str,
        ssh_port: int,
    ) -> None:
        self.sites = sites
        self.home = home
        self.config = config
        self.driver = driver
        self.reader = driver.reader
        self.cluster = cluster
        self.files = files
        self.folder_prober = FolderProber(driver, files)
        self.accounts = AccountService(
            home, users, driver, self.folder_prober, cluster_id, ssh_port
        )
        self.user_service = UserService(home, users, driver, cluster, self.accounts)
        self.job_tokens = JobTokens(home, driver, cluster, self.user_service)
        self.notifications = NotificationService(notifier, self.user_service)
        self.ui_listener = UiListener(home, self.user_service)
        self.colours = Colours(home)
        self.live = LiveFigures(driver)
        self.gpu_recorder = GpuRecorder(driver.writer.gpu_use)
        self.gpu_recorder.listen_to(driver)
        self.metrics = Metrics(driver, self.live)
        self.bookings = BookingService(driver, self.user_service, self.folder_prober)
        self.job_folders = job_folders
        self.attachments = Attachments(home, driver, config.logs.limits)
        self.jobs = JobService(
            home, driver, files, job_folders, self.folder_prober, self.attachments
        )
        self.job_page = JobPageService()
        self.batches = BatchService(self.jobs)
        self.endings = EndingService(driver)
        self.steps = StepService(driver, self.jobs)
        self.payloads = PayloadService(home, driver.reader, config.logs.limits.keep_free)
        self.pruning = PruningService(
            driver, files, job_folders, self.jobs.snapshots, self.payloads
        )
        self.calls = CallService(home, driver)
        self.stop_asked = asyncio.Event()
        self.restart_asked = asyncio.Event()
        self._started = time.time()

    def use_of(self, job: Job) -> JobUse:
        return JobUse(self.driver.queries, self.live, job, time.time())

    def status(self, caller: Caller) -> ServerInfo:
        return ServerInfo(
            pid=os.getpid(),
            host=os.uname().nodename,
            version=version("headway"),
            home=readable(os.fsencode(self.home.path)),
            started=moment(self._started),
            problem=self.driver.problem,
            policies=asdict(self.config.policies),
            workers=worker_views.summaries(self.driver.queries),
            cluster=self.cluster.info(),
            user=caller.name,
            run_as_user=self.driver.queries.run_as_user,
        )

    async def restart(self, caller: Caller) -> ServerInfo:
        await check_successor(self.home)
        if self.driver.queries.shutting_down:
            raise RefusedError("The server is stopping. Start it again once it has stopped.")
        if self.driver.problem:
            raise RefusedError(
                f"A new server would not start, so this one carries on. {self.driver.problem}"
            )
        self.restart_asked.set()
        return self.status(caller)

    async def stop(self, caller: Caller, force: bool, keep_pilots: bool = False) -> ServerInfo:
        await self.driver.ask(events.Shutdown(force, keep_pilots))
        try:
            warnings = await self.sites.wait_until_gone(lambda _: not keep_pilots)
        finally:
            self.stop_asked.set()
        return replace(self.status(caller), warnings=warnings)
