"""A task whose output could not all be kept never succeeds."""

import hashlib
import os
import shutil
import time

import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, kill, until
from tests.end_to_end.lab import with_mounts

SMALL_DISK = 'mount -t tmpfs -o size=2M none "$1"'


@pytest.mark.parametrize("spool", ["full", "deleted"])
def test_a_task_waits_for_a_spool_that_has_no_room(lab, tmp_path, spool):
    (disk := tmp_path / "disk").mkdir()
    before = with_mounts(SMALL_DISK, disk) if spool == "full" else ()
    lab.open().join("a", options=["--workdir", disk, "--no-shared-fs"], before=before)
    script = f"""cd {lab.folder}; echo $$ > pids; {UNTIL_RELEASED}
        head -c 40M /dev/urandom | tee copy"""
    job = lab.shell(script, "--sandbox", "--stdout", "out")
    lab.pids(1)
    if spool == "deleted":
        shutil.rmtree(disk)

    kill(lab.server_pid)
    lab.release()
    copy = lab.folder / "copy"
    until(lambda: copy.exists() and copy.stat().st_size > 4 << 20)
    until(lambda: time.time() > copy.stat().st_mtime + 0.5)
    assert copy.stat().st_size < 40 << 20
    lab("wait", job)

    digests = {hashlib.sha256(path.read_bytes()).digest() for path in (copy, lab.folder / "out")}
    assert (len(digests), copy.stat().st_size) == (1, 40 << 20)


def test_a_gap_fails_the_task_though_the_server_that_met_it_is_gone(lab, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    lab.before = with_mounts(SMALL_DISK, disk)
    lab("server", "start", "--no-worker")
    lab.before = []
    lab("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
    lab("cluster", "ticket", lab.ticket)
    lab.join("a")
    job = lab.shell(f"head -c 20M /dev/zero; {UNTIL_RELEASED}; echo end", "--stdout", disk / "out")
    until(lambda: "No space left" in (lab.home / "server.log").read_text())

    kill(lab.server_pid)
    lab.release()
    told = lab("wait", job, code=1).stderr

    assert (lab.tasks(job)[0]["failure"], "A part of it was lost" in told) == ("files", True)


@pytest.mark.contract
def test_run_does_not_exit_with_0_when_its_log_cannot_be_written(headway):
    blocker = headway.home / "logs" / str(headway.submit("--wait", "true") + 1)
    blocker.parent.mkdir(exist_ok=True)
    blocker.touch()

    result = headway("run", "seq", 10_000, code=125)

    os.unlink(blocker)
    assert "Its log is incomplete: Not a directory" in result.stderr
    assert headway.tasks("last")[0]["failure"] == "files"
