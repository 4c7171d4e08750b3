"""The worker's decisions: `handle(events, now) -> actions`, with no clock and no I/O.

A worker runs nothing itself. It gives each lease to a deputy of the lease's account, and passes on
what the deputies report, as far as that is about their own leases. It tells each what the others
hold, so that no resource is used twice. All that it must not forget is in its `DeputyRecord`s, so a
worker that has died is replaced by one that reads them.
"""

from collections.abc import Iterable
from math import inf
from typing import Protocol

from msgspec.structs import replace

from headway.model.jobs import Failure, Outcome
from headway.model.measurements import Figures
from headway.model.messages import (
    AttemptKey,
    Ended,
    GpuHolder,
    Grant,
    HoldOutput,
    InventoryUpdate,
    Leaving,
    Lost,
    Occupied,
    Order,
    Output,
    Prefetch,
    Probe,
    ProbeReply,
    Recall,
    Restart,
    Retire,
    Returned,
    Started,
    Steal,
    StepCall,
    StepReply,
)
from headway.model.steps import Gone, NotYet
from headway.model.users import Account
from headway.worker.state import claims
from headway.worker.state.deputies import Deputy, DeputyRecord, DeputyState, total
from headway.worker.state.events import (
    ExpectRestart,
    LeaseOrder,
    OrdersReceived,
    StagingEvent,
    StagingRequest,
    Terminated,
)
from headway.worker.state.inventory import Inventory
from headway.worker.state.live_use import LatestUse
from headway.worker.state.protocol import AttemptsMeasured, FromDeputy, GpusRead, Ping
from headway.worker.state.router_events import (
    ConnectionLost,
    DeputyFrame,
    DeputyGone,
    Disconnect,
    NeedsSession,
    Receipt,
    Recovered,
    RouterAction,
    RouterEvent,
    SaveRecords,
    SendFrame,
    ServerFrame,
    SessionStarted,
    StartDeputy,
)
from headway.worker.state.staged_files import StagedFiles

ANSWER_SECONDS = 2.0
"""A `Hello`, or a prefetch, waits no longer than this for a deputy that owes an answer."""

_BURIAL = 0
"""In place of a frame's number, on the receipt for the report of a deputy's death."""


class Host(Protocol):
    """What a router must ask of the world."""

    def new_id(self) -> str: ...

    def account_for(self, account: Account) -> Account | str:
        """The account that is to run a user's work here, or a clause that says why none can."""

    def wall_time(self) -> float: ...

    def server_offset(self) -> float | None:
        """The server's wall clock less the steady clock, or None while it is out of contact."""


