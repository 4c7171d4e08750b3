"""A stored log is cut at its bound. What `run` prints, and a `--stdout` file, never are."""

import os
import re
from contextlib import suppress

import pytest

from headway import Client
from headway.client.transport import Transport
from headway.model.home import Home
from tests.end_to_end.driver import Headway, until
from tests.end_to_end.lab import Lab

BOUND = 1 << 20
LINES = 2_000_000
GAP = r"\n\[headway: \S+ of output is left out here\]\n"


def bounded(folder):
    """A server with small logs, with the worker `near` of its own and the worker `far`."""
    lab = Lab(folder / "home", folder)
    lab.home.mkdir()
    (lab.home / "config.toml").write_text('[logs]\nmax_size = "1M"\n')
    lab.open("--name", "near", "--cpus", 2).join("far")
    return lab


def stored(server, job):
    total = 0
    for folder, _, names in os.walk(server.home / "logs" / str(job)):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(folder, name))
    return total


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    lab = bounded(tmp_path_factory.mktemp("bounded"))
    yield lab
    lab.close()


@pytest.fixture(scope="module")
def whole():
    return "".join(f"{line}\n" for line in range(1, LINES + 1))


pytestmark = pytest.mark.xdist_group("bounded")
on_each_worker = pytest.mark.parametrize("worker", ["near", "far"])


@on_each_worker
def test_a_long_log_keeps_its_start_and_its_end_and_its_task_succeeds(server, whole, worker):
    script = f"seq {LINES}; seq {LINES} >&2"
    job = server.shell(script, "--on", worker, "--wait")

    head, tail = re.split(GAP, logs := server("logs", job).stdout)

    assert (whole.startswith(head), whole.endswith(tail)) == (True, True)
    assert BOUND * 0.9 < len(head + tail) <= BOUND
    assert stored(server, job) <= 2 * BOUND
    assert server("logs", job, "--follow").stdout == logs
    as_the_page = {"index": 1, "follow": True, "tail": 200_000}
    _, last = Transport(Home(server.home)).exchange("GET", f"/jobs/{job}/logs", **as_the_page)
    assert last.decode() == whole[-200_000:]
    assert server.json("show", f"{job}.1")["stderr_tail"].endswith(f"{LINES - 1}\n{LINES}")


@on_each_worker
def test_run_prints_everything_and_its_task_waits_for_a_slow_reader(server, whole, worker):
    run = server.spawn("run", "--on", worker, "seq", LINES)
    first = run.stdout.read(2)
    job = server.json("show", "last")["id"]
    until(lambda: (server.home / "attached" / str(job)).exists() and stored(server, job) >= BOUND)
    if worker == "near":  # Another has a spool, which takes all of this.
        assert (server.state(job), stored(server, job) < 6 * BOUND) == ("running", True)

    assert (first + run.stdout.read() == whole, run.wait()) == (True, 0)


def test_a_task_that_run_reads_later_is_whole_and_does_not_block_an_earlier_one(server, whole):
    script = f"""if [ {{index}} = 1 ]; then until [ -e printed ]; do sleep 0.05; done
        else seq {LINES}; touch printed; fi"""

    result = server("run", "--on", "near", "--array", "1-2", "--shell", script)

    assert result.stdout == whole


def test_the_python_clients_run_returns_everything(server, whole, monkeypatch):
    monkeypatch.chdir(server.folder)
    with Client(server.home) as client:
        assert client.run(["seq", str(LINES)]).stdout == whole.encode()


def test_a_file_of_stdout_is_not_cut(server, whole, tmp_path):
    job = server.submit("--on", "far", "--wait", "--stdout", tmp_path / "out", "seq", LINES)

    assert (tmp_path / "out").read_text() == server("logs", job).stdout == whole


@pytest.mark.parametrize(
    ("setting", "told"),
    [('max_size = "10K"', "logs.max_size is too small"), ('keep_free = "5"', "has no unit")],
)
def test_a_bad_bound_is_refused(tmp_path, setting, told):
    (tmp_path / "config.toml").write_text(f"[logs]\n{setting}\n")

    assert told in Headway(tmp_path, tmp_path)("jobs", code=2).stderr
