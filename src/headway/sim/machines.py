"""The workers of a simulation: real state machines, whose processes are only timers."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple

from headway.core.reasons.refusals import Refusal
from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptKey, InventoryUpdate, Order, Prefetch, Profile, Report
from headway.model.resources import Offer
from headway.sim.traces import Record
from headway.sim.transfers import Link, sizes_of
from headway.worker.state.events import (
    Abandon,
    Collect,
    Collected,
    Event,
    Exited,
    Explain,
    LeaseOrder,
    NeedsStaging,
    OrdersReceived,
    SendSignal,
    Signal,
    SignalKind,
    Spawn,
    Spawned,
    StagingRequest,
)
from headway.worker.state.inventory import Inventory
from headway.worker.state.machine import LeaseMachine

_Event = Event | InventoryUpdate


class Stretch(NamedTuple):
    """A time for which a job held some of a worker's CPUs."""

    worker: int
    cpus: int
    start: float
    end: float


class Program:
    """What a record's command does, over all attempts and nodes. The scheduler never sees it."""

    __slots__ = (
        "attempt",
        "end",
        "exit_at",
        "move",
        "moved",
        "record",
        "refusal",
        "runs",
        "save",
        "saved",
        "saved_on",
        "since",
        "start",
        "stretches",
        "work",
    )

    def __init__(self, record: Record, save: float = 0.0, move: float = 0.0) -> None:
        self.record = record
        self.save = save
        """The seconds that it takes to write a checkpoint, or to read one."""
        self.move = move
        """The seconds that it takes to move a checkpoint to another worker."""
        self.start = self.end = self.exit_at = inf
        self.runs: list[tuple[float, float]] = []
        """The spans of time in which the program made progress."""
        self.stretches: list[Stretch] = []
        self.refusal: Refusal | None = None
        self.attempt = 0
        self.moved = 0
        """The bytes of inputs and checkpoints that were moved for the program."""
        self.work = 0.0
        """The seconds of its run that the program has done."""
        self.saved = 0.0
        """The seconds of work that the latest checkpoint holds."""
        self.saved_on: Sequence[str] = ()
        self.since: float | None = None
        """When the program last began to make progress, or None while it makes none."""

    def begin(self, attempt: int, workers: Sequence[str], now: float) -> None:
        """Begin an attempt, from the latest checkpoint if there is one."""
        self.attempt = attempt
        self.start = min(self.start, now)
        self.work = self.saved
        if self.saved:
            restore_seconds = self.save
            if not set(workers) <= set(self.saved_on):
                restore_seconds += self.move
            now += restore_seconds
        self.resume(now)

    def resume(self, now: float) -> None:
        if self.since is None:
            self.since = now
            self.exit_at = now + self.record.run - self.work

    def halt(self, now: float, exit_at: float) -> None:
        if self.since is not None and now > self.since:
            self.runs.append((self.since, now))
            self.work += now - self.since
        self.since = None
        self.exit_at = exit_at


class _Process:
    __slots__ = ("checkpointed", "cpus", "program", "since", "started", "workers")

    def __init__(self, program: Program, cpus: int, workers: Sequence[str], now: float) -> None:
        self.program = program
        self.cpus = cpus
        self.workers = workers
        self.started = now
        self.since: float | None = now
        self.checkpointed = False


class _Worker:
    def __init__(self, number: int, offer: Offer, bandwidth: float) -> None:
        self.number = number
        self.name = f"node{number + 1}"
        self.machine = LeaseMachine(offer)
        self.inventory = Inventory()
        self.link = Link(bandwidth)
        self.processes: dict[AttemptKey, _Process] = {}
        self.wake = inf


