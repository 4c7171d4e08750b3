"""A server with a real Dask scheduler, and worker processes that join it."""

import os
import shutil
import ssl
import subprocess
import uuid
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from tests.end_to_end.driver import Headway, until


class Lab(Headway):
    def __init__(self, home, folder):
        super().__init__(home, folder)
        self.ticket = home.with_name("ticket.json")
        self.env["TMPDIR"] = str(home.parent)
        self._logs = {}

    def open(self, *server_options, host="127.0.0.1"):
        self("server", "start", *(server_options or ["--no-worker"]))
        self("cluster", "start", "--host", host, "--port", 0, "--api-port", 0)
        self("cluster", "ticket", self.ticket)
        return self

    def start_worker(self, *options, **how):
        log = self.home.with_name(f"worker-{len(self._logs)}.log")
        with log.open("w") as file:
            arguments = ("worker", "start", "--join", self.ticket, *options)
            process = self.spawn(*arguments, stdout=file, stderr=file, **how)
        self._logs[process] = log
        return process

    def join(self, *names, options=(), **how):
        """Start workers of one CPU, and return their processes once they have joined."""
        processes = [self.start_worker("--name", x, "--cpus", 1, *options, **how) for x in names]
        for process in processes:
            until(lambda x=process: "Joined as" in self.said(x) or x.poll() is not None)
            assert process.poll() is None, self.said(process)
        return processes if len(names) > 1 else processes[0]

    def user(self, name, *options, shared=True):
        """Add a user whose tasks run under the tests' account, and return their command line."""
        invitation = self.json("user", "add", name, *["--shared-account"] * shared, *options)
        user = Headway(self.home.with_name(f"{name}-home"), self.folder)
        user.before, user.command = self.before, self.command
        user("login", invitation["url"], input=invitation["token"])
        user.token = invitation["token"]
        return user

    def said(self, worker):
        return self._logs[worker].read_text()

    @property
    def workers(self):
        return {worker["name"]: worker for worker in self.json("worker", "list")["workers"]}

    @property
    def cluster(self):
        return self.json("server", "status")["cluster"]

    def history(self, job, index=1):
        attempts = self.json("show", f"{job}.{index}")["history"]
        return [(attempt["worker"], attempt["failure"]) for attempt in attempts]

    def close(self):
        self.release()
        for worker in self._logs:
            worker.terminate()
        for worker in self._logs:
            worker.wait(60)
        super().close()
        assert not [text for text in map(self.said, self._logs) if "Traceback" in text]


class Host(NamedTuple):
    """A network namespace. A command that follows `enter` runs in it."""

    namespace: str
    address: str

    @property
    def enter(self):
        return ["ip", "netns", "exec", self.namespace]

    def link(self, state):
        _ip("-n", self.namespace, "link", "set", "lan", state)


@contextmanager
def two_hosts():
    """Joined by one cable, and by nothing to the machine's own network."""
    hosts = [Host(f"headway-{uuid.uuid4().hex[:8]}", f"10.77.0.{number}") for number in (1, 2)]
    if not shutil.which("ip"):
        pytest.skip("network namespaces need iproute2")
    try:
        try:
            for host in hosts:
                _ip("netns", "add", host.namespace)
            ends = [["name", "lan", "netns", host.namespace] for host in hosts]
            _ip("link", "add", *ends[0], "type", "veth", "peer", *ends[1])
        except subprocess.CalledProcessError:
            pytest.skip("network namespaces cannot be made here")
        for host in hosts:
            _ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "lan")
            _ip("-n", host.namespace, "link", "set", "lo", "up")
            host.link("up")
        yield hosts
    finally:
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host.namespace], capture_output=True)


def with_mounts(script, *arguments):
    """What to put before a command, to run a script first in mount and host-name namespaces."""
    enter = ["unshare", "--mount", "--uts", *["--map-root-user"] * bool(os.geteuid())]
    if subprocess.run([*enter, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces cannot be made here")
    line = f'{script} && shift {len(arguments)} && exec "$@"'
    return [*enter, "sh", "-c", line, "sh", *map(str, arguments)]


def trusting_anyone():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)
