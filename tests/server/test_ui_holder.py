"""The process that keeps the web page's port between servers."""

import asyncio
import os
import socket
import threading
from http.client import HTTPConnection

import pytest

from headway.engines.local.sockets import listen
from headway.model.home import Home
from headway.server.api import ui_holder, ui_port
from headway.server.api.ui_listener import UiListener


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


@pytest.mark.parametrize("lose", [os.unlink, lambda x: listen(x).close()], ids=["deleted", "taken"])
def test_it_refuses_a_change_at_once_and_ends_when_its_socket_is_gone(home, port, lose):
    with listen(home.ui_socket) as control:
        arguments = (port, control, home.ui_socket, b"token")
        holder = threading.Thread(target=ui_holder.hold, args=arguments, daemon=True)
        holder.start()
        connection = HTTPConnection(*port.getsockname())
        connection.request("POST", "/api/v1/jobs/1/cancel")
        with connection.getresponse() as response:
            assert response.status >= 500

        lose(home.ui_socket)
        holder.join()


def test_closing_ends_the_token_of_a_holder_that_did_not_answer_the_server(home, monkeypatch):
    monkeypatch.setattr(ui_port, "HOLDER_ANSWER_SECONDS", 0.01)

    async def start_and_close():
        listener = UiListener(home, user_service=None)
        await listener.resume()
        await listener.revoke()

    with listen(home.ui_socket):
        asyncio.run(start_and_close())

        assert not os.path.exists(home.ui_socket)
