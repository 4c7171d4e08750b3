"""A client keeps its connection between calls, and never uses one that could mix up answers."""

import os
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from headway import Client, NotFoundError, UnavailableError
from headway.client import connections
from headway.client.transport import Transport
from headway.model.home import Home
from headway.model.views import ServerInfo
from tests.end_to_end.lab import Lab

KEEP_CONNECTIONS = "from headway.model import access; access.KEEP_ALIVE_SECONDS = 1000"
"""So that the server closes none, however long a test takes between two calls."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    lab = Lab(folder / "home", folder)
    (folder / "sitecustomize.py").write_text(KEEP_CONNECTIONS)
    lab.env["PYTHONPATH"] = str(folder)
    lab.open("--cpus", 1)
    yield lab
    lab.close()


@pytest.fixture
def opened(monkeypatch):
    """The sockets that transports have connected. None expires."""
    sockets, connect = [], Transport._connect

    def recording(transport):
        sockets.append(connect(transport))
        return sockets[-1]

    monkeypatch.setattr(Transport, "_connect", recording)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 1000)
    return sockets


def submit(client, name):
    return client.submit(["true"], name=name, held=True, cwd="/")


def test_calls_share_a_connection_until_the_client_is_closed(server, opened):
    with Client(server.home) as client:
        job = submit(client, "first")
        with pytest.raises(NotFoundError):
            job.task(7)
        assert job.show().name == "first"
        assert len(opened) == 1

    assert opened[0].fileno() == -1


def test_none_is_kept_over_tls(server, opened):
    client = Client(server.user("alice").home)

    submit(client, "remote").show()

    assert [each.fileno() for each in opened] == [-1, -1]


def test_a_connection_that_has_been_idle_is_replaced(server, opened, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
    client = Client(server.home)

    submit(client, "idle").show()

    assert [each.fileno() == -1 for each in opened] == [True, False]


def test_each_thread_gets_its_own_answers(server):
    client, names = Client(server.home), [f"thread-{number}" for number in range(100)]

    with ThreadPoolExecutor(2 * connections.MOST_IDLE) as pool:
        shown = pool.map(lambda name: submit(client, name).show().name, names)

    assert list(shown) == names


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(server, opened):
    job = submit(Client(server.home), "forked")

    if (child := os.fork()) == 0:
        try:
            job.show()
        finally:
            os._exit(len(opened))

    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert job.show().name == "forked"
    assert len(opened) == 1


def test_the_answer_to_an_interrupted_call_reaches_no_later_one(server, monkeypatch):
    def interrupt(connection):
        raise KeyboardInterrupt

    client = Client(server.home)
    first, second = submit(client, "first"), submit(client, "second")
    with monkeypatch.context() as patch:
        patch.setattr(HTTPConnection, "getresponse", interrupt)
        with pytest.raises(KeyboardInterrupt):
            first.show()

    assert second.show().name == "second"


def test_nothing_goes_to_a_server_that_has_lost_its_folder(server, opened):
    home = Home(server.home)
    transport = Transport(home, autostart=False)
    transport.call("GET", "/server", ServerInfo)

    os.rename(home.api_socket, server.folder / "moved")
    try:
        with pytest.raises(UnavailableError):
            transport.call("GET", "/server", ServerInfo)
    finally:
        os.rename(server.folder / "moved", home.api_socket)


def test_a_call_that_is_never_retried_works_after_a_restart(server, opened):
    transport = Transport(Home(server.home), autostart=False)
    before = transport.call("GET", "/server", ServerInfo)

    server("server", "restart")

    assert transport.call("GET", "/server", ServerInfo).started > before.started
