"""The Jupyter recipe of docs/recipes.md, with the real JupyterLab on a worker that has joined."""

import asyncio
import json
import os
import re
import signal
import socket
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from tornado.httpclient import AsyncHTTPClient, HTTPRequest
from tornado.websocket import websocket_connect

from tests.end_to_end import recipes
from tests.end_to_end.driver import alive, until

SECONDS = 200

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def jupyter_home():
    """Its path is short, since the paths of the kernels' sockets in it must fit 107 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "jupyter_server_config.py").write_text("c.ServerApp.allow_root = True\n")
        yield folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", int(port))) == 0


@contextmanager
def until_ctrl_c(headway, block):
    with recipes.start(headway, block) as shell:
        try:
            yield shell.stdout
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGINT)
            shell.communicate()


def read_until(output, pattern):
    seen = []
    for line in output:
        if match := re.search(pattern, line):
            return match
        seen.append(line)
    pytest.fail("".join(seen))


async def status_without_a_token(url):
    request = HTTPRequest(f"{url}/api/kernels", request_timeout=SECONDS)
    return (await AsyncHTTPClient().fetch(request, raise_error=False)).code


async def run_cell(url, token, code):
    """Start a kernel and run a cell, as the notebook's page does. Return what the cell printed."""
    options = {"headers": {"Authorization": f"token {token}"}, "request_timeout": SECONDS}
    started = await AsyncHTTPClient().fetch(
        f"{url}/api/kernels", method="POST", body="{}", **options
    )
    channels = f"{url.replace('http', 'ws')}/api/kernels/{json.loads(started.body)['id']}/channels"
    connection = await websocket_connect(HTTPRequest(channels, **options))
    request = {
        "channel": "shell",
        "header": {"msg_id": "cell", "msg_type": "execute_request", "version": "5.3"},
        "parent_header": {},
        "metadata": {},
        "content": {"code": code, "silent": False},
    }
    await connection.write_message(json.dumps(request))
    printed = ""
    while not printed.endswith("\n"):
        message = json.loads(await connection.read_message())
        assert message["msg_type"] != "error", message
        if message["msg_type"] == "stream":
            printed += message["content"]["text"]
    connection.close()
    return printed


def test_a_cell_runs_on_a_worker_and_only_for_the_owner_of_the_token(lab, jupyter_home):
    lab.open().join("far")
    recipes.enter_examples(lab, lab.folder / "examples")
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        lab.env[name] = jupyter_home
    submit, forward, cancel = recipes.blocks("Jupyter")

    with until_ctrl_c(lab, submit.replace("8888", free_port())) as log:
        port, token = read_until(log, r"http://127\.0\.0\.1:(\d+)/lab\?token=(\w+)").groups()
    until(lambda: is_listening(port))  # Jupyter prints its address just before it listens.
    with until_ctrl_c(lab, forward.replace("8888", port)) as output:
        url = read_until(output, r"http://127\.0\.0\.1:\d+")[0]
        assert asyncio.run(status_without_a_token(url)) == 403
        cell = "import os; print(os.environ['HEADWAY_WORKER'], os.getpid())"
        worker, pid = asyncio.run(run_cell(url, token, cell)).split()

    assert worker == "far"
    kernel = psutil.Process(int(pid))
    jupyter = kernel.parent()
    listening = [x.laddr for x in jupyter.net_connections() if x.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", int(port))]
    assert token not in " ".join(jupyter.cmdline() + kernel.cmdline())
    connection_file = Path(kernel.cmdline()[-1])
    sockets = json.loads(connection_file.read_text())
    assert (sockets["transport"], Path(sockets["ip"]).parent) == ("ipc", connection_file.parent)
    assert connection_file.parent.stat().st_mode & 0o077 == 0

    recipes.run(lab, cancel)
    lab("wait", "last", code=None)
    assert lab.state("last") == "cancelled"
    assert not alive(jupyter.pid)
    assert not alive(kernel.pid)
