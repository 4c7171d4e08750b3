"""Starting a step's command, or connecting to a task's port. Either may hang."""

import errno
import os
import socket
from contextlib import suppress
from typing import NamedTuple

import psutil

from headway.model.messages import Profile
from headway.model.results import RESULT_VARIABLE
from headway.model.steps import Connect, Done, Exec, Refused
from headway.worker.processes import streams
from headway.worker.processes.launch import Setting
from headway.worker.processes.spawning import Spawner
from headway.worker.processes.streams import SocketStreams, Streams, TerminalStreams
from headway.worker.processes.trees import MARK

CONNECT_SECONDS = 10.0

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_DEVICE_VARIABLES = (
    *(b"CUDA_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES", b"HIP_VISIBLE_DEVICES"),
    b"CUDA_DEVICE_ORDER",
)


class Opened(NamedTuple):
    streams: Streams
    pid: int | None = None


def start(request: Exec, task: Setting, profile: Profile) -> Opened | Refused:
    cwd = os.path.join(task.cwd, request.cwd) if request.cwd else task.cwd
    env = _environment(request, task, profile) | {b"PWD": cwd}
    spawner = Spawner(cwd, task.umask, env.get(b"PATH"))
    ends = None
    try:
        executable = spawner.look_up(request.argv[0])
        ends = TerminalStreams(request.terminal) if request.terminal else streams.pipes()
        pid = spawner.spawn(request.argv, executable, env, ends.theirs, ends.is_terminal)
    except OSError as error:
        if ends:
            ends.close()
        verb, path = ("enter", cwd) if error.filename == cwd else ("run", request.argv[0])
        name = path.decode(errors="replace")
        return Refused(f"Cannot {verb} {name!r} on {profile.name}: {error.strerror}.")
    ends.close_theirs()
    return Opened(ends, pid)


def _environment(request: Exec, task: Setting, profile: Profile) -> dict[bytes, bytes]:
    env = task.env
    if request.clean_env:
        kept = {*_DEVICE_VARIABLES, *map(os.fsencode, profile.lent)}
        env = {x: value for x, value in env.items() if x.startswith(b"HEADWAY_") or x in kept}
    # A caller such as `srun` passes on its own variables, which may be those of another node.
    own = (MARK.encode(), RESULT_VARIABLE.encode())
    return env | request.env | {name: task.env[name] for name in own if name in task.env}


def connect(request: Connect, pids: list[int], profile: Profile) -> Opened | Done | Refused:
    """Connect to the very address on which one of these processes listens.

    Another account may have the same port on another address of this machine.
    """
    port = request.port
    if (host := _listening_host(port, pids)) is None:
        return Refused(f"No process of the task listens on port {port} on {profile.name}.")
    if request.check_only:
        return Done()
    try:
        connection = socket.create_connection(
            (_LOOPBACK_FOR.get(host, host), port), CONNECT_SECONDS
        )
    except OSError as error:
        cause = os.strerror(error.errno or errno.ETIMEDOUT)
        return Refused(f"Cannot connect to port {port} on {profile.name}: {cause}.")
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return Opened(SocketStreams(connection))


def _listening_host(port: int, pids: list[int]) -> str | None:
    for pid in pids:
        with suppress(psutil.Error):
            for each in psutil.Process(pid).net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port:
                    return each.laddr.ip
    return None