class Router:
    def __init__(self, name: str, host: Host) -> None:
        self._name = name
        self._host = host
        self._deputies: dict[str, Deputy] = {}
        self._staged = StagedFiles()
        self._prefetches: list[Prefetch] = []
        self._left_unknown: set[Deputy] = set()
        """The deputies that had not answered when the last `Hello` was sent."""
        self._saved: list[DeputyRecord] | None = None
        self._now = 0.0
        self._actions: list[RouterAction] = []
        self.inventory = Inventory()
        self.use = LatestUse()
        self.occupied: dict[str, GpuHolder] = {}
        self.leaving = False
        self._restart_asked = False
        self.retire_order: Retire | None = None
        """The server's first order to exit, if it has given one."""

    def handle(self, events: Iterable[RouterEvent], now: float) -> list[RouterAction]:
        self._now = now
        actions = self._actions = []
        for event in events:
            self._apply(event)
        for deputy in list(self._deputies.values()):
            self._supervise(deputy)
        self._share_holdings()
        if (records := [deputy.record for deputy in self._deputies.values()]) != self._saved:
            self._saved = records
            actions.append(SaveRecords(records))
        for deputy in self._deputies.values():
            if frame := deputy.frame(self._host.server_offset(), now):
                actions.append(SendFrame(deputy.id, frame))
        # Prefetches go last, so that files which are needed now are fetched first.
        if self._prefetches and now >= self._answers_due():
            actions += self._prefetches
            self._prefetches = []
        return actions

    def next_wake(self) -> float:
        wake = self._answers_due() if self._prefetches else inf
        for deputy in self._reachable():
            wake = min(wake, deputy.ping_at, deputy.give_up_at, deputy.dismiss_at)
        return wake

    @property
    def idle(self) -> bool:
        return not any(deputy.is_busy for deputy in self._deputies.values())

    @property
    def has_leases(self) -> bool:
        return any(deputy.leases for deputy in self._deputies.values())

    @property
    def has_backlog(self) -> bool:
        """Whether every lease has a queued task, so that reports can wait to be sent together."""
        holders = [deputy for deputy in self._deputies.values() if deputy.leases]
        return bool(holders) and all(deputy.status.has_backlog for deputy in holders)

    def take_restart_order(self) -> bool:
        """Whether the server has ordered a restart since this was last asked."""
        was_asked, self._restart_asked = self._restart_asked, False
        return was_asked

    def gpus_in_use(self) -> set[str]:
        return {gpu for deputy in self._deputies.values() for gpu in deputy.most_held().gpus}

    # What a `Hello` says

    def hello_at(self) -> float:
        """From when a `Hello` may be sent: once no deputy can start a task that it leaves out."""
        return max((x.silent_since + ANSWER_SECONDS for x in self._unsynced()), default=-inf)

    def running(self) -> tuple[Started, ...]:
        return tuple(each for x in self._deputies.values() for each in x.running.values())

    def take_unknown_leases(self) -> tuple[int, ...]:
        """The leases that a `Hello` cannot account for. Their deputies' answers prompt another."""
        self._left_unknown = set(self._unsynced())
        dead = [x for x in self._deputies.values() if x.state is DeputyState.DEAD]
        return tuple(sorted(id for deputy in (*self._left_unknown, *dead) for id in deputy.leases))

    def _unsynced(self) -> list[Deputy]:
        return [deputy for deputy in self._reachable() if deputy.leases and not deputy.is_synced]

    # Events

    def _apply(self, event: RouterEvent) -> None:
        if isinstance(event, DeputyFrame):
            if (deputy := self._deputies.get(event.deputy)) and deputy.is_reachable:
                self._on_deputy_frame(deputy, event.frame)
        elif isinstance(event, ServerFrame):
            self._on_orders(event.orders, skew=self._now - event.server_now)
        elif isinstance(event, Receipt):
            self._on_receipt(event)
        elif isinstance(event, StagingEvent):
            if deputy := self._staged.deputy_of(event.key):
                deputy.send(event)
        elif isinstance(event, InventoryUpdate):
            if unreported := self.inventory.update(event):
                self._actions.append(unreported)
        elif isinstance(event, Occupied):
            self._on_occupied(event)
        elif isinstance(event, GpusRead):
            self._on_gpus_read(event)
        elif isinstance(event, Probe):
            self._on_probe(event)
        elif isinstance(event, StepCall):
            self._on_step_call(event)
        elif isinstance(event, HoldOutput | ExpectRestart):
            for deputy in self._reachable():
                deputy.send(event)
        elif isinstance(event, SessionStarted | ConnectionLost):
            self._return_queues()
        elif isinstance(event, DeputyGone):
            if deputy := self._deputies.get(event.deputy):
                self._on_deputy_gone(deputy, event.problem)
        elif isinstance(event, Recovered):
            self._on_recovered(event)
        else:
            self._leave()

    def _on_recovered(self, event: Recovered) -> None:
        for record in event.deputies:
            deputy = self._deputies[record.id] = Deputy.from_record(record, self._now)
            deputy.send(Occupied(self.occupied))
        self._return_queues()
        self._staged = StagedFiles(event.staged)
        self._abandon_unclaimed()
        # The worker's own account always has a deputy, so that its tasks start without delay.
        if isinstance(own := self._host.account_for(Account()), Account):
            self._start(own)

    def _on_occupied(self, event: Occupied) -> None:
        if event.gpus != self.occupied:
            self.occupied = event.gpus
            self._actions.append(event)
            for deputy in self._reachable():
                deputy.send(event)

    def _on_gpus_read(self, event: GpusRead) -> None:
        readings = event.readings
        figures = {id: Figures.rounded(None, None, x.busy, x.memory) for id, x in readings.items()}
        self.use.on_gpus(figures, self._now)
        for deputy in self._reachable():
            if its_own := {id: readings[id] for id in deputy.most_held().gpus if id in readings}:
                deputy.send(GpusRead(its_own))

    def _on_probe(self, probe: Probe) -> None:
        if isinstance(deputy := self._deputy_for(probe.account), str):
            self._actions.append(ProbeReply(probe.id, shared=False, problem=deputy))
        else:
            deputy.probe(probe, self._now)

    def _on_step_call(self, call: StepCall) -> None:
        for deputy in self._reachable():
            if deputy.id == call.deputy or (not call.deputy and call.attempt in deputy.running):
                deputy.call_step(call)
                return
        self._actions.append(StepReply(call.id, Gone() if call.deputy else NotYet()))

    def _on_receipt(self, receipt: Receipt) -> None:
        if (deputy := self._deputies.get(receipt.deputy)) is None:
            return
        if deputy.is_reachable:
            deputy.on_stored(receipt.frame)
        elif receipt.frame == _BURIAL:
            del self._deputies[deputy.id]

    def _return_queues(self) -> None:
        """The server takes whatever the next `Hello` leaves out as never started."""
        self._left_unknown = set()
        for deputy in self._reachable():
            deputy.sync()

    def _leave(self) -> None:
        if not self.leaving:
            self.leaving = True
            self._actions.append(Leaving())
            for deputy in self._reachable():
                deputy.send(Terminated())

    # Orders

    def _on_orders(self, orders: list[Order], skew: float) -> None:
        for order in orders:
            if isinstance(order, Prefetch):
                self._prefetches.append(order)
            elif isinstance(order, Retire):
                self.retire_order = self.retire_order or order
                self._leave()
            elif isinstance(order, Restart):
                self._restart_asked = True
            elif (deputy := self._route(order)) and deputy.is_reachable:
                deputy.send(OrdersReceived([order], skew))

    def _route(self, order: LeaseOrder) -> Deputy | None:
        """The deputy that an order is for. If there is none, the order has been answered here."""
        if isinstance(order, Grant):
            deputy = self._holder_of(order.terms.lease) or self._deputy_for_new_lease(order)
            if deputy and deputy.is_reachable:
                deputy.on_grant(order, self._now, self._host.wall_time())
            return deputy
        deputy = self._holder_of(order.lease)
        if deputy is None and isinstance(order, Recall | Steal):
            steal = order.id if isinstance(order, Steal) else 0
            self._actions.append(Returned(order.lease, (), steal))
        return deputy

    def _holder_of(self, lease: int) -> Deputy | None:
        return next((x for x in self._deputies.values() if lease in x.leases), None)

    def _deputy_for_new_lease(self, grant: Grant) -> Deputy | None:
        terms = grant.terms
        if terms.adopts:
            key = AttemptKey(terms.job, *terms.adopts)
            for deputy in self._reachable():
                if key in deputy.running:
                    return deputy
        if not grant.attempts:
            return None
        if self.leaving:
            self._actions.append(Returned(terms.lease, grant.attempts))
            return None
        if isinstance(found := self._deputy_for(terms.account), str):
            self._fail_to_start(grant, found)
            return None
        return found

    def _fail_to_start(self, grant: Grant, problem: str) -> None:
        now = self._host.wall_time()
        message = f"Cannot run it on {self._name}: {problem}."
        outcome = Outcome(now, now, failure=Failure.START, message=message)
        for index, attempt in grant.attempts:
            self._actions.append(Ended(grant.terms.lease, grant.terms.job, index, attempt, outcome))

    # What deputies say

    def _on_deputy_frame(self, deputy: Deputy, frame: FromDeputy) -> None:
        if deputy.state is DeputyState.STARTING:
            deputy.move(DeputyState.SERVING)
            self._bury(deputy.predecessor)
        for item in claims.believed(deputy, frame.items, self._now, self._host.wall_time()):
            deputy.on_item(item)
            if isinstance(item, Started):
                self._staged.claim(deputy, AttemptKey(item.job, item.index, item.attempt))
            if isinstance(item, StagingRequest):
                self._actions += self._staged.on_request(deputy, item)
            elif isinstance(item, AttemptsMeasured):
                self.use.on_attempts(deputy.id, item, self._now)
            elif isinstance(item, StepReply):
                self._actions.append(replace(item, deputy=deputy.id))
            elif not isinstance(item, Leaving):
                self._actions.append(item)
        if any(isinstance(item, Ended | Output) for item in frame.items):
            self._actions.append(Receipt(deputy.id, frame.number))
        deputy.on_status(frame.status, frame.seen, self._now)
        if deputy in self._left_unknown and deputy.is_synced:
            self._left_unknown.remove(deputy)
            self._actions.append(NeedsSession())
        self._abandon_unclaimed()

    def _abandon_unclaimed(self) -> None:
        """Remove the last worker's sandboxes, once each deputy has said which it still uses."""
        if all(deputy.has_answered or not deputy.leases for deputy in self._reachable()):
            self._actions += self._staged.abandon_all_of(None)

    # The lives of deputies

    def _reachable(self) -> list[Deputy]:
        return [deputy for deputy in self._deputies.values() if deputy.is_reachable]

    def _deputy_for(self, users_account: Account) -> Deputy | str:
        if isinstance(account := self._host.account_for(users_account), str):
            return account
        for deputy in self._deputies.values():
            if deputy.takes_leases and deputy.account == account:
                return deputy
        return self._start(account)

    def _start(self, account: Account, predecessor: Deputy | None = None) -> Deputy:
        deputy = Deputy(self._host.new_id(), account, self._now, predecessor)
        deputy.send(Occupied(self.occupied))
        self._deputies[deputy.id] = deputy
        self._actions.append(
            StartDeputy(deputy.id, account, predecessor.id if predecessor else None)
        )
        return deputy

    def _supervise(self, deputy: Deputy) -> None:
        if not deputy.is_reachable:
            return
        if self._now >= deputy.give_up_at:
            self._actions.append(Disconnect(deputy.id))
            self._on_deputy_died(deputy)
        elif self._now >= deputy.dismiss_at:
            deputy.move(DeputyState.DISMISSED)
        elif self._now >= deputy.ping_at:
            deputy.send(Ping())

    def _on_deputy_gone(self, deputy: Deputy, problem: str | None) -> None:
        if deputy.state is DeputyState.DISMISSED:
            del self._deputies[deputy.id]
        elif deputy.state is DeputyState.STARTING and problem:
            for grant in deputy.unanswered:
                self._fail_to_start(grant, problem)
            self._actions += [ProbeReply(id, False, problem) for id in sorted(deputy.probes)]
            self._bury(deputy.predecessor)
            del self._deputies[deputy.id]
        elif deputy.is_reachable:
            self._on_deputy_died(deputy)

    def _on_deputy_died(self, deputy: Deputy) -> None:
        """Only its own account can kill what it may have left, so a successor is started."""
        deputy.move(DeputyState.DEAD)
        self._bury(deputy.predecessor)
        self._actions += [StepReply(id, Gone()) for id in sorted(deputy.step_calls)]
        self._actions += self._staged.abandon_all_of(deputy)
        self._abandon_unclaimed()
        if not deputy.leases:
            del self._deputies[deputy.id]
        elif isinstance(account := self._host.account_for(deputy.account), Account):
            self._start(account, predecessor=deputy)
        else:
            self._bury(deputy)

    def _bury(self, deputy: Deputy | None) -> None:
        if deputy and deputy.state is DeputyState.DEAD:
            deputy.move(DeputyState.BURIED)
            self._actions += [*map(Lost, sorted(deputy.leases)), Receipt(deputy.id, _BURIAL)]

    def _share_holdings(self) -> None:
        holders = [x for x in self._deputies.values() if x.leases]
        for deputy in holders:
            if deputy.is_reachable:
                deputy.tell_held_elsewhere(total([x.holding() for x in holders if x is not deputy]))

    def _answers_due(self) -> float:
        owing = (x for x in self._reachable() if x.leases and x.silent_since < inf)
        return max((deputy.silent_since + ANSWER_SECONDS for deputy in owing), default=-inf)
