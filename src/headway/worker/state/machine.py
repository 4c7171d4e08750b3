"""The worker's decisions: `handle(events, now) -> actions`, with no clock and no I/O.

The server grants leases and fills them with tasks. The worker starts a lease's next task the moment
it has a slot, enforces time and memory limits, and pauses or vacates a lease when its terms say so,
with or without the server. It does not trust the server's arithmetic: nothing starts or
continues unless its resources are free here too.

A task with files is *staged* while it is still queued, so it can be given back at any time. Once
it has exited it holds nothing, but has not ended until its outputs have been *collected*.

`now` is a steady clock of the worker's own, so a step of the system's clock ends nothing early.
"""

from collections import Counter
from collections.abc import Container, Iterable
from itertools import islice
from math import inf

from msgspec.structs import replace

from headway.model.jobs import Outcome
from headway.model.messages import (
    AttemptId,
    AttemptKey,
    Ended,
    GpuHolder,
    Grant,
    InventoryUpdate,
    Leaving,
    MemoryGrew,
    Occupied,
    Order,
    Paused,
    Prefetch,
    Ready,
    Recall,
    Retire,
    Returned,
    Started,
    Steal,
    Stop,
    Uploaded,
    Vacated,
)
from headway.model.resources import Offer
from headway.worker.state.events import (
    Abandon,
    Action,
    Backgrounded,
    Collect,
    Collected,
    ConnectionLost,
    Event,
    Exited,
    Lingering,
    Measured,
    OrdersReceived,
    SessionStarted,
    Signal,
    SignalKind,
    Spawn,
    Spawned,
    Stage,
    Staged,
    Workspace,
)
from headway.worker.state.inventory import Inventory
from headway.worker.state.leases import Ending, HeldLease, OutputUpload, Run, judge

LINGER_SECONDS = 1.0
"""What a command leaves behind may take this long to finish, as `tee` does in `>(tee log)`."""

GROWTH_FACTOR = 1.25
MIN_GROWTH_BYTES = 64 << 20
"""The server hears of memory beyond what it knows of, once it is this much more."""


_NO_PARCELS = Uploaded()


