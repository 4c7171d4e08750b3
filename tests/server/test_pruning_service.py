"""The files of pruned jobs go, even after a crash, and none that a new job needs."""

import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import tests.cluster
from headway.files.access import FileAccess
from headway.files.locations import partials_of_job
from headway.model.commands import Command, Definition
from headway.model.home import Home
from headway.model.users import Account, Caller
from headway.server.services.job_folders import JobFolders
from headway.server.services.payloads import PayloadService
from headway.server.services.pruning import PruningService
from headway.server.services.snapshots import SnapshotService

ADMIN, STRANGER = Caller("u", Account()), Caller("v", Account("v", guest=True))
PAYLOAD = "a" * 32


class Server:
    """Its one job has ended, and has a payload, logs and partial outputs."""

    def __init__(self, cluster, folder, monkeypatch):
        command = Command((b"true",), bytes(folder), outputs=(b"out",), payload=PAYLOAD)
        monkeypatch.setattr(tests.cluster, "DEFINITION", Definition(command, "true"))
        self.job = cluster.submit()
        self.job.cancel()

        home, files = Home(folder / "home"), FileAccess(lambda account: account)
        driver = SimpleNamespace(reader=cluster.reader, writer=cluster.writer, after_commit=[])
        self.payloads = PayloadService(home, cluster.reader, keep_free=0)
        self.job_folders = JobFolders(home, cluster.reader, "cluster")
        snapshots = SnapshotService(home, driver, files, "cluster")
        self.pruning = PruningService(driver, files, self.job_folders, snapshots, self.payloads)

        self.payload = Path(home.payloads, f"{PAYLOAD}.owner")
        partials = os.fsdecode(partials_of_job(command.cwd, "cluster", self.job.id))
        self.files = [self.payload, Path(home.job_logs(self.job.id), "log"), Path(partials, "out")]
        for path in self.files:
            path.parent.mkdir(parents=True)
            path.touch()

    def prune(self, caller=ADMIN):
        return asyncio.run(self.pruning.prune(caller, older_than=0)).jobs


@pytest.fixture
def server(cluster, tmp_path, monkeypatch):
    return Server(cluster, tmp_path, monkeypatch)


def test_the_next_prune_deletes_the_files_that_a_crash_has_left(cluster, server, monkeypatch):
    def crash(doomed):
        if doomed:
            raise RuntimeError("Killed.")

    with monkeypatch.context() as patch:
        patch.setattr(server.job_folders, "remove_own", crash)
        patch.setattr(server.pruning, "_delete", crash)
        with pytest.raises(RuntimeError, match="Killed"):
            server.prune()
    assert not cluster.reader.has_job(server.job.id)
    server.prune(STRANGER)
    assert all(path.exists() for path in server.files)

    assert server.prune() == 0

    assert not any(path.exists() for path in server.files)
    assert not [*cluster.writer.pruner().files_left(None)]


def test_a_payload_outlasts_its_job_while_that_is_being_rerun(cluster, server):
    with server.payloads.keeping(server.job.id):
        assert server.prune() == 1
        rerun = cluster.submit()
    server.prune()
    assert server.payload.exists()

    rerun.cancel()
    server.prune()

    assert not server.payload.exists()
