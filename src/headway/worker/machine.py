"""The worker's decisions: `handle(events, now) -> actions`, with no clock and no I/O.

The server grants leases and fills them with tasks. The worker starts a lease's next task the moment
it has a slot, enforces time and memory limits, and carries out stops and pauses. It does not trust
the server's arithmetic: nothing starts or continues unless its resources are free here too.

`now` is a steady clock of the worker's own, so a step of the system's clock ends nothing early.
"""

from collections import Counter, deque
from collections.abc import Iterable
from enum import Enum, auto
from math import inf

from msgspec.structs import replace

from headway.model.jobs import Failure, Outcome
from headway.model.messages import (
    Ended,
    Grant,
    Leaving,
    Order,
    Paused,
    Recall,
    Returned,
    Started,
    Stop,
    Terms,
    Ticket,
)
from headway.model.resources import Offer
from headway.model.units import format_duration, format_size
from headway.worker.events import (
    Action,
    CutOff,
    Event,
    Exited,
    Greeted,
    Key,
    Lingering,
    Measured,
    Ordered,
    Sign,
    Signal,
    Spawn,
    Spawned,
)

LINGER_SECONDS = 1.0
"""What a command leaves behind may take this long to finish, as `tee` does in `>(tee log)`."""

_ROUNDING_SECONDS = 1e-3


class _Ending(Enum):
    """Why an attempt is being ended. The first reason stands."""

    TIME = auto()
    MEMORY = auto()
    INTERRUPTED = auto()
    LEFTOVERS = auto()


class _Lease:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.end = inf
        self.queue: deque[tuple[Grant, int]] = deque()
        self.runs: dict[Key, _Run] = {}
        self.frozen_at: float | None = None

    def holding(self) -> dict[str, int]:
        """What each of its running tasks holds, GPUs apart."""
        amounts = self.terms.needs.amounts()
        amounts.pop("gpus", None)
        if self.frozen_at is not None:
            del amounts["cpus"]
        return amounts


class _Run:
    def __init__(self, key: Key, lease: _Lease, gpus: tuple[str, ...], now: float) -> None:
        self.key = key
        self.lease = lease
        self.gpus = gpus
        self.origin = now
        """When it started, moved later by the time that it has spent paused."""
        self.started: Started | None = None
        self.memory = 0
        self.ending: _Ending | None = None
        self.next_signal: tuple[float, Sign] | None = None

    @property
    def deadline(self) -> float:
        if self.ending:
            return self.next_signal[0] if self.next_signal else inf
        time = self.lease.terms.time
        return inf if time is None or self.lease.frozen_at is not None else self.origin + time


