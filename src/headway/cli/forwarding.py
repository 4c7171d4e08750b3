"""`headway forward`: a listener on loopback, each of whose connections is a step in a task."""

import os
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

from headway.cli.output import message_of, print_lines, say
from headway.client.job import Job
from headway.client.steps import Step
from headway.client.submission import new_key
from headway.client.transport import Transport
from headway.model.errors import BadInputError, HeadwayError
from headway.model.home import Home
from headway.model.step_api import NewStep, StepInfo
from headway.model.steps import PIECE_BYTES

HOST = "127.0.0.1"
CHECK_TASK_SECONDS = 2.0

_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


class Forwarder:
    def __init__(self, job: Job, index: int | None, node: int, port: int) -> None:
        self._job = job
        self._index = index
        self._node = node
        self._port = port
        self._last_problem = ""
        self._receiving: set[socket.socket] = set()
        """The connections that have yet to get all that the task sends them."""

    def serve(self, local_port: int | None) -> None:
        """Return once the task has ended, and what it sent has been passed on."""
        self._check()
        with self._listen(local_port) as listener:
            print_lines([f"http://{HOST}:{listener.getsockname()[1]}"])
            sys.stdout.flush()
            say(f"It leads to port {self._port} of job {self._job.id}. Ctrl-C ends that.")
            threading.Thread(target=self._accept, args=[listener], daemon=True).start()
            while self._receiving or not self._has_ended():
                time.sleep(CHECK_TASK_SECONDS)
        say("The task has ended.")

    def _check(self) -> None:
        """Say now whatever is wrong. It does not connect: a debugger takes only one connection."""
        new = NewStep(new_key(), self._index, self._node, port=self._port, check_only=True)
        Transport(Home()).call("POST", f"/jobs/{self._job.id}/steps", StepInfo, new)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError as error:
                self._report(f"Cannot take a connection: {error.strerror}.")
                time.sleep(CHECK_TASK_SECONDS)
            else:
                threading.Thread(target=self._relay, args=[connection], daemon=True).start()

    def _listen(self, local_port: int | None) -> socket.socket:
        try:
            return socket.create_server((HOST, self._port if local_port is None else local_port))
        except OSError as error:
            if local_port is None:
                return socket.create_server((HOST, 0))
            cause = os.strerror(error.errno or 0)
            raise BadInputError(f"Cannot listen on port {local_port}: {cause}.") from None

    def _has_ended(self) -> bool:
        if self._index is None:
            return self._job.done()
        return self._job.task(self._index).state.finished

    def _relay(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            if _owner_of_peer(connection) != os.geteuid():
                self._report("A connection from another account was refused.")
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            _reset_on_close(connection, True)
            try:
                with self._job.connect(self._port, self._index, node=self._node) as step:
                    self._copy_both_ways(connection, step)
            except HeadwayError as error:
                self._report(message_of(error))

    def _copy_both_ways(self, connection: socket.socket, step: Step) -> None:
        sender = threading.Thread(target=_send, args=[connection, step], daemon=True)
        sender.start()
        self._receiving.add(connection)
        try:
            for _, data in step.output():
                connection.sendall(data)
            _reset_on_close(connection, False)
            connection.shutdown(socket.SHUT_WR)
        except HeadwayError:
            connection.shutdown(socket.SHUT_RD)  # The sender's `recv` would keep it open.
            raise
        finally:
            self._receiving.remove(connection)
        sender.join()

    def _report(self, problem: str) -> None:
        if problem != self._last_problem:
            self._last_problem = problem
            say(problem)


def _send(connection: socket.socket, step: Step) -> None:
    with suppress(OSError, HeadwayError):
        while data := connection.recv(PIECE_BYTES):
            step.write(data)
    with suppress(HeadwayError):
        step.close_stdin()


def _reset_on_close(connection: socket.socket, resets: bool) -> None:
    """An orderly end of what was cut short would make a part of a download look whole."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))


def _owner_of_peer(connection: socket.socket) -> int | None:
    """The user id of the socket at the other end, from the kernel's tables. See proc_net(5)."""
    for table, prefix in (("tcp", b""), ("tcp6", _IPV4_IN_IPV6)):
        ends = [
            _as_listed(prefix, *x) for x in (connection.getpeername(), connection.getsockname())
        ]
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            for fields in map(str.split, lines):
                # A socket that its process has closed has no inode, and is listed as root's.
                if fields[1:3] == ends and fields[9] != "0":
                    return int(fields[7])
    return None


def _as_listed(prefix: bytes, host: str, port: int) -> str:
    words = memoryview(prefix + socket.inet_aton(host)).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
