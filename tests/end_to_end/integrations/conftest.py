import pytest

from headway import Client
from tests.end_to_end import sites
from tests.end_to_end.driver import Headway, until
from tests.end_to_end.front import started
from tests.end_to_end.lab import Lab

OFFER = ["--cpus", 2, "--memory", "2G", "--gpus", 1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server that a file's tests share, with only its own worker of 2 CPUs."""
    folder = tmp_path_factory.mktemp("server")
    headway = Headway(folder / "home", folder)
    headway("server", "start", "--cpus", 2)
    yield headway
    headway.close()


@pytest.fixture
def client(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client(server.home) as client:
        yield client
        client.cancel(mine=True)
        until(lambda: not client.jobs(finished=0))


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    lab = Lab(folder / "home", folder).open("--name", "head", *OFFER)
    lab.join("near", "far", options=OFFER)
    yield lab
    lab.close()


@pytest.fixture
def cluster(_cluster, tmp_path):
    """An idle server that a file's tests share: its worker `head`, and `near` and `far`."""
    _cluster.folder = tmp_path
    yield _cluster
    _cluster.release()
    with Client(_cluster.home) as client:
        left = [job.id for job in client.jobs(finished=0)]
    if left:
        _cluster("cancel", *left)
        _cluster("wait", *left, code=None)


@pytest.fixture(scope="module")
def _front(tmp_path_factory):
    with started(tmp_path_factory.mktemp("front")) as front:
        yield front


@pytest.fixture
def front(_front, tmp_path):
    """An idle server that a file's tests share, for a user of Slurm's commands."""
    with _front.turn(tmp_path):
        yield _front


@pytest.fixture(scope="module")
def slurm():
    with sites.Slurm.started() as site:
        yield site


@pytest.fixture(scope="module")
def htcondor():
    with sites.HTCondor.started() as site:
        yield site


@pytest.fixture(scope="module")
def ssh():
    with sites.Ssh.started() as site:
        yield site