class WorkerMachine:
    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._free = Counter(offer.amounts())
        self._free_gpus = set(offer.gpus)
        self._leases: dict[int, _Lease] = {}
        self._runs: dict[Key, _Run] = {}
        self._wake = inf
        self._now = 0.0
        self._actions: list[Action] = []
        self.leaving = False

    def handle(self, events: Iterable[Event], now: float) -> list[Action]:
        self._now = now
        actions = self._actions = []
        for event in events:
            self._apply(event)
        if now >= self._wake:
            self._pass_deadlines()
        for lease in list(self._leases.values()):
            if lease.frozen_at is not None and not lease.terms.paused:
                self._thaw(lease)
            if lease.queue:
                self._start_tasks(lease)
            if not (lease.queue or lease.runs):
                del self._leases[lease.terms.lease]
        return actions

    def next_wake(self) -> float:
        """When to call `handle` again if no event comes first. May be infinite."""
        return self._wake

    @property
    def idle(self) -> bool:
        return not self._runs

    @property
    def well_supplied(self) -> bool:
        """Whether every lease has a task to go on with, so that reports can wait for company."""
        return bool(self._leases) and all(lease.queue for lease in self._leases.values())

    def running(self) -> tuple[Started, ...]:
        return tuple(run.started for run in self._runs.values() if run.started)

    def paused(self) -> tuple[Paused, ...]:
        return tuple(self._paused(x) for x in self._leases.values() if x.terms.paused and x.runs)

    def memory_limit(self, key: Key) -> int:
        return self._runs[key].lease.terms.needs.memory

    def check_invariants(self) -> None:
        free = Counter(self._offer.amounts())
        for run in self._runs.values():
            free.subtract(run.lease.holding())
            assert run.deadline >= self._wake
        gpus = [gpu for run in self._runs.values() for gpu in run.gpus]
        assert free == self._free
        assert all(amount >= 0 for kind, amount in free.items() if kind != "memory"), free
        assert sorted([*gpus, *self._free_gpus]) == sorted(self._offer.gpus), gpus
        assert self._runs == {k: run for x in self._leases.values() for k, run in x.runs.items()}

    def _apply(self, event: Event) -> None:
        if isinstance(event, Exited):
            self._finish(self._runs.pop(event.key), event.outcome)
        elif isinstance(event, Spawned):
            run, (_, index, attempt) = self._runs[event.key], event.key
            run.started = Started(run.lease.terms.lease, index, attempt, event.wall_time)
            self._actions.append(run.started)
        elif isinstance(event, Ordered):
            for order in event.orders:
                self._obey(order, self._now - event.server_now)
        elif isinstance(event, Measured):
            self._measure(self._runs[event.key], event.memory)
        elif isinstance(event, Lingering):
            if not (run := self._runs[event.key]).ending:
                run.ending = _Ending.LEFTOVERS
                self._signal_later(run, LINGER_SECONDS, Sign.TERMINATE)
        elif isinstance(event, Greeted | CutOff):
            # The server takes whatever the next `Hello` leaves out as never started.
            for lease in self._leases.values():
                lease.queue.clear()
        else:
            self._leave()

    def _obey(self, order: Order, skew: float) -> None:
        if isinstance(order, Grant):
            self._accept(order, skew)
        elif isinstance(order, Recall):
            lease = self._leases.get(order.lease)
            self._actions.append(Returned(order.lease, _empty_queue(lease) if lease else ()))
        elif isinstance(order, Stop):
            if lease := self._leases.get(order.lease):
                self._stop(lease, set(order.tickets))
        else:
            self._leave()

    def _accept(self, grant: Grant, skew: float) -> None:
        terms = grant.terms
        lease = self._leases.setdefault(terms.lease, _Lease(terms))
        pausing = terms.paused and not lease.terms.paused
        self._count(lease, len(lease.runs))
        lease.terms, lease.end = terms, terms.end + skew
        self._count(lease, -len(lease.runs))
        lease.queue.extend((grant, place) for place in range(len(grant.tickets)))
        if self.leaving or terms.paused:
            self._give_back(lease)
        if pausing and lease.runs:
            self._freeze(lease)
        self._watch(lease.runs.values())

    def _start_tasks(self, lease: _Lease) -> None:
        terms = lease.terms
        while lease.queue and len(lease.runs) < terms.width:
            span = 0.0 if terms.time is None else terms.time + terms.grace
            if self._now + span > lease.end + _ROUNDING_SECONDS:
                self._give_back(lease)
                return
            gpus = tuple(gpu for gpu in terms.gpus if gpu in self._free_gpus)[: terms.needs.gpus]
            holding = lease.holding()
            if len(gpus) < terms.needs.gpus or any(self._free[k] < n for k, n in holding.items()):
                return
            grant, place = lease.queue.popleft()
            key = Key(terms.job, *grant.tickets[place])
            run = self._runs[key] = lease.runs[key] = _Run(key, lease, gpus, self._now)
            self._count(lease, -1)
            self._free_gpus.difference_update(gpus)
            self._watch([run])
            self._actions.append(Spawn(key, grant, place, terms, gpus))

    def _finish(self, run: _Run, outcome: Outcome) -> None:
        lease, (_, index, attempt) = run.lease, run.key
        del lease.runs[run.key]
        self._count(lease, 1)
        self._free_gpus.update(run.gpus)
        outcome = _judge(outcome, run.ending, lease.terms)
        self._actions.append(Ended(lease.terms.lease, index, attempt, outcome))
        if outcome.failure and lease.terms.halt_on_failure:
            self._give_back(lease)

    def _measure(self, run: _Run, memory: int) -> None:
        run.memory = memory
        if 0 < run.lease.terms.needs.memory < memory:
            run.ending = run.ending or _Ending.MEMORY
            self._signal(run, Sign.KILL)

    def _stop(self, lease: _Lease, tickets: set[Ticket]) -> None:
        queued = {grant.tickets[place]: (grant, place) for grant, place in lease.queue}
        if returned := tuple(ticket for ticket in queued if ticket in tickets):
            lease.queue = deque(entry for ticket, entry in queued.items() if ticket not in tickets)
            self._actions.append(Returned(lease.terms.lease, returned))
        for run in lease.runs.values():
            if run.key[1:] in tickets:
                self._end(run, _Ending.INTERRUPTED)

    def _leave(self) -> None:
        if not self.leaving:
            self.leaving = True
            self._actions.append(Leaving())
        for lease in self._leases.values():
            self._give_back(lease)
        for run in self._runs.values():
            self._end(run, _Ending.INTERRUPTED)

    def _give_back(self, lease: _Lease) -> None:
        if lease.queue:
            self._actions.append(Returned(lease.terms.lease, _empty_queue(lease)))

    def _freeze(self, lease: _Lease) -> None:
        if lease.frozen_at is None:
            self._count(lease, len(lease.runs))
            lease.frozen_at = self._now
            self._count(lease, -len(lease.runs))
            self._actions += (Signal(k, Sign.STOP) for k, r in lease.runs.items() if not r.ending)
        self._actions.append(self._paused(lease))

    def _thaw(self, lease: _Lease) -> None:
        assert lease.frozen_at is not None
        if self._free["cpus"] < lease.terms.needs.cpus * len(lease.runs):
            return
        for run in lease.runs.values():
            run.origin += self._now - lease.frozen_at
            self._actions.append(Signal(run.key, Sign.CONTINUE))
        self._count(lease, len(lease.runs))
        lease.frozen_at = None
        self._count(lease, -len(lease.runs))
        self._watch(lease.runs.values())

    def _paused(self, lease: _Lease) -> Paused:
        assert lease.frozen_at is not None
        runs = lease.runs.values()
        ran = lease.frozen_at - max(run.origin for run in runs)
        return Paused(lease.terms.lease, sum(run.memory for run in runs), ran)

    def _pass_deadlines(self) -> None:
        for run in self._runs.values():
            if run.deadline <= self._now:
                if run.next_signal:
                    self._signal(run, run.next_signal[1])
                else:
                    self._end(run, _Ending.TIME)
        self._wake = inf
        self._watch(self._runs.values())

    def _end(self, run: _Run, ending: _Ending) -> None:
        if not run.ending:
            run.ending = ending
            self._signal(run, Sign.TERMINATE)

    def _signal(self, run: _Run, sign: Sign) -> None:
        """Ask an attempt to end and kill it after its grace time, or kill it now."""
        self._actions.append(Signal(run.key, sign))
        run.next_signal = None
        if sign is Sign.TERMINATE:
            self._signal_later(run, run.lease.terms.grace, Sign.KILL)

    def _signal_later(self, run: _Run, delay: float, sign: Sign) -> None:
        run.next_signal = (self._now + delay, sign)
        self._watch([run])

    def _watch(self, runs: Iterable[_Run]) -> None:
        for run in runs:
            self._wake = min(self._wake, run.deadline)

    def _count(self, lease: _Lease, tasks: int) -> None:
        """Free what this many of a lease's tasks hold, or, for a negative number, take it."""
        if tasks:
            for kind, amount in lease.holding().items():
                self._free[kind] += amount * tasks


def _empty_queue(lease: _Lease) -> tuple[Ticket, ...]:
    tickets = tuple(grant.tickets[place] for grant, place in lease.queue)
    lease.queue.clear()
    return tickets


def _judge(outcome: Outcome, ending: _Ending | None, terms: Terms) -> Outcome:
    """Put the worker's reason for ending an attempt in place of how its process died."""
    if ending is _Ending.INTERRUPTED:
        return replace(
            outcome, failure=Failure.LOST, interrupted=True, message="Its worker was stopped."
        )
    if ending is _Ending.TIME:
        limit = format_duration(terms.time or 0)
        return replace(outcome, failure=Failure.TIME, message=f"It passed its --time of {limit}.")
    # A peak between two measurements counts too, so that a limit does not hold by luck.
    if ending is _Ending.MEMORY or 0 < terms.needs.memory < (outcome.peak_memory or 0):
        limit, peak = format_size(terms.needs.memory), format_size(outcome.peak_memory or 0)
        message = f"It passed its --memory of {limit}, with {peak} in use."
        return replace(outcome, failure=Failure.MEMORY, message=message)
    return outcome
