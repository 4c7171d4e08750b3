"""Joins the tasks of a step into one MPI job, or keeps them from passing for several.

MPICH and its relatives find a PMI server by their variables. Open MPI speaks only PMIx, and without
a server would run each task as a rank 0 of its own. So PMIx is made to fail, with a message.
"""

import json
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from headway import NotFoundError, Step
from headway_slurm.errors import SlurmError
from headway_slurm.srun import programs
from headway_slurm.srun.allocation import Task
from headway_slurm.srun.events import Events
from headway_slurm.srun.layout import Seat

TYPES = ("none", "pmi2", "pmix")
"""The values of `--mpi`. Each gets the same."""

_NO_PMIX = {"PMIX_MCA_preg": "start_this_MPI_program_with_mpirun_not_srun"}
VARIABLES = ("PMI_FD", "PMI_RANK", "PMI_SIZE", *_NO_PMIX)

_LAUNCHERS = ("hydra_pmi_proxy", "orted", "prted")
"""What an `mpirun` starts through srun. Each is its ranks' server."""
_MAX_MAPPING_LENGTH = 1000


def is_needed(commands: Sequence[Sequence[str]]) -> bool:
    return len(commands) > 1 and os.path.basename(commands[0][0]) not in _LAUNCHERS


def process_mapping(seats: Sequence[Seat]) -> str:
    """Which ranks share a node, as blocks of (first node, nodes, ranks on each). Empty if long."""
    blocks: list[list[int]] = []
    for node, same in groupby(seat.position for seat in seats):
        ranks = len(list(same))
        if blocks and blocks[-1][2] == ranks and blocks[-1][0] + blocks[-1][1] == node:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, ranks])
    text = "".join(",({},{},{})".format(*block) for block in blocks)
    return f"(vector{text})" if len(text) < _MAX_MAPPING_LENGTH else ""


class Exchange:
    """srun's end of the nodes' PMI servers. It holds the barrier, and notices a missing rank."""

    def __init__(self, seats: Sequence[Seat], events: Events) -> None:
        self._seats = seats
        self._events = events
        self._name = f"headway-pmi-{os.urandom(16).hex()}"
        self._servers: list[Step] = []
        self._lock = threading.Lock()
        self._pairs: dict[str, str] = {}
        self._at_barrier: set[int] = set()
        self._ended: set[int] = set()
        self._failed: set[int] = set()
        self._in_mpi: set[int] = set()

    def socket_name(self, seat: Seat) -> str:
        return f"{self._name}-{seat.position}"

    def variables(self, seat: Seat) -> dict[str, str]:
        return {"PMI_RANK": str(seat.rank), "PMI_SIZE": str(len(self._seats)), **_NO_PMIX}

    def start_server(self, task: Task, seat: Seat) -> Step:
        """On the node of this seat."""
        arguments = [str(len(self._seats)), str(seat.share.tasks), process_mapping(self._seats)]
        env = {"SRUN_PMI": self.socket_name(seat)}
        server = programs.start(task, seat.share.node, "pmi_server", arguments, env)
        self._servers.append(server)
        self._events.in_background(partial(self._hear, server))
        return server

    def on_exit(self, rank: int, code: int | None) -> None:
        """Raises `SlurmError` if the other ranks would now wait for ever."""
        with self._lock:
            self._ended.add(rank)
            if code:
                self._failed.add(rank)
            self._check()

    def _hear(self, server: Step) -> None:
        with suppress(NotFoundError):  # It has been closed, or its node's tasks are lost too.
            for line in programs.lines(server):
                with self._lock:
                    self._on_report(*json.loads(line))
                    self._check()

    def _on_report(self, rank: int, what: str, detail: str | dict[str, str] | None) -> None:
        match what, detail:
            case "init", _:
                self._in_mpi.add(rank)
            case "finalize", _:
                self._in_mpi.discard(rank)
            case "barrier", dict(pairs):
                self._pairs |= pairs
                self._at_barrier.add(rank)
                if len(self._at_barrier) == len(self._seats):
                    self._open_barrier()
            case "abort", str(code):
                number = int(code) % 256 if code.removeprefix("-").isdecimal() else 1
                raise SlurmError(f"task {rank}: MPI_Abort with code {code}", number or 1)
            case "unsupported", _:
                raise SlurmError(
                    f"task {rank} needs {detail}, which Headway's srun does not have. "
                    "Start the program with its own mpirun."
                )

    def _open_barrier(self) -> None:
        line = json.dumps(self._pairs).encode() + b"\n"
        self._pairs, self._at_barrier = {}, set()
        for server in self._servers:
            with suppress(BrokenPipeError):
                server.write(line)

    def _check(self) -> None:
        """A rank that exits well may be ahead of the news that it has left MPI."""
        missing = self._ended if self._at_barrier - self._ended else self._failed & self._in_mpi
        if missing and self._in_mpi - self._ended:
            self._in_mpi.clear()
            raise SlurmError(f"task {min(missing)} has ended, and the other MPI ranks need it")