class Machines:
    def __init__(self, offers: Sequence[Offer], keep_stretches: bool, bandwidth: float) -> None:
        workers = [_Worker(number, offer, bandwidth) for number, offer in enumerate(offers)]
        self._workers = {worker.name: worker for worker in workers}
        self._keep_stretches = keep_stretches
        self._timers: list[tuple[float, int, _Worker, AttemptKey | None]] = []
        """A heap by time. An entry with a key is that attempt's exit, and any other a wake-up."""
        self._order = count()
        self.profiles = [
            Profile(
                identity=worker.name,
                name=worker.name,
                host=worker.name,
                pid=0,
                offer=offers[worker.number],
                no_shared_fs=True,
            )
            for worker in workers
        ]
        self.programs: dict[tuple[int, int], Program] = {}
        """The programs that have not ended, by job and task."""
        self.reports: dict[str, list[Report]] = {}
        self.finished: list[tuple[int, int]] = []

    def next_wake(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def advance(self, now: float) -> None:
        """Handle all that is due now. Exits come before the deadlines of the same instant."""
        due: dict[_Worker, list[_Event]] = {}
        while self._timers and self._timers[0][0] <= now:
            _, _, worker, key = heappop(self._timers)
            if key is None:
                if worker.wake <= now:
                    due.setdefault(worker, []).extend(worker.link.advance(now))
            elif (process := worker.processes.get(key)) and process.program.exit_at <= now:
                due.setdefault(worker, []).append(self._exit(worker, key, now))
        for worker, events in due.items():
            self._handle(worker, events, now)

    def obey(self, orders: Iterable[tuple[str, Order]], now: float) -> None:
        by_worker: dict[str, list[Order]] = {}
        for name, order in orders:
            by_worker.setdefault(name, []).append(order)
        for name, worker_orders in by_worker.items():
            for_leases = [order for order in worker_orders if isinstance(order, LeaseOrder)]
            prefetches = [order for order in worker_orders if isinstance(order, Prefetch)]
            self._handle(self._workers[name], [OrdersReceived(for_leases, 0.0)], now, prefetches)

    def _handle(
        self, worker: _Worker, events: list[_Event], now: float, prefetches: Sequence[Prefetch] = ()
    ) -> None:
        while True:
            for update in (event for event in events if isinstance(event, InventoryUpdate)):
                if unreported := worker.inventory.update(update):
                    self.reports.setdefault(worker.name, []).append(unreported)
            for_machine = [event for event in events if not isinstance(event, InventoryUpdate)]
            # Prefetches go last, so that files which are needed now are fetched first.
            actions = [*worker.machine.handle(for_machine, now), *prefetches]
            prefetches = ()
            events = []
            for action in actions:
                if isinstance(action, Spawn):
                    events.append(self._spawn(worker, action, now))
                elif isinstance(action, Signal):
                    self._signal(worker, action, now)
                elif isinstance(action, StagingRequest | Prefetch):
                    events += self._stage_files(worker, action, now)
                elif not isinstance(action, SendSignal | Explain):
                    self.reports.setdefault(worker.name, []).append(action)
            if not events:
                break
        if (wake := min(worker.machine.next_wake(), worker.link.next_wake())) != worker.wake:
            worker.wake = wake
            self._set_timer(wake, worker, None)

    def _stage_files(
        self, worker: _Worker, action: StagingRequest | Prefetch, now: float
    ) -> list[_Event]:
        link = worker.link
        if isinstance(action, Collect):
            record = self.programs[action.key.job, action.key.task].record
            made = record.step.outputs if record.step and action.outcome.succeeded else ()
            return [link.keep(sizes_of(record, made)), Collected(action.key, action.outcome)]
        if isinstance(action, Abandon):
            link.abandon(action.key)
            return []
        key = action.key if isinstance(action, NeedsStaging) else None
        if isinstance(action, Prefetch):
            tasks = [(action.job, index) for index in action.indexes]
        else:
            tasks = [(action.key.job, action.key.task)]
        for program in (self.programs[task] for task in tasks):
            program.moved += link.fetch(sizes_of(program.record, program.record.inputs), now, key)
        return [*link.advance(now)]

    def _spawn(self, worker: _Worker, spawn: Spawn, now: float) -> Spawned:
        key = spawn.key
        terms = spawn.terms
        program = self.programs[key.job, key.task]
        workers = terms.nodes or (worker.name,)
        if program.attempt != key.attempt:
            program.begin(key.attempt, workers, now)
        if program.saved and worker.name not in program.saved_on:
            program.moved += terms.needs.memory
        worker.processes[key] = _Process(program, terms.needs.cpus, workers, now)
        self._set_timer(program.exit_at, worker, key)
        return Spawned(key, now)

    def _signal(self, worker: _Worker, signal: Signal, now: float) -> None:
        if (process := worker.processes.get(signal.key)) is None:
            return
        program = process.program
        if signal.kind is SignalKind.STOP:
            program.halt(now, inf)
            self._close_stretch(worker, process, now)
        elif signal.kind is SignalKind.CONTINUE:
            program.resume(now)
            process.since = now
        elif signal.kind is SignalKind.CHECKPOINT:
            program.halt(now, now + program.save)
            program.saved = program.work
            program.saved_on = process.workers
            process.checkpointed = True
        else:
            program.halt(now, now)
        self._set_timer(program.exit_at, worker, signal.key)

    def _exit(self, worker: _Worker, key: AttemptKey, now: float) -> Exited:
        process = worker.processes.pop(key)
        program = process.program
        program.halt(now, now)
        self._close_stretch(worker, process, now)
        saved = process.checkpointed
        if program.work < program.record.run:
            outcome = Outcome(process.started, now, failure=Failure.SIGNAL, checkpointed=saved)
            return Exited(key, outcome)
        if program.end == inf:
            program.end = now
            self.finished.append((key.job, key.task))
        return Exited(key, Outcome(process.started, now, exit_code=0, checkpointed=saved))

    def _close_stretch(self, worker: _Worker, process: _Process, now: float) -> None:
        if self._keep_stretches and process.since is not None:
            process.program.stretches.append(
                Stretch(worker.number, process.cpus, process.since, now)
            )
        process.since = None

    def _set_timer(self, time: float, worker: _Worker, key: AttemptKey | None) -> None:
        if time < inf:
            heappush(self._timers, (time, next(self._order), worker, key))
