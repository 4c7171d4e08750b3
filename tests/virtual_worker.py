"""A worker and its deputies on a virtual clock: the real router, links and state machines."""

from itertools import count
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway import text
from headway.core import events
from headway.model.files import Input
from headway.model.jobs import Failure, Outcome
from headway.model.messages import (
    AttemptKey,
    Ended,
    GpuHolder,
    Occupied,
    Prefetch,
    SpareMemory,
    encode,
)
from headway.model.users import Account
from headway.sim.transfers import Link
from headway.worker.state.events import (
    Abandon,
    Collect,
    Collected,
    CpusMeasured,
    Exited,
    ExpectRestart,
    Explain,
    GpuMemoryMeasured,
    Measured,
    SendSignal,
    Signal,
    SignalKind,
    Spawn,
    Spawned,
)
from headway.worker.state.machine import LeaseMachine
from headway.worker.state.protocol import decode_from_deputy, decode_to_deputy
from headway.worker.state.router import Router
from headway.worker.state.router_events import (
    DeputyFrame,
    DeputyGone,
    Disconnect,
    NeedsSession,
    Recovered,
    SaveRecords,
    SendFrame,
    Stage,
    StagingAction,
    StartDeputy,
)
from headway.worker.state.worker_link import WorkerLink
from headway.worker.uplink import Uplink

MB = 1_000_000
FOLDER = b"/home/u"
ADMIN = Account()


class Stretch(NamedTuple):
    """A time for which a process really ran."""

    start: float
    end: float
    job: int
    cpus: int
    gpus: tuple
    gpu_share: int


class Process:
    def __init__(self, spawn, now, seconds, code, stubborn):
        self.spawn, self.started, self.ends = spawn, now, now + seconds
        self.seconds, self.code, self.stubborn = seconds, int(code), stubborn
        self.stopped_at = self.signal = None
        self.since, self.checkpointed = now, False
        self.gpu_share = spawn.terms.needs.each_gpu.share

    def receive(self, kind, now):
        self.checkpointed |= kind is SignalKind.CHECKPOINT and not self.stubborn
        if kind is SignalKind.KILL or (
            kind in (SignalKind.TERMINATE, SignalKind.CHECKPOINT) and not self.stubborn
        ):
            self.ends, self.signal, self.stopped_at = (
                now,
                9 if kind is SignalKind.KILL else 15,
                None,
            )
        elif kind is SignalKind.STOP:
            self.stopped_at = now
        elif self.stopped_at is not None and kind is SignalKind.CONTINUE:
            self.ends, self.stopped_at = self.ends + now - self.stopped_at, None

    def stretch(self, now):
        """What it has run since this was last asked, if anything."""
        since, self.since = self.since, now
        if self.stopped_at is not None or since == now:
            return []
        spawn, needs = self.spawn, self.spawn.terms.needs
        return [Stretch(since, now, spawn.key.job, needs.cpus, spawn.gpus, self.gpu_share)]

    def done(self, now):
        return self.seconds - (self.ends - (now if self.stopped_at is None else self.stopped_at))

    @property
    def due(self):
        return self.ends if self.stopped_at is None else inf

    def outcome(self, now):
        if self.signal:
            ended = {"failure": Failure.SIGNAL, "checkpointed": self.checkpointed}
            return Outcome(self.started, now, signal=self.signal, **ended)
        return Outcome(self.started, now, self.code, None, Failure.EXIT if self.code else None)


class Deputy:
    def __init__(self, worker, id, account):
        self.worker, self.cluster, self.id, self.account = worker, worker.cluster, id, account
        self.machine = LeaseMachine(worker.profile.offer)
        self.link = WorkerLink(self.machine, self.cluster.now)
        self.processes = {}
        self.inbox = []
        """Frames from the worker, with None where the connection closed."""
        self.connected = True
        self.frozen = False

    def kill(self):
        """Its guard kills all that it runs."""
        for process in self.processes.values():
            self.worker.history += process.stretch(self.cluster.now)
        del self.worker.deputies[self.id]
        if self.connected:
            self.worker.news.append(DeputyGone(self.id))

    def disconnect(self):
        self.connected = False
        self.inbox.append(None)

    def next_wake(self):
        if self.frozen:
            return inf
        ends = [process.due for process in self.processes.values()]
        wake = min(self.machine.next_wake(), self.link.next_wake(), self.link.exit_at(), *ends)
        return -inf if self.inbox else wake

    def turn(self):
        now, happened = self.cluster.now, []
        for key, process in list(self.processes.items()):
            if process.due <= now:
                self.worker.history += self.processes.pop(key).stretch(now)
                happened.append(Exited(key, process.outcome(now)))
        for frame in self.inbox:
            if frame:
                happened += self.link.receive(decode_to_deputy(frame), now)
            else:
                happened += self.link.disconnect(now)
        self.inbox.clear()
        self.handle(happened + self.link.expire(now))
        if (frame := self.link.frame(now)) and self.connected:
            self.worker.news.append(DeputyFrame(self.id, decode_from_deputy(encode(frame))))
        if now >= self.link.exit_at():
            self.kill()

    def handle(self, happened):
        cluster, now, caused = self.cluster, self.cluster.now, []
        for action in self.machine.handle(happened, now):
            if isinstance(action, Spawn):
                seconds, *rest = cluster.behaviour(action.key)
                seconds -= cluster.saved[action.key[:2]]
                if self.worker.broken:
                    seconds, rest[0] = 0.005, 1
                self.processes[action.key] = Process(action, now, seconds, *rest)
                cluster.on_start(action.key)
                cluster.starts[action.key[:2]].append((now, self.worker.profile.name, action.gpus))
                caused.append(Spawned(action.key, now))
                if used := cluster.memory_used(action.key):
                    caused.append(Measured(action.key, used))
            elif isinstance(action, SendSignal):
                self.worker.signals.append((now, action))
            elif not isinstance(action, Signal | Explain):
                self.link.send(action, now)
            elif process := self.processes.get(action.key):
                if action.kind is SignalKind.CHECKPOINT and not process.stubborn:
                    cluster.saved[action.key[:2]] += process.done(now)
                self.worker.history += process.stretch(now)
                process.receive(action.kind, now)
        for key, process in self.processes.items():
            share = self.machine._runs[key].lease.terms.needs.each_gpu.share
            if share != process.gpu_share:
                self.worker.history += process.stretch(now)
                process.gpu_share = share
        self.machine.check_invariants()
        if caused:
            self.handle(caused)


