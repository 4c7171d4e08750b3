"""The worker's side of its deputies: starting them, and the sockets to them. Nothing here waits."""

import os
import select
import socket
import time
from contextlib import suppress
from math import inf

from msgspec import DecodeError, Raw, msgpack

from headway.files.accounts import AccountError, DeputyProcess, check_usable
from headway.model.messages import encode
from headway.model.users import Account
from headway.worker.config import WorkerConfig
from headway.worker.deputies import sockets
from headway.worker.deputies.startup import Answer, DeputyConfig, Serve
from headway.worker.polling.framed_socket import FramedSocket
from headway.worker.state.deputies import DeputyRecord
from headway.worker.state.protocol import PROTOCOL, Dismiss, ToDeputy, decode_from_deputy
from headway.worker.state.router_events import (
    DeputyAction,
    DeputyFrame,
    DeputyGone,
    RouterEvent,
    SendFrame,
    StartDeputy,
)

START_SECONDS = 45.0
EXIT_SECONDS = 5.0
"""A worker that exits waits this long for its deputies to do so."""


class _Starting:
    """A deputy that has not yet said that it listens."""

    def __init__(self, account: Account, poller: select.epoll) -> None:
        self.account = account
        self.child = DeputyProcess(account)
        self.socket = FramedSocket(self.child.socket, poller)
        self.give_up_at = time.monotonic() + START_SECONDS
        self.frames: list[bytes] = []


class DeputyPool:
    def __init__(self, config: WorkerConfig, poller: select.epoll) -> None:
        self._config = config
        self._poller = poller
        self._starting: dict[str, _Starting] = {}
        self._sockets: dict[str, FramedSocket] = {}
        self._guards: dict[str, int] = {}
        self._children: list[DeputyProcess] = []

    @property
    def guards(self) -> list[int]:
        """The processes from which every task on this worker descends."""
        return list(self._guards.values())

    def adopt(self, records: list[DeputyRecord]) -> list[RouterEvent]:
        """Connect to an earlier worker's deputies, and return news of those that are gone."""
        return [DeputyGone(x.id) for x in records if not self._connect(x.id, x.account)]

    def handle(self, action: DeputyAction) -> list[RouterEvent]:
        id = action.deputy
        if isinstance(action, StartDeputy):
            return self._start(action)
        if not isinstance(action, SendFrame):
            self._close(id)
        elif starting := self._starting.get(id):
            starting.frames.append(encode(action.frame))
        elif connection := self._sockets.get(id):
            connection.send(encode(action.frame))
        return []

    def exchange(self, ready: list[int], now: float) -> list[RouterEvent]:
        events: list[RouterEvent] = []
        for id, connection in list(self._sockets.items()):
            if connection.descriptor in ready:
                events += self._receive(id, connection)
        for id, starting in list(self._starting.items()):
            if starting.socket.descriptor in ready:
                events += self._await_answer(id, starting)
            elif now >= starting.give_up_at:
                with suppress(OSError):
                    starting.child.process.kill()
                events += self._fail(id, starting.child.failure_reason())
        return events

    def next_wake(self) -> float:
        return min((starting.give_up_at for starting in self._starting.values()), default=inf)

    def reap(self) -> None:
        self._children = [child for child in self._children if child.process.poll() is None]
        for child in self._children:
            child.resume()  # sudo stops with its command, and would then never see that die.

    def dismiss_all(self) -> None:
        """Have every deputy kill what it still runs and exit, and wait a moment for that."""
        for starting in self._starting.values():
            starting.socket.close()
        farewell = encode(ToDeputy(number=0, items=[Dismiss()], stored=0, server_offset=None))
        for connection in self._sockets.values():
            connection.send(farewell)
        give_up_at = time.monotonic() + EXIT_SECONDS
        for connection in self._sockets.values():
            connection.wait_until_closed(give_up_at - time.monotonic())

    def _start(self, action: StartDeputy) -> list[RouterEvent]:
        try:
            starting = self._starting[action.deputy] = _Starting(action.account, self._poller)
        except AccountError as error:
            return [DeputyGone(action.deputy, str(error))]
        self._children.append(starting.child)
        config = DeputyConfig(action.deputy, self._config, os.geteuid(), action.predecessor)
        starting.socket.send(encode(Serve(PROTOCOL, Raw(encode(config)))))
        return []

    def _await_answer(self, id: str, starting: _Starting) -> list[RouterEvent]:
        frames = starting.socket.receive()
        if frames == []:
            return []
        answer = None
        with suppress(DecodeError):
            answer = msgpack.decode(frames[0], type=Answer) if frames else None
        if answer and answer.problem:
            return self._fail(id, answer.problem)
        if answer is None or not self._connect(id, starting.account):
            return self._fail(id, starting.child.failure_reason())
        self._starting.pop(id).socket.close()
        for frame in starting.frames:
            self._sockets[id].send(frame)
        return []

    def _fail(self, id: str, problem: str) -> list[RouterEvent]:
        self._close(id)
        return [DeputyGone(id, problem)]

    def _connect(self, id: str, account: Account) -> bool:
        if (connection := connect(id, account)) is None:
            return False
        self._guards[id] = sockets.peer_of(connection).pid
        self._sockets[id] = FramedSocket(connection, self._poller)
        return True

    def _receive(self, id: str, connection: FramedSocket) -> list[RouterEvent]:
        events: list[RouterEvent] = []
        if (frames := connection.receive()) is not None:
            with suppress(DecodeError):
                for frame in frames:
                    events.append(DeputyFrame(id, decode_from_deputy(frame)))
                return events
        self._close(id)
        return [*events, DeputyGone(id)]

    def _close(self, id: str) -> None:
        if starting := self._starting.pop(id, None):
            starting.socket.close()
        elif connection := self._sockets.pop(id, None):
            connection.close()
            del self._guards[id]


def connect(id: str, account: Account) -> socket.socket | None:
    try:
        return sockets.connect(id, check_usable(account))
    except AccountError:
        return None
