"""The workers of a simulation: real state machines, whose processes are only entries in a diary."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple

from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptKey, Order, Prefetch, Profile, Report
from headway.model.resources import Offer
from headway.sim.traces import Record
from headway.sim.transfers import Link, sizes_of
from headway.worker.state.events import (
    Abandon,
    Collect,
    Collected,
    Event,
    Exited,
    OrdersReceived,
    Signal,
    SignalKind,
    Spawn,
    Spawned,
    Stage,
    StagingAction,
)
from headway.worker.state.machine import WorkerMachine


class Stretch(NamedTuple):
    """A time for which a job held some of a worker's CPUs."""

    worker: int
    cpus: int
    start: float
    end: float


class Program:
    """What a record's command does, over all attempts and nodes. The scheduler never sees it."""

    __slots__ = (
        *("attempt", "end", "exit_at", "move", "moved", "record", "refusal", "runs"),
        *("save", "saved", "saved_on", "since", "start", "stretches", "work"),
    )

    def __init__(self, record: Record, save: float = 0.0, move: float = 0.0) -> None:
        self.record, self.save, self.move = record, save, move
        self.start = self.end = self.exit_at = inf
        self.runs: list[tuple[float, float]] = []
        """The times in which it made progress."""
        self.stretches: list[Stretch] = []
        self.refusal: str | None = None
        self.attempt = self.moved = 0
        self.work = self.saved = 0.0
        self.saved_on: Sequence[str] = ()
        self.since: float | None = None

    def begin(self, attempt: int, workers: Sequence[str], now: float) -> None:
        self.attempt, self.start, self.work = attempt, min(self.start, now), self.saved
        if self.saved:
            now += self.save + self.move * (not set(workers) <= set(self.saved_on))
        self.go_on(now)

    def go_on(self, now: float) -> None:
        if self.since is None:
            self.since, self.exit_at = now, now + self.record.run - self.work

    def halt(self, now: float, exit_at: float) -> None:
        if self.since is not None and now > self.since:
            self.runs.append((self.since, now))
            self.work += now - self.since
        self.since, self.exit_at = None, exit_at


class _Process:
    __slots__ = ("checkpointed", "cpus", "program", "since", "started", "workers")

    def __init__(self, program: Program, cpus: int, workers: Sequence[str], now: float) -> None:
        self.program, self.cpus, self.workers = program, cpus, workers
        self.started = now
        self.since: float | None = now
        self.checkpointed = False


class _Worker:
    def __init__(self, number: int, offer: Offer, bandwidth: float) -> None:
        self.number = number
        self.name = f"node{number + 1}"
        self.machine = WorkerMachine(offer)
        self.link = Link(bandwidth)
        self.processes: dict[AttemptKey, _Process] = {}
        self.wake = inf


class Machines:
    def __init__(self, offers: Sequence[Offer], keep_stretches: bool, bandwidth: float) -> None:
        workers = [_Worker(number, offer, bandwidth) for number, offer in enumerate(offers)]
        self._workers = {worker.name: worker for worker in workers}
        self._keep_stretches = keep_stretches
        self._diary: list[tuple[float, int, _Worker, AttemptKey | None]] = []
        self._order = count()
        self.profiles = [
            Profile(w.name, w.name, w.name, 0, offers[w.number], no_shared_fs=True) for w in workers
        ]
        self.programs: dict[tuple[int, int], Program] = {}
        """By job and task, until it has ended."""
        self.reports: dict[str, list[Report]] = {}
        self.finished: list[tuple[int, int]] = []

    def next_wake(self) -> float:
        return self._diary[0][0] if self._diary else inf

    def advance(self, now: float) -> None:
        """Let all happen that is due now. Exits come before the deadlines of the same instant."""
        due: dict[_Worker, list[Event]] = {}
        while self._diary and self._diary[0][0] <= now:
            _, _, worker, key = heappop(self._diary)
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
        for name, theirs in by_worker.items():
            self._handle(self._workers[name], [OrdersReceived(theirs, now)], now)

    def _handle(self, worker: _Worker, events: list[Event], now: float) -> None:
        while True:
            actions, events = worker.machine.handle(events, now), []
            for action in actions:
                if isinstance(action, Spawn):
                    events.append(self._spawn(worker, action, now))
                elif isinstance(action, Signal):
                    self._signal(worker, action, now)
                elif isinstance(action, StagingAction):
                    events += self._do(worker, action, now)
                else:
                    self.reports.setdefault(worker.name, []).append(action)
            if not events:
                break
        if (wake := min(worker.machine.next_wake(), worker.link.next_wake())) != worker.wake:
            worker.wake = wake
            self._note(wake, worker, None)

    def _do(self, worker: _Worker, action: StagingAction, now: float) -> list[Event]:
        link = worker.link
        if isinstance(action, Collect):
            record = self.programs[action.key[:2]].record
            made = record.step.outputs if record.step and action.outcome.succeeded else ()
            return [link.keep(sizes_of(record, made)), Collected(action.key, action.outcome)]
        if isinstance(action, Abandon):
            link.abandon(action.key)
            return []
        key = action.key if isinstance(action, Stage) else None
        tasks = (
            [(action.job, x) for x in action.indexes]
            if isinstance(action, Prefetch)
            else [action.key[:2]]
        )
        for program in (self.programs[task] for task in tasks):
            program.moved += link.fetch(sizes_of(program.record, program.record.inputs), now, key)
        return link.advance(now)

    def _spawn(self, worker: _Worker, spawn: Spawn, now: float) -> Spawned:
        key, terms = spawn.key, spawn.terms
        program, workers = self.programs[key[:2]], terms.nodes or (worker.name,)
        if program.attempt != key.attempt:
            program.begin(key.attempt, workers, now)
        if program.saved and worker.name not in program.saved_on:
            program.moved += terms.needs.memory
        worker.processes[key] = _Process(program, terms.needs.cpus, workers, now)
        self._note(program.exit_at, worker, key)
        return Spawned(key, now)

    def _signal(self, worker: _Worker, signal: Signal, now: float) -> None:
        if (process := worker.processes.get(signal.key)) is None:
            return
        program = process.program
        if signal.kind is SignalKind.STOP:
            program.halt(now, inf)
            self._close_stretch(worker, process, now)
        elif signal.kind is SignalKind.CONTINUE:
            program.go_on(now)
            process.since = now
        elif signal.kind is SignalKind.CHECKPOINT:
            program.halt(now, now + program.save)
            program.saved, program.saved_on = program.work, process.workers
            process.checkpointed = True
        else:
            program.halt(now, now)
        self._note(program.exit_at, worker, signal.key)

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
            self.finished.append(key[:2])
        return Exited(key, Outcome(process.started, now, exit_code=0, checkpointed=saved))

    def _close_stretch(self, worker: _Worker, process: _Process, now: float) -> None:
        if self._keep_stretches and process.since is not None:
            process.program.stretches.append(
                Stretch(worker.number, process.cpus, process.since, now)
            )
        process.since = None

    def _note(self, time: float, worker: _Worker, key: AttemptKey | None) -> None:
        if time < inf:
            heappush(self._diary, (time, next(self._order), worker, key))
