import signal

import pytest

from tests.end_to_end.driver import Headway


@pytest.fixture
def fresh(tmp_path):
    """A state folder that has never been used."""
    (tmp_path / "work").mkdir()
    headway = Headway(tmp_path / "home", tmp_path / "work")
    yield headway
    headway.close()


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    headway = Headway(folder / "home", folder)
    offer = ["--cpus", 2, "--memory", "4G", "--gpus", 2, "--resource", "licence=1"]
    headway("server", "start", "--name", "bench1", *offer)
    yield headway
    headway.close()


@pytest.fixture
def headway(_server, tmp_path):
    """An idle server that tests share, with 2 CPUs, 4G, 2 GPUs and a licence."""
    headway = Headway(_server.home, tmp_path)
    yield headway
    headway.release()
    if open_ := [x["id"] for x in headway.json("bookings") if x["state"] in ("planned", "active")]:
        headway("cancel", *open_)
    if left := [job["id"] for job in headway.json("jobs") if not job["ended"]]:
        headway("cancel", *left)
        headway("wait", *left, code=None)


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_is_heard():
    """A shell's `&` makes a process ignore SIGINT, and the commands under test would inherit it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
