"""The state folder is on a small disk of its own, which tasks or others fill."""

import os
import re
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.end_to_end.driver import PYTHON, Headway, alive, kill, until
from tests.end_to_end.hung_mount import own_mounts
from tests.end_to_end.test_bounded_logs import GAP

DISK_BYTES = 64 << 20
KEEP_FILLING = """
import os, sys, time
file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
while True:
    try:
        os.write(file, bytes(1 << 20))
    except OSError:
        time.sleep(0.01)
"""


@pytest.fixture
def small(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with own_mounts() as mounts:
        mounts.small_disk(disk, DISK_BYTES)
        headway = Headway(disk / "home", tmp_path)
        headway.before, headway.disk = mounts.enter(tmp_path), mounts.inside(disk)
        headway("server", "start", "--cpus", 8)
        yield headway
        with suppress(FileNotFoundError):
            (headway.disk / "filler").unlink()
        headway.close()


def free(headway):
    disk = os.statvfs(headway.disk)
    return disk.f_bavail * disk.f_frsize


@contextmanager
def kept_full(headway):
    """Another program takes whatever room comes free."""
    with subprocess.Popen([PYTHON, "-c", KEEP_FILLING, headway.disk / "filler"]) as filler:
        try:
            until(lambda: free(headway) == 0)
            yield
        finally:
            filler.kill()


def use_up_the_state_file(headway):
    """Store results until no more can be, and return the sweep that has them."""
    sweep = headway.shell("head -c 1500 /dev/urandom", "--array", "1-1000000", "--max-parallel", 2)
    until(lambda: headway.json("server", "status")["problem"], seconds=120)
    return sweep


def refusal_of_a_job(headway):
    """A job's commit is smaller than a sweep's, so a few may still fit in the write-ahead log."""

    def refusal():
        result = headway("submit", "--not-before", "+1h", "true", code=None)
        assert result.returncode in (0, 4), result.stderr
        return result.returncode == 4 and result.stderr

    return until(refusal, seconds=120)


def test_many_tasks_that_print_without_end_leave_room_and_succeed(small):
    job = small.shell("yes | head -c 150M; echo the end", "--array", "1-8")

    small("wait", job)

    assert free(small) >= DISK_BYTES // 16 - (8 << 20) // 4
    for index in range(1, 9):
        parts = re.split(GAP, small("logs", f"{job}.{index}").stdout)
        assert (parts[0][:2], parts[-1][-8:], len(parts) > 1) == ("y\n", "the end\n", True)
    small("run", "true")


def test_cancel_prune_and_stop_work_on_a_disk_that_another_keeps_full(small):
    sleepers = [small.shell("echo $$ >> pids; exec sleep 600") for _ in range(3)]
    pids = small.pids(3)
    with kept_full(small):
        sweep = use_up_the_state_file(small)
        assert "disk is not full" in refusal_of_a_job(small)

        small("cancel", sleepers[0])
        small("wait", sleepers[0], code=1)
        small("cancel", sweep)
        small("wait", sweep, code=1)
        assert small.json("prune", "--older-than", "0s") == {"jobs": 2}
        small("server", "stop", "--force")

        assert not any(map(alive, pids))
        for job in sleepers[1:]:  # Each of these starts a server.
            until(lambda: free(small) == 0)
            small("cancel", job)
            small("wait", job, code=1)
            small("server", "stop", "--force")

    (small.disk / "filler").unlink()
    assert small("run", "echo", "again").stdout == "again\n"


def test_a_server_that_died_on_a_full_disk_starts_and_cancels(small):
    job = small.shell("echo $$ >> pids; exec sleep 600")
    (pid,) = small.pids(1)
    with kept_full(small):
        sweep = use_up_the_state_file(small)
        kill(small.server_pid)

        small("cancel", sweep, job)

        small("wait", sweep, job, code=1)
        assert not alive(pid)
        small("server", "stop")


def test_a_server_with_a_cluster_starts_and_stops_on_a_full_disk(small):
    small("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
    job = small.submit("--not-before", "+1h", "true")
    small("server", "stop")

    with kept_full(small):
        small("server", "start", "--cpus", 2)
        small("cancel", job)
        assert small.json("prune", "--older-than", "0s") == {"jobs": 1}
        small("server", "stop")


def test_prune_deletes_a_job_that_is_larger_than_the_reserve_and_frees_its_room(small):
    small("wait", small.shell("head -c 2000 /dev/urandom", "--array", "1-4000"))
    small("server", "stop")
    assert (small.disk / "home/state.db").stat().st_size > 12 << 20
    with kept_full(small):
        pass

    assert small.json("prune", "--older-than", "0s") == {"jobs": 1}

    assert (small.disk / "home/state.db").stat().st_size < 1 << 20
    assert small("run", "echo", "again").stdout == "again\n"