class WorkerMachine:
    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._free = Counter(offer.amounts())
        self._free_gpus = set(offer.gpus)
        self._leases: dict[int, HeldLease] = {}
        self._restless: dict[int, HeldLease] = {}
        """The leases that have changed, or that wait for room to start or go on."""
        self._runs: dict[AttemptKey, Run] = {}
        self._staging: dict[AttemptKey, HeldLease] = {}
        self._homeward: dict[AttemptKey, OutputUpload] = {}
        self._prefetches: list[Prefetch] = []
        self.inventory = Inventory()
        self._wake = inf
        self._now = 0.0
        self._actions: list[Action] = []
        self.occupied: dict[str, GpuHolder] = {}
        self.leaving = False
        self.retire_order: Retire | None = None

    def handle(self, events: Iterable[Event], now: float) -> list[Action]:
        self._now = now
        actions = self._actions = []
        for event in events:
            self._apply(event)
        if now >= self._wake:
            self._pass_deadlines()
        for id, lease in list(self._restless.items()):
            if now >= lease.pause_at:
                self._freeze(lease)
            elif lease.frozen:
                self._thaw(lease)
            if lease.queue:
                self._start_tasks(lease)
            if not (lease.queue or (lease.frozen and lease.runs and now < lease.pause_at)):
                del self._restless[id]
            if not (lease.queue or lease.runs or lease.returning):
                del self._leases[id]
        # What is needed now goes before what may be needed later.
        actions += self._prefetches
        self._prefetches.clear()
        return actions

    def next_wake(self) -> float:
        """When to call `handle` again if no event comes first. May be infinite."""
        return self._wake

    @property
    def idle(self) -> bool:
        return not (self._runs or self._homeward)

    @property
    def well_supplied(self) -> bool:
        """Whether every lease has a task to go on with, so that reports can wait for company."""
        return bool(self._leases) and all(lease.queue for lease in self._leases.values())

    def running(self) -> tuple[Started, ...]:
        attempts: tuple[Run | OutputUpload, ...] = (*self._runs.values(), *self._homeward.values())
        return tuple(attempt.started for attempt in attempts if attempt.started)

    def gpus_in_use(self) -> set[str]:
        return {gpu for run in self._runs.values() for gpu in run.gpus}

    def is_ending(self, key: AttemptKey) -> bool:
        """Whether the worker has asked its command to end."""
        return self._runs[key].ending not in (None, Ending.LEFTOVERS)

    def memory_limit(self, key: AttemptKey) -> int:
        return self._runs[key].lease.terms.needs.memory

    def check_invariants(self) -> None:
        free = Counter(self._offer.amounts())
        for run in self._runs.values():
            free.subtract(run.holding)
            assert run.deadline >= self._wake
        for lease in self._leases.values():
            assert lease.staging.keys() <= set(map(lease.key, lease.queue))
            assert lease.returning == sum(x.lease is lease for x in self._homeward.values())
        assert self._staging == {key: x for x in self._leases.values() for key in x.staging}
        gpus = [gpu for run in self._runs.values() for gpu in run.gpus]
        assert free == self._free
        assert all(amount >= 0 for kind, amount in free.items() if kind != "memory"), free
        assert sorted([*gpus, *self._free_gpus]) == sorted(self._offer.gpus), gpus
        assert self._runs == {k: run for x in self._leases.values() for k, run in x.runs.items()}

    def _apply(self, event: Event) -> None:
        if isinstance(event, Exited):
            self._finish(self._runs.pop(event.key), event.outcome)
        elif isinstance(event, Spawned):
            run = self._runs[event.key]
            run.started = Started(run.lease.terms.lease, *event.key, event.wall_time, run.stamps)
            self._actions.append(run.started)
        elif isinstance(event, OrdersReceived):
            for order in event.orders:
                self._obey(order, self._now - event.server_now)
        elif isinstance(event, Measured):
            self._measure(self._runs[event.key], event.memory)
        elif isinstance(event, Lingering):
            self._end_leftovers_soon(self._runs[event.key])
        elif isinstance(event, Backgrounded):
            if not (run := self._runs[event.key]).ending:
                run.exited_after = run.ran(self._now)
                self._watch([run])
        elif isinstance(event, Staged):
            self._note_staged(event)
        elif isinstance(event, Collected):
            if event.key in self._homeward:
                self._come_home(event.key, event.outcome, event.uploaded)
        elif isinstance(event, InventoryUpdate):
            self._actions += self.inventory.note(event)
        elif isinstance(event, Occupied):
            if event.gpus != self.occupied:
                self.occupied = event.gpus
                self._actions.append(event)
        elif isinstance(event, SessionStarted | ConnectionLost):
            # The server takes whatever the next `Hello` leaves out as never started.
            for lease in self._leases.values():
                self._dequeue(lease)
        else:
            self._leave()

    def _obey(self, order: Order, skew: float) -> None:
        if isinstance(order, Grant):
            self._accept(order, skew)
        elif isinstance(order, Recall):
            self._actions.append(
                Returned(order.lease, self._dequeue(self._leases.get(order.lease)))
            )
        elif isinstance(order, Steal):
            attempts = self._dequeue(self._leases.get(order.lease), set(order.attempts))
            self._actions.append(Returned(order.lease, attempts, order.id))
        elif isinstance(order, Prefetch):
            self._prefetches.append(order)
        elif isinstance(order, Stop):
            if lease := self._leases.get(order.lease):
                self._stop(lease, set(order.attempts))
        else:
            self.retire_order = self.retire_order or order
            self._leave()

    def _accept(self, grant: Grant, skew: float) -> None:
        terms = grant.terms
        if (lease := self._leases.get(terms.lease)) is None:
            lease = self._leases[terms.lease] = HeldLease()
        self._restless[terms.lease] = lease
        lease.agree(terms, self._now, skew)
        if terms.adopts and (run := self._runs.get(AttemptKey(terms.job, *terms.adopts))):
            del run.lease.runs[run.key]
            self._restless[run.lease.terms.lease] = run.lease
            run.lease, lease.runs[run.key] = lease, run
            run.started = run.started and replace(run.started, lease=terms.lease)
            lease.frozen |= run.frozen_at is not None
        elif terms.adopts and (
            homeward := self._homeward.get(AttemptKey(terms.job, *terms.adopts))
        ):
            homeward.lease.returning -= 1
            self._restless[homeward.lease.terms.lease] = homeward.lease
            homeward.lease, lease.returning = lease, lease.returning + 1
            homeward.started = homeward.started and replace(homeward.started, lease=terms.lease)
        for run in lease.runs.values():
            self._hold(run)
        lease.queue.extend((grant, position) for position in range(len(grant.attempts)))
        if self.leaving:
            self._give_back(lease)
        self._watch(lease.runs.values())

    def _start_tasks(self, lease: HeldLease) -> None:
        terms = lease.terms
        if self._now >= lease.vacate_at or not self.occupied.keys().isdisjoint(terms.gpus):
            self._give_back(lease)
        while lease.queue and len(lease.runs) + lease.returning < terms.width:
            key = lease.key(lease.queue[0])
            workspace = lease.staging.get(key) if lease.queue[0][0].terms.staged else Workspace()
            if workspace is None or terms.gated:
                self._await_files(lease, is_ready=workspace is not None)
                break
            if self._now > lease.start_by:
                self._give_back(lease)
                break
            gpus = tuple(gpu for gpu in terms.gpus if gpu in self._free_gpus)[: terms.needs.gpus]
            if len(gpus) < terms.needs.gpus or any(
                self._free[k] < n for k, n in lease.each.items()
            ):
                break
            grant, position = lease.queue.popleft()
            run = self._runs[key] = lease.runs[key] = Run(key, lease, gpus, self._now)
            if grant.terms.staged:
                run.staged, run.stamps = True, workspace.stamps
                del lease.staging[key], self._staging[key]
            self._hold(run)
            self._free_gpus.difference_update(gpus)
            self._watch([run])
            self._actions.append(Spawn(key, grant, position, terms, gpus, workspace))
        for entry in islice(lease.queue, max(2 * terms.width - len(lease.runs), 0)):
            if entry[0].terms.staged and (key := lease.key(entry)) not in lease.staging:
                lease.staging[key], self._staging[key] = None, lease
                self._actions.append(Stage(key, *entry))

    def _await_files(self, lease: HeldLease, is_ready: bool) -> None:
        if self._now >= lease.start_by:
            self._actions.append(Returned(lease.terms.lease, self._dequeue(lease), late=True))
            return
        self._wake = min(self._wake, lease.start_by, lease.vacate_at)
        if is_ready and not lease.said_ready:
            lease.said_ready = True
            self._actions.append(Ready(lease.terms.lease))

    def _note_staged(self, news: Staged) -> None:
        if (lease := self._staging.get(key := news.key)) is None:
            return
        if isinstance(news.result, Workspace):
            lease.staging[key] = news.result
        else:
            self._dequeue(lease, [key[1:]])
            self._report_end(lease, Ended(lease.terms.lease, *key, news.result))

    def _finish(self, run: Run, outcome: Outcome) -> None:
        lease = self._restless[run.lease.terms.lease] = run.lease
        del lease.runs[run.key]
        for kind, amount in run.holding.items():
            self._free[kind] += amount
        self._free_gpus.update(run.gpus)
        outcome = judge(outcome, run)
        if not run.staged:
            self._report_end(lease, Ended(lease.terms.lease, *run.key, outcome))
            return
        homeward = self._homeward[run.key] = OutputUpload(run, outcome, self._now)
        if self.leaving:
            homeward.give_up_at = self._now + lease.terms.grace
        lease.returning += 1
        self._wake = min(self._wake, homeward.vacate_at, homeward.give_up_at)
        self._actions.append(Collect(run.key, outcome))

    def _come_home(
        self, key: AttemptKey, outcome: Outcome, uploaded: Uploaded = _NO_PARCELS
    ) -> None:
        homeward = self._homeward.pop(key)
        lease = homeward.lease
        lease.returning -= 1
        self._restless[lease.terms.lease] = lease
        self._actions.append(Abandon(key))
        self._report_end(lease, Ended(lease.terms.lease, *key, outcome, uploaded, homeward.stamps))

    def _report_end(self, lease: HeldLease, report: Ended) -> None:
        self._actions.append(report)
        lease.failures = lease.failures + 1 if report.outcome.failure else 0
        if 0 < lease.terms.halt_after <= lease.failures:
            self._give_back(lease)

    def _measure(self, run: Run, memory: int) -> None:
        run.memory, lease = memory, run.lease
        if 0 < lease.terms.needs.memory < memory:
            run.ending = run.ending or Ending.MEMORY
            self._kill(run)
        elif not lease.terms.needs.memory:
            known = lease.known_memory
            if lease.memory > max(known * GROWTH_FACTOR, known + MIN_GROWTH_BYTES):
                lease.known_memory = lease.memory
                self._actions.append(MemoryGrew(lease.terms.lease, lease.memory))

    def _stop(self, lease: HeldLease, attempts: set[AttemptId]) -> None:
        if returned := self._dequeue(lease, attempts):
            self._actions.append(Returned(lease.terms.lease, returned))
        for key in (AttemptKey(lease.terms.job, *attempt) for attempt in sorted(attempts)):
            if (homeward := self._homeward.get(key)) is None:
                continue
            if homeward.outcome.succeeded:
                self._come_home(key, homeward.cut_short)
            else:
                self._hurry(homeward)
        for run in lease.runs.values():
            if run.key[1:] in attempts:
                self._end(run, Ending.INTERRUPTED, may_checkpoint=False)

    def _leave(self) -> None:
        if not self.leaving:
            self.leaving = True
            self._actions.append(Leaving())
        for lease in self._leases.values():
            self._give_back(lease)
        for run in self._runs.values():
            self._end(run, Ending.INTERRUPTED)
        for homeward in self._homeward.values():
            self._hurry(homeward)

    def _hurry(self, homeward: OutputUpload) -> None:
        """Allow an attempt's files only its grace time more."""
        homeward.give_up_at = min(homeward.give_up_at, self._now + homeward.lease.terms.grace)
        self._wake = min(self._wake, homeward.give_up_at)

    def _give_back(self, lease: HeldLease) -> None:
        if lease.queue:
            self._actions.append(Returned(lease.terms.lease, self._dequeue(lease)))

    def _dequeue(
        self, lease: HeldLease | None, only: Container[AttemptId] | None = None
    ) -> tuple[AttemptId, ...]:
        if lease is None:
            return ()
        attempts = lease.take_from_queue(only)
        for key in [key for key in lease.staging if key[1:] in attempts]:
            del lease.staging[key], self._staging[key]
            self._actions.append(Abandon(key))
        return attempts

    def _freeze(self, lease: HeldLease) -> None:
        """Stop a lease's processes, and say so once for each revision of its terms."""
        self._give_back(lease)
        if lease.said_paused or not lease.runs:
            return
        lease.frozen = lease.said_paused = True
        for run in lease.runs.values():
            if run.frozen_at is None:
                run.frozen_at = self._now
                self._hold(run)
                self._actions += [Signal(run.key, SignalKind.STOP)] * (not run.ending)
        ran = min(run.ran(self._now) for run in lease.runs.values())
        self._actions.append(Paused(lease.terms.lease, lease.terms.revision, lease.memory, ran))

    def _thaw(self, lease: HeldLease) -> None:
        if self._free["cpus"] < lease.terms.needs.cpus * len(lease.runs):
            return
        lease.frozen = False
        for run in lease.runs.values():
            if run.frozen_at is not None:
                run.origin, run.frozen_at = run.origin + self._now - run.frozen_at, None
                self._hold(run)
                self._actions.append(Signal(run.key, SignalKind.CONTINUE))
        self._watch(lease.runs.values())

    def _pass_deadlines(self) -> None:
        now = self._now
        for run in self._runs.values():
            lease = run.lease
            if now >= run.time_up:
                self._end(run, Ending.TIME)
            if now >= lease.notice_at:
                self._end(run, Ending.PREEMPTED)
            if now >= min(lease.evict_by, run.kill_at) and not run.killed:
                self._kill(run)
            elif now >= run.terminate_at:
                run.terminate_at = inf
                self._actions.append(Signal(run.key, SignalKind.TERMINATE))
            if now >= lease.pause_at:
                self._freeze(lease)
        self._wake = inf
        self._watch(self._runs.values())
        for key, homeward in list(self._homeward.items()):
            if now >= homeward.give_up_at:
                self._come_home(key, homeward.cut_short)
                continue
            if now >= homeward.vacate_at:
                homeward.vacate_at = inf
                self._actions.append(Vacated(homeward.lease.terms.lease))
            self._wake = min(self._wake, homeward.vacate_at, homeward.give_up_at)

    def _end(self, run: Run, ending: Ending, may_checkpoint: bool = True) -> None:
        """Ask an attempt to end: by the end of its lease if it is preempted, else by its grace."""
        if run.ending:
            return
        terms = run.lease.terms
        run.ending, run.checkpointing = ending, may_checkpoint and terms.checkpoints
        self._actions.append(
            Signal(run.key, SignalKind.CHECKPOINT if run.checkpointing else SignalKind.TERMINATE)
        )
        if ending is not Ending.PREEMPTED:
            run.kill_at = self._now + terms.grace
        self._watch([run])

    def _end_leftovers_soon(self, run: Run) -> None:
        """Unless they have had SIGTERM already, as all have of an attempt that is being ended."""
        if not run.ending:
            run.ending = Ending.LEFTOVERS
            run.kill_at = self._now + LINGER_SECONDS + run.lease.terms.grace
        elif run.killed or not run.checkpointing:
            return
        run.terminate_at, run.checkpointing = self._now + LINGER_SECONDS, False
        self._watch([run])

    def _kill(self, run: Run) -> None:
        self._actions.append(Signal(run.key, SignalKind.KILL))
        run.killed, run.terminate_at = True, inf

    def _watch(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self._wake = min(self._wake, run.deadline)

    def _hold(self, run: Run) -> None:
        """Count what a run holds as it now stands, in place of what it held."""
        for kind, amount in run.holding.items():
            self._free[kind] += amount
        run.holding = run.lease.each
        if run.frozen_at is not None:
            run.holding = {kind: amount for kind, amount in run.holding.items() if kind != "cpus"}
        for kind, amount in run.holding.items():
            self._free[kind] -= amount
