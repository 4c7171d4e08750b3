"""The process that keeps the web page's port between servers."""

import socket
import threading
from http.client import HTTPConnection
from pathlib import Path

import pytest

from headway.engines.local.sockets import listen
from headway.model.home import Home
from headway.server.api import ui_holder, ui_port


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as port:
        yield port


def test_it_ends_when_neither_a_server_nor_a_request_has_come(home, port, monkeypatch):
    monkeypatch.setattr(ui_holder, "IDLE_SECONDS", 0.01)
    with listen(home.ui_socket) as control:
        ui_holder.hold(port, control, home.ui_socket, b"token")

    assert ui_port.inherit(home) is None


def test_it_refuses_a_change_at_once_and_ends_when_its_socket_is_deleted(home, port):
    with listen(home.ui_socket) as control:
        arguments = (port, control, home.ui_socket, b"token")
        holder = threading.Thread(target=ui_holder.hold, args=arguments, daemon=True)
        holder.start()
        connection = HTTPConnection(*port.getsockname())
        connection.request("POST", "/api/v1/jobs/1/cancel")
        with connection.getresponse() as response:
            assert response.status >= 500

        Path(home.ui_socket).unlink()
        holder.join()
