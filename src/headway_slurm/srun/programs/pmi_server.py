"""Answers the MPI ranks of one node in version 1 of MPICH's Process Management Interface.

Ranks publish their addresses as keys and values, meet at a barrier, and then read each other's.
Only the barrier needs the other nodes. For it, lines of JSON go to srun on standard output, and all
ranks' new pairs come back on standard input. Only this account may connect to its socket.
"""

import json
import os
import selectors
import signal
import socket
import struct
import sys
from contextlib import suppress

_STORE = "headway"
_READ_BYTES = 1 << 16


class Rank:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.number = -1
        self.unread = b""
        self.new_pairs: dict[str, str] = {}

    def answer(self, command: str, **fields: object) -> None:
        words = [f"cmd={command}", *(f"{name}={value}" for name, value in fields.items())]
        with suppress(OSError):  # Its end is srun's to notice.
            self.connection.sendall(" ".join(words).encode("latin-1") + b"\n")


class Server:
    def __init__(self, name: str, size: int, local_ranks: int, mapping: str) -> None:
        self._size = size
        self._ranks_left = local_ranks
        self._pairs = {"PMI_process_mapping": mapping}
        self._at_barrier: list[Rank] = []
        self._unread = b""
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{name}")
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(0, selectors.EVENT_READ)

    def serve(self) -> None:
        while self._ranks_left:
            for key, _ in self._selector.select():
                if key.data:
                    self._hear_rank(key.data)
                elif key.fileobj is self._listener:
                    self._accept()
                elif not self._hear_srun():
                    return

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", credentials)[1] == os.geteuid():
            self._selector.register(connection, selectors.EVENT_READ, Rank(connection))
        else:
            connection.close()

    def _hear_srun(self) -> bool:
        data = os.read(0, _READ_BYTES)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            self._pairs |= json.loads(line)
            for rank in self._at_barrier:
                rank.answer("barrier_out")
            self._at_barrier.clear()
        return bool(data)

    def _hear_rank(self, rank: Rank) -> None:
        try:
            data = rank.connection.recv(_READ_BYTES)
        except OSError:
            data = b""
        if not data:
            self._selector.unregister(rank.connection)
            rank.connection.close()
            self._ranks_left -= 1
        *lines, rank.unread = (rank.unread + data).split(b"\n")
        for line in lines:
            words = (word.partition("=") for word in line.decode("latin-1").split(" "))
            self._on_request(rank, {name: value for name, _, value in words})

    def _on_request(self, rank: Rank, request: dict[str, str]) -> None:
        match request:
            case {"cmd": "rank", "rank": number}:
                rank.number = int(number)
            case {"cmd": "init", "pmi_version": "1"}:
                _report(rank, "init")
                rank.answer("response_to_init", pmi_version=1, pmi_subversion=1, rc=0)
            case {"cmd": "init"}:
                _report(rank, "unsupported", "a version of PMI other than 1")
            case {"cmd": "get_maxes"}:
                rank.answer("maxes", kvsname_max=256, keylen_max=64, vallen_max=1024)
            case {"cmd": "get_appnum"}:
                rank.answer("appnum", appnum=0)
            case {"cmd": "get_my_kvsname"}:
                rank.answer("my_kvsname", kvsname=_STORE)
            case {"cmd": "get_universe_size"}:
                rank.answer("universe_size", size=self._size)
            case {"cmd": "put", "key": key, "value": value}:
                self._pairs[key] = rank.new_pairs[key] = value
                rank.answer("put_result", rc=0, msg="success")
            case {"cmd": "get", "key": key} if key in self._pairs:
                rank.answer("get_result", rc=0, msg="success", value=self._pairs[key])
            case {"cmd": "get"}:
                rank.answer("get_result", rc=-1, msg="key_not_found", value="unknown")
            case {"cmd": "barrier_in"}:
                self._at_barrier.append(rank)
                _report(rank, "barrier", rank.new_pairs)
                rank.new_pairs = {}
            case {"cmd": "finalize"}:
                _report(rank, "finalize")
                rank.answer("finalize_ack")
            case {"cmd": "abort"}:
                _report(rank, "abort", request.get("exitcode", "1"))
            case {"cmd": command} | {"mcmd": command}:
                _report(rank, "unsupported", f"PMI's {command}")


def _report(rank: Rank, what: str, detail: object = None) -> None:
    print(json.dumps([rank.number, what, detail]), flush=True)


if __name__ == "__main__":
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)  # Those for a job's steps are meant for its tasks.
    Server(os.environ["SRUN_PMI"], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]).serve()