class Worker:
    """Every user has an account of their own on it, and so a deputy."""

    def __init__(self, cluster, profile, lifetime):
        self.cluster, self.profile, self.until = cluster, profile, cluster.now + lifetime
        self.deputies = {}
        self.records = []
        self.history = []
        self.signals = []
        """Those of users' choice that its tasks were sent, each with its time."""
        self.peer = None
        self.is_cut = False
        self.frozen = False
        """The whole machine stands still."""
        self.broken = False
        """Every task fails on it at once."""
        self._numbers = count(1)
        self.start()

    def start(self):
        """Begin a worker's process, which takes over whatever deputies there are."""
        self.router = Router(self.profile.name, self)
        self.uplink = Uplink(self.profile, self.router, until=self.until)
        self.link = Link(self.cluster.bandwidth)
        self.uploads = {}
        self.succeeded = []
        """The attempts that this process has reported as successes, or will."""
        self.inbox = []
        self.news = [Recovered(self.records, [])]
        self.is_down = False
        for record in self.records:
            if deputy := self.deputies.get(record.id):
                deputy.connected = True
            else:
                self.news.append(DeputyGone(record.id))

    def crash(self):
        """The worker's process dies, and its deputies go on."""
        self.disconnect()
        self.is_down = True
        for deputy in self.deputies.values():
            deputy.disconnect()

    def come_back(self):
        """A new process starts, which keeps the identity only if it finds a deputy."""
        profile = replace(self.profile, pid=self.profile.pid + 1)
        if not any(record.id in self.deputies for record in self.records):
            profile = replace(profile, identity=self.cluster.new_peer(), succeeds=profile.identity)
            self.records = []
            for deputy in list(self.deputies.values()):
                deputy.kill()
        self.profile = profile
        self.start()
        self.connect()

    def find_gpus(self, *specs):
        """It restarts with these GPUs as well, which it could not use before."""
        offer = self.profile.offer
        found = {str(id): spec for id, spec in enumerate(specs, len(offer.gpus))}
        larger = replace(offer, gpus=(*offer.gpus, *found), gpu_specs=offer.gpu_specs | found)
        self.crash()
        self.profile = replace(self.profile, offer=larger)
        self.come_back()
        self.cluster.run_for(0)

    @property
    def processes(self):
        return {key: x for deputy in self.deputies.values() for key, x in deputy.processes.items()}

    def measure(self, key, memory):
        (deputy,) = (each for each in self.deputies.values() if key in each.processes)
        deputy.handle([Measured(key, memory)])

    def sleep_until(self, time):
        """Let time pass, in which its tasks are measured every 10 s and found to use no CPU."""
        while self.cluster.now < time:
            for deputy in self.deputies.values():
                deputy.handle([CpusMeasured(dict.fromkeys(deputy.processes, 0.0))])
                deputy.turn()
            self.cluster.run_for(10)

    def has_spare(self, memory):
        """Report its spare memory. Until it has done so, it has no quick starts."""
        self.uplink.set_spare_memory(SpareMemory(memory), self.cluster.now)
        self.cluster.run_for(0)

    def read_gpus(self, memory_of):
        """Have each deputy that runs take a reading. `memory_of` is a function of an attempt."""
        for deputy in [x for x in self.deputies.values() if not x.frozen]:
            held = [(key, gpu) for key, x in deputy.processes.items() for gpu in x.spawn.gpus]
            deputy.handle([GpuMemoryMeasured(key, gpu, memory_of(key)) for key, gpu in held])
            deputy.turn()
        self.cluster.run_for(0)

    def connect(self):
        if self.is_down:
            return
        self.disconnect()
        self.peer = self.cluster.new_peer()
        self.cluster.post(self.cluster.sessions.open(self.peer, self.cluster.now))

    def disconnect(self, engine_down=False):
        if self.peer:
            self.cluster.post(self.cluster.sessions.drop(self.peer, self.cluster.now, engine_down))
            self.inbox.append(None)
            self.peer = None

    def cut(self):
        """No frame passes either way, and neither side is told."""
        self.is_cut = True

    def mend(self):
        self.is_cut = False
        self.connect()
        self.cluster.run_for(0)

    def kill(self):
        self.disconnect()
        self.cluster.workers.remove(self)

    def used_by_hand(self, *gpus, by="stranger"):
        self.news.append(Occupied(dict.fromkeys(gpus, GpuHolder(f"process 7 of {by}", (by,)))))
        self.cluster.run_for(0)

    def shares(self, folder, shared, account=ADMIN, problem=None):
        self.cluster.post(
            [events.FolderProbed(self.profile.identity, account, folder, shared, problem)]
        )
        self.cluster.run_for(0)

    def was_dismissed_for(self, reason):
        """A worker is told the reason only in words."""
        return self.router.retire_order.reason == text.describe_transition(reason)

    def has(self, **megabytes):
        self.handle([self.link.keep(named(megabytes))])
        self.cluster.run_for(0)

    @property
    def fetched(self):
        return self.router.inventory.bytes_fetched / MB

    def next_wake(self):
        if self.frozen:
            return inf
        return min([self._own_wake(), *(deputy.next_wake() for deputy in self.deputies.values())])

    def _own_wake(self):
        if self.is_down:
            return inf
        if self.inbox or self.news:
            return -inf
        ends = [self.link.next_wake(), *(due for due, _ in self.uploads.values())]
        return min(self.router.next_wake(), self.uplink.next_wake(), *ends)

    def turn(self):
        now = self.cluster.now
        for deputy in list(self.deputies.values()):
            if deputy.next_wake() <= now:
                deputy.turn()
        if self._own_wake() > now:
            return
        happened, self.news = self.news + self.link.advance(now), []
        for key in [key for key, (due, _) in self.uploads.items() if due <= now]:
            happened.append(self.uploads.pop(key)[1])
        for frame in self.inbox:
            happened += self.uplink.receive(frame, now) if frame else self.uplink.disconnect(now)
        self.inbox.clear()
        self.handle(happened + self.uplink.expire(now))
        if (frame := self.uplink.frame(now)) and self.peer:
            self.cluster.carry(self, self.peer, frame, up=True)
        if self.router.take_restart_order() and not self.router.leaving:
            self.handle([ExpectRestart()])
            self.crash()
            self.come_back()

    def handle(self, happened):
        now, caused = self.cluster.now, []
        for action in self.router.handle(happened, now):
            if isinstance(action, SendFrame):
                if (deputy := self.deputies.get(action.deputy)) and deputy.connected:
                    deputy.inbox.append(encode(action.frame))
            elif isinstance(action, StartDeputy):
                if predecessor := self.deputies.get(action.predecessor):
                    predecessor.kill()
                self.deputies[action.deputy] = Deputy(self, action.deputy, action.account)
            elif isinstance(action, Disconnect):
                if deputy := self.deputies.get(action.deputy):
                    deputy.disconnect()
            elif isinstance(action, SaveRecords):
                self.records = action.deputies
            elif isinstance(action, StagingAction):
                caused += self.do(action, now)
            elif isinstance(action, NeedsSession):
                caused += self.uplink.disconnect(now)
            else:
                if isinstance(action, Ended) and action.outcome.succeeded:
                    self.succeeded.append(AttemptKey(action.job, action.index, action.attempt))
                self.uplink.send(action, now)
        if caused:
            self.handle(caused)

    def do(self, action, now):
        if isinstance(action, Stage):
            inputs = self.cluster.inputs(*action.key[:2]) if action.grant.terms.sandbox else {}
            self.link.fetch(inputs, now, action.key)
        elif isinstance(action, Prefetch):
            for index in action.indexes:
                self.link.fetch(self.cluster.inputs(action.job, index), now)
        elif isinstance(action, Collect):
            due = now + self.cluster.upload_seconds
            self.uploads[action.key] = (due, Collected(action.key, action.outcome))
        elif isinstance(action, Abandon):
            self.link.abandon(action.key)
            self.uploads.pop(action.key, None)
        return self.link.advance(now)

    # The worker is its router's host.

    def new_id(self):
        return f"deputy{next(self._numbers)}"

    def account_for(self, account):
        return account

    def wall_time(self):
        return self.cluster.now

    def server_offset(self):
        return self.uplink.server_offset if self.uplink.in_contact else None


def named(megabytes):
    return {Input("", x.encode()).name(FOLDER): int(size * MB) for x, size in megabytes.items()}
