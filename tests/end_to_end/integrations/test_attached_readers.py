"""What becomes of a task whose `run` is suspended, is killed, or loses its server."""

import hashlib
import re
import signal
import subprocess

import pytest

from headway import Client
from headway.client.transport import Transport
from headway.model.home import Home
from tests.end_to_end.driver import kill, until
from tests.end_to_end.test_bounded_logs import BOUND, GAP, bounded, stored

FLOOD = "seq 8000000; until [ -e release ]; do sleep 0.05; done"


@pytest.fixture
def server(tmp_path):
    lab = bounded(tmp_path)
    yield lab
    lab.close()


def stalled_runs(server):
    """A `run` on each worker whose output nobody reads, with its job."""
    runs = {}
    for worker in ("near", "far"):
        run = server.spawn("run", "--on", worker, "--shell", FLOOD, text=False, bufsize=0)
        assert run.stdout.read(2) == b"1\n"
        runs[job := server.json("show", "last")["id"]] = run
        until(lambda x=job: (server.home / "attached" / str(x)).exists())
        until(lambda x=job: stored(server, x) >= BOUND)
    return runs


def test_a_run_that_is_killed_blocks_no_task_and_its_log_returns_to_the_bound(server):
    runs = stalled_runs(server)

    for run in runs.values():
        run.kill()
    server.release()
    server("wait", *runs)

    until(lambda: not list((server.home / "attached").iterdir()))
    for job in runs:
        assert stored(server, job) <= BOUND
        assert re.split(GAP, server("logs", job).stdout)[-1].endswith("\n8000000\n")


def test_a_suspended_run_misses_nothing_though_its_server_dies(server):
    runs = stalled_runs(server)
    whole = hashlib.sha256(subprocess.check_output(["seq", "2", "8000000"])).digest()

    for run in runs.values():
        run.send_signal(signal.SIGSTOP)
    kill(server.server_pid)
    server("run", "--on", "near", "sleep", 20)  # It is longer than a reader has to connect.
    assert [stored(server, job) < 12 * BOUND for job in runs] == [True, True]
    server.release()

    for run in runs.values():
        run.send_signal(signal.SIGCONT)
        assert (hashlib.sha256(run.stdout.readall()).digest(), run.wait()) == (whole, 0)


def test_a_run_whose_attachment_has_lapsed_says_that_it_missed_output(server):
    run = server.spawn("run", "--on", "near", "seq", 8_000_000, text=False, bufsize=0)
    assert run.stdout.read(2) == b"1\n"
    run.send_signal(signal.SIGSTOP)

    with Client(server.home) as client:
        transport = Transport(Home(server.home))
        until(lambda: transport.exchange("DELETE", "/jobs/1/attachment") and client.job(1).done())
    run.send_signal(signal.SIGCONT)
    output, told = run.communicate()

    assert (run.returncode, b"is left out" in told) == (125, True)
    assert re.split(GAP, output.decode())[-1].endswith("\n8000000\n")


def test_a_task_that_waits_for_its_reader_can_be_cancelled(server):
    runs = stalled_runs(server)

    server("cancel", *runs)

    server("wait", *runs, code=1)
