import signal

import pytest

from headway import Client
from tests.end_to_end.driver import Headway
from tests.end_to_end.lab import Lab

OFFER = ["--cpus", 2, "--memory", "4G", "--gpus", 2, "--resource", "licence=1"]


@pytest.fixture
def fresh(tmp_path):
    """A state folder that has never been used."""
    (tmp_path / "work").mkdir()
    headway = Headway(tmp_path / "home", tmp_path / "work")
    yield headway
    headway.close()


@pytest.fixture
def lab(tmp_path):
    """The same, to be opened to other machines."""
    (tmp_path / "work").mkdir()
    lab = Lab(tmp_path / "home", tmp_path / "work")
    yield lab
    lab.close()


@pytest.fixture(scope="session")
def _local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    headway = Headway(folder / "home", folder)
    headway("server", "start", "--name", "bench1", *OFFER)
    yield headway
    headway.close()


@pytest.fixture(scope="session")
def _dask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    lab = Lab(folder / "home", folder).open()
    lab.join("bench1", options=OFFER)
    yield lab
    lab.close()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("contract") and "headway" in metafunc.fixturenames:
        metafunc.parametrize("headway", ["local", "dask"], indirect=True)


@pytest.fixture
def headway(request, tmp_path):
    """An idle server that tests share, with 2 CPUs, 4G, 2 GPUs and a licence.

    A test that is marked as part of the contract runs once with its worker on each engine.
    """
    server = request.getfixturevalue(f"_{getattr(request, 'param', 'local')}")
    headway = Headway(server.home, tmp_path)
    yield headway
    headway.release()
    with Client(server.home) as client:
        open_ = [booking.id for booking in client.bookings(finished=0)]
        left = [job.id for job in client.jobs(finished=0)]
    if open_:
        headway("cancel", *open_)
    if left:
        headway("cancel", *left)
        headway("wait", *left, code=None)


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_is_heard():
    """A shell's `&` makes a process ignore SIGINT, and the commands under test would inherit it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
