"""Starts the tasks of a step, and connects their streams."""

import os
import signal
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from headway import HeadwayError, NotFoundError, Step
from headway_slurm import limits
from headway_slurm.errors import SlurmError
from headway_slurm.patterns import NO_INDEX
from headway_slurm.srun import environment, layout, multi_prog, pmi, programs, routes
from headway_slurm.srun.allocation import Allocation
from headway_slurm.srun.claims import Claim
from headway_slurm.srun.events import Events, Exited, Failed, Started
from headway_slurm.srun.layout import Seat
from headway_slurm.srun.shape import Shape
from headway_slurm.srun.watcher import Watcher
from headway_slurm.values import Values
from headway_slurm.variables import user_name

_DEFAULT_SIZE = (24, 80)


class Request(NamedTuple):
    """One srun, once it has a job. `env` is what its tasks get of the caller's variables."""

    command: list[str]
    values: Values
    env: Mapping[str, str]
    allocation: Allocation
    shape: Shape


class Launch:
    """Whatever can be wrong with the options is found when it is made, before any task starts."""

    def __init__(self, request: Request, claim: Claim, events: Events) -> None:
        command, values, env, allocation, shape = self._request = request
        self._events = events
        self.name = f"{allocation.task.number}.{claim.step_id}"
        self.seats = layout.seats(claim.shares, shape.cyclic)
        self.has_terminal = "pty" in values
        if "multi-prog" in values:
            self._commands = multi_prog.commands(command[0], command[1:], len(self.seats))
        else:
            self._commands = [command] * len(self.seats)
        self.exchange = pmi.Exchange(self.seats, events) if pmi.is_needed(self._commands) else None
        self._umask = os.umask(0)
        os.umask(self._umask)
        self._limits = limits.propagated(values)
        self._cwd = _working_folder(values.get("chdir", ""))
        self._env = environment.of_step(env, values, allocation, claim, self._umask)
        self._gpus = [layout.visible_gpus(x, values, shape.gpus_per_task) for x in self.seats]
        fields = [self._fields(seat, claim.step_id) for seat in self.seats]
        self._routes = routes.plan(values, fields, self._cwd, self.has_terminal)

    def worker_of(self, rank: int) -> str:
        return self._request.allocation.nodes[self.seats[rank].share.node].worker

    def start(self, watcher: Watcher, cleanup: ExitStack) -> None:
        """Each task then has a `Started` event if it starts, and in any case an `Exited` one."""

        def start_server(exchange: pmi.Exchange, seat: Seat) -> None:
            server = exchange.start_server(self._request.allocation.task, seat)
            watcher.add(cleanup.enter_context(server))

        for seat in self.seats:
            if self.exchange and seat.local_id == 0:
                self._events.in_background(partial(start_server, self.exchange, seat))
            self._events.in_background(partial(self._run, seat, watcher))

    def _run(self, seat: Seat, watcher: Watcher) -> None:
        route = self._routes[seat.rank]
        code = None
        try:
            with self._start(seat) as step:
                watcher.add(step)
                self._events.put(Started(seat.rank, step))
                if route.source:
                    self._events.in_background(partial(route.source.feed, step))
                for stream, data in step.output():
                    route.writers[stream].write(data)
                for writer in route.writers.values():
                    writer.finish()
                code = step.wait()
        except BrokenPipeError:
            self._events.put(Failed(SlurmError("", 128 + signal.SIGPIPE)))
        except NotFoundError:
            self._await_verdict(seat)
            self._events.put(Failed(SlurmError(f"Node failure on {self.worker_of(seat.rank)}")))
        except Exception as error:
            self._events.put(Failed(error))
        self._events.put(Exited(seat.rank, code))

    def _await_verdict(self, seat: Seat) -> None:
        """Wait until the server knows whether the node is lost: a new step waits for that.

        Otherwise the job's script could end first, and its exit code would stand.
        """
        task = self._request.allocation.task
        with suppress(HeadwayError):
            task.exec(["/bin/sh", "-c", ":"], seat.share.node).close()

    def _start(self, seat: Seat) -> Step:
        _, values, base, allocation, _ = self._request
        env = self._env | environment.of_task(seat, self.seats, allocation)
        if "chdir" in values:
            env["PWD"] = self._cwd
        settings = {
            "CWD": self._cwd,
            "UMASK": str(self._umask),
            "LIMITS": " ".join(f"{limit}={soft}" for limit, soft in self._limits.items()),
            "PATH": env.get("PATH", os.environ.get("PATH", os.defpath)),
            "GPUS": " ".join(map(str, self._gpus[seat.rank])),
            **{stream.upper(): path for stream, path in self._routes[seat.rank].files.items()},
        }
        if routes.appends(values):
            settings["APPEND"] = ""
        if self.exchange:
            settings["PMI"] = self.exchange.socket_name(seat)
            env |= self.exchange.variables(seat)
        for kind, variables in (("ENV", env), ("FORCED", environment.thread_limits(base, seat))):
            settings |= {f"{kind}_{x}": "=".join(each) for x, each in enumerate(variables.items())}
        return programs.start(
            allocation.task,
            seat.share.node,
            "launcher",
            self._commands[seat.rank],
            {f"SRUN_{name}": value for name, value in settings.items()},
            _terminal_size() if self.has_terminal and seat.rank == 0 else None,
        )

    def _fields(self, seat: Seat, step_id: int) -> routes.Fields:
        task, variables = self._request.allocation.task, self._request.allocation.variables
        return {
            "A": task.job.id,
            "a": task.index if "SLURM_ARRAY_TASK_ID" in variables else NO_INDEX,
            "J": self.name,
            "j": task.number,
            "N": self.worker_of(seat.rank),
            "n": seat.position,
            "s": step_id,
            "t": seat.rank,
            "u": user_name(),
            "x": variables.get("SLURM_JOB_NAME", ""),
        }


def _working_folder(stated: str) -> str:
    try:
        return os.path.abspath(stated)
    except FileNotFoundError:
        raise SlurmError("The working folder has been removed.") from None


def _terminal_size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(0)
    return (rows, columns) if rows and columns else _DEFAULT_SIZE
