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

from headway.model import patience
from headway.model.jobs import Failure, Outcome
from headway.model.messages import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    AttemptKey,
    Ended,
    GpuHolder,
    Grant,
    HoldOutput,
    InventoryUpdate,
    LeaseReport,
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
)
from headway.model.users import Account
from headway.worker.state import claims
from headway.worker.state.deputies import Deputy, DeputyState, LeaseRecord, total
from headway.worker.state.events import (
    Abandon,
    Collect,
    HeldElsewhere,
    LeaseOrder,
    NeedsStaging,
    OrdersReceived,
    ReturnQueues,
    StagingEvent,
    StagingRequest,
    Terminated,
)
from headway.worker.state.inventory import Inventory
from headway.worker.state.protocol import Dismiss, FromDeputy, Logged, Ping, Status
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
    Stage,
    StartDeputy,
)

ANSWER_SECONDS = 2.0
"""A `Hello`, or a prefetch, waits no longer than this for a deputy that owes an answer."""
IDLE_SECONDS = 30.0
"""Another account's deputy ends after this long, so that a change of its rights takes hold."""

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
        self._holders: dict[int, Deputy] = {}
        """By lease."""
        self._staging: dict[AttemptKey, Deputy | None] = {}
        """The attempts whose files are staged. None is an earlier worker's, not yet claimed."""
        self._prefetches: list[Prefetch] = []
        self._left_unknown: set[Deputy] = set()
        """The deputies that had not answered when the last `Hello` was sent."""
        self._records_changed = False
        self._now = 0.0
        self._actions: list[RouterAction] = []
        self.inventory = Inventory()
        self.occupied: dict[str, GpuHolder] = {}
        self.leaving = False
        self.restarting = False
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
        if self._records_changed:
            self._records_changed = False
            actions.append(SaveRecords([deputy.record for deputy in self._deputies.values()]))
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
            wake = min(wake, _ping_at(deputy), self._give_up_at(deputy), _idle_until(deputy))
        return wake

    @property
    def idle(self) -> bool:
        return not any(deputy.is_busy for deputy in self._deputies.values())

    @property
    def has_leases(self) -> bool:
        return bool(self._holders)

    @property
    def has_backlog(self) -> bool:
        """Whether every lease has a queued task, so that reports can wait to be sent together."""
        holders = [deputy for deputy in self._deputies.values() if deputy.leases]
        return bool(holders) and all(deputy.status.has_backlog for deputy in holders)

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
            if deputy := self._staging.get(event.key):
                deputy.send(event)
        elif isinstance(event, InventoryUpdate):
            if unreported := self.inventory.update(event):
                self._actions.append(unreported)
        elif isinstance(event, Occupied):
            self._on_occupied(event)
        elif isinstance(event, Probe):
            self._on_probe(event)
        elif isinstance(event, HoldOutput):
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
            self._holders |= dict.fromkeys(record.leases, deputy)
            deputy.send(Occupied(self.occupied))
            deputy.send(HeldElsewhere(deputy.told_elsewhere))
        self._return_queues()
        self._staging = dict.fromkeys(event.staged)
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

    def _on_probe(self, probe: Probe) -> None:
        if isinstance(deputy := self._deputy_for(probe.account), str):
            self._actions.append(ProbeReply(probe.id, shared=False, problem=deputy))
        else:
            deputy.probes.add(probe.id)
            deputy.send(probe)

    def _on_receipt(self, receipt: Receipt) -> None:
        if (deputy := self._deputies.get(receipt.deputy)) is None:
            return
        if deputy.is_reachable:
            deputy.on_stored(receipt.frame)
        elif receipt.frame == _BURIAL:
            self._remove(deputy)

    def _return_queues(self) -> None:
        """The server takes whatever the next `Hello` leaves out as never started."""
        self._left_unknown = set()
        for deputy in self._reachable():
            deputy.send(ReturnQueues())
            deputy.synced_by = deputy.next_frame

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
                self.restarting = True
            elif (deputy := self._route(order)) and deputy.is_reachable:
                deputy.send(OrdersReceived([order], skew))

    def _route(self, order: LeaseOrder) -> Deputy | None:
        """The deputy that an order is for. If there is none, the order has been answered here."""
        if isinstance(order, Grant):
            deputy = self._holders.get(order.terms.lease) or self._deputy_for_new_lease(order)
            if deputy and deputy.is_reachable:
                self._record_grant(deputy, order)
            return deputy
        deputy = self._holders.get(order.lease)
        if deputy is None and isinstance(order, Recall | Steal):
            steal = order.id if isinstance(order, Steal) else 0
            self._actions.append(Returned(order.lease, (), steal))
        return deputy

    def _deputy_for_new_lease(self, grant: Grant) -> Deputy | None:
        terms = grant.terms
        if terms.adopts:
            key = AttemptKey(terms.job, *terms.adopts)
            for deputy in self._reachable():
                if started := deputy.running.get(key):
                    deputy.running[key] = replace(started, lease=terms.lease)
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

    def _record_grant(self, deputy: Deputy, grant: Grant) -> None:
        terms = grant.terms
        before = deputy.leases.get(terms.lease)
        record = (before or LeaseRecord(terms.job, self._start_of(deputy, grant))).covering(terms)
        if record != before:
            deputy.leases[terms.lease] = record
            self._holders[terms.lease] = deputy
            self._records_changed = True
        deputy.last_granted[terms.lease] = deputy.next_frame
        if deputy.state is DeputyState.STARTING:
            deputy.unanswered.append(grant)
        if terms.staged:
            to_stage = deputy.to_stage.setdefault(terms.lease, {})
            for position, (index, attempt) in enumerate(grant.attempts):
                to_stage[AttemptKey(terms.job, index, attempt)] = (grant, position)

    def _start_of(self, deputy: Deputy, grant: Grant) -> float:
        """When a new lease's first attempt can have started. One that it adopts has already."""
        terms = grant.terms
        if terms.adopts and (started := deputy.running.get(AttemptKey(terms.job, *terms.adopts))):
            return self._now - (self._host.wall_time() - started.at)
        return self._now

    def _fail_to_start(self, grant: Grant, problem: str) -> None:
        now = self._host.wall_time()
        message = f"Cannot run it on {self._name}: {problem}."
        outcome = Outcome(now, now, failure=Failure.START, message=message)
        for index, attempt in grant.attempts:
            self._actions.append(Ended(grant.terms.lease, grant.terms.job, index, attempt, outcome))

    # What deputies say

    def _on_deputy_frame(self, deputy: Deputy, frame: FromDeputy) -> None:
        if deputy.state is DeputyState.STARTING:
            deputy.state = DeputyState.SERVING
            deputy.unanswered = []
            self._bury(deputy.predecessor)
        deputy.on_answer(frame.seen, self._now)
        deputy.status = frame.status
        items = claims.believed(deputy, frame.items, self._now, self._host.wall_time())
        for item in items:
            if isinstance(item, StagingRequest):
                self._on_staging_request(deputy, item)
            elif isinstance(item, Leaving):  # The deputy itself was signalled.
                deputy.state = DeputyState.RETIRING
            else:
                self._note(deputy, item)
                self._actions.append(item)
        if any(isinstance(item, Ended | Output) for item in frame.items):
            self._actions.append(Receipt(deputy.id, frame.number))
        for id in deputy.leases.keys() - frame.status.leases:
            if deputy.last_granted.get(id, 0) <= deputy.seen:
                self._forget_lease(deputy, id)
        if deputy in self._left_unknown and deputy.is_synced:
            self._left_unknown.remove(deputy)
            self._actions.append(NeedsSession())
        self._abandon_unclaimed()

    def _note(self, deputy: Deputy, item: LeaseReport | Output | ProbeReply | Logged) -> None:
        """Keep track of a deputy's attempts and probes."""
        if isinstance(item, Started | Ended) and item.lease not in self._holders:
            # The last worker could not write this lease down, as on a full disk.
            deputy.leases[item.lease] = LeaseRecord(item.job, self._now)
            self._holders[item.lease] = deputy
        if isinstance(item, Started):
            key = AttemptKey(item.job, item.index, item.attempt)
            deputy.running[key] = item
            if key in self._staging:
                self._staging[key] = deputy
        elif isinstance(item, Ended):
            deputy.running.pop(AttemptKey(item.job, item.index, item.attempt), None)
        elif isinstance(item, Returned) and (to_stage := deputy.to_stage.get(item.lease)):
            for index, attempt in item.attempts:
                to_stage.pop(AttemptKey(deputy.leases[item.lease].job, index, attempt), None)
        elif isinstance(item, ProbeReply):
            deputy.probes.discard(item.id)

    def _on_staging_request(self, deputy: Deputy, request: StagingRequest) -> None:
        key = request.key
        if isinstance(request, NeedsStaging):
            # The grant is the worker's own copy, so a deputy cannot name another account's files.
            if queued := deputy.to_stage.get(request.lease, {}).pop(key, None):
                self._staging[key] = deputy
                self._actions.append(Stage(key, *queued))
        elif isinstance(request, Collect):
            self._staging[key] = deputy
            self._actions.append(request)
        elif key in self._staging and self._staging[key] in (deputy, None):
            del self._staging[key]
            self._actions.append(request)

    def _abandon_unclaimed(self) -> None:
        """Remove the last worker's sandboxes, once each deputy has said which it still uses."""
        if self._staging and all(x.seen or not x.leases for x in self._reachable()):
            self._abandon_staged_by(None)

    def _abandon_staged_by(self, deputy: Deputy | None) -> None:
        for key in [key for key, owner in self._staging.items() if owner is deputy]:
            del self._staging[key]
            self._actions.append(Abandon(key))

    def _forget_lease(self, deputy: Deputy, id: int) -> None:
        del deputy.leases[id], self._holders[id]
        deputy.last_granted.pop(id, None)
        deputy.to_stage.pop(id, None)
        deputy.last_used = self._now
        self._records_changed = True

    # The lives of deputies

    def _reachable(self) -> list[Deputy]:
        return [deputy for deputy in self._deputies.values() if deputy.is_reachable]

    def _deputy_for(self, users_account: Account) -> Deputy | str:
        if isinstance(account := self._host.account_for(users_account), str):
            return account
        for deputy in self._deputies.values():
            if deputy.takes_leases and deputy.account == account:
                deputy.last_used = self._now
                return deputy
        return self._start(account)

    def _start(self, account: Account, predecessor: Deputy | None = None) -> Deputy:
        deputy = Deputy(self._host.new_id(), account, self._now)
        deputy.predecessor = predecessor
        deputy.send(Occupied(self.occupied))
        self._deputies[deputy.id] = deputy
        self._records_changed = True
        self._actions.append(
            StartDeputy(deputy.id, account, predecessor.id if predecessor else None)
        )
        return deputy

    def _supervise(self, deputy: Deputy) -> None:
        if not deputy.is_reachable:
            return
        if self._now >= self._give_up_at(deputy):
            self._actions.append(Disconnect(deputy.id))
            self._on_deputy_gone(deputy, problem=None)
        elif self._now >= _idle_until(deputy):
            deputy.state = DeputyState.DISMISSED
            deputy.send(Dismiss())
        elif self._now >= _ping_at(deputy):
            deputy.send(Ping())

    def _give_up_at(self, deputy: Deputy) -> float:
        """A deputy that hangs is waited for as the server would wait for a worker that does."""
        since = deputy.silent_since
        if since == inf:
            return inf
        oldest = min((lease.granted for lease in deputy.leases.values()), default=since)
        return since + SILENCE_SECONDS + patience.seconds_for(max(since - oldest, 0.0))

    def _on_deputy_gone(self, deputy: Deputy, problem: str | None) -> None:
        if deputy.state is DeputyState.DISMISSED:
            self._remove(deputy)
        elif deputy.state is DeputyState.STARTING and problem:
            for grant in deputy.unanswered:
                self._fail_to_start(grant, problem)
            self._actions += [ProbeReply(id, False, problem) for id in sorted(deputy.probes)]
            self._bury(deputy.predecessor)
            self._remove(deputy)
        elif deputy.is_reachable:
            self._on_deputy_died(deputy)

    def _on_deputy_died(self, deputy: Deputy) -> None:
        """Only its own account can kill what it may have left, so a successor is started."""
        deputy.state = DeputyState.DEAD
        deputy.running = {}
        deputy.status = Status()
        deputy.drop_unsent()
        self._bury(deputy.predecessor)
        self._abandon_staged_by(deputy)
        self._abandon_unclaimed()
        if not deputy.leases:
            self._remove(deputy)
        elif isinstance(account := self._host.account_for(deputy.account), Account):
            self._start(account, predecessor=deputy)
        else:
            self._bury(deputy)

    def _bury(self, deputy: Deputy | None) -> None:
        if deputy and deputy.state is DeputyState.DEAD:
            deputy.state = DeputyState.BURIED
            self._actions += [*map(Lost, sorted(deputy.leases)), Receipt(deputy.id, _BURIAL)]

    def _remove(self, deputy: Deputy) -> None:
        for id in deputy.leases:
            del self._holders[id]
        del self._deputies[deputy.id]
        self._records_changed = True

    def _share_holdings(self) -> None:
        holders = [x for x in self._deputies.values() if x.leases]
        for deputy in holders:
            elsewhere = total([other.holding() for other in holders if other is not deputy])
            if deputy.is_reachable and elsewhere != deputy.told_elsewhere:
                deputy.told_elsewhere = elsewhere
                deputy.send_first(HeldElsewhere(elsewhere))

    def _answers_due(self) -> float:
        owing = (x for x in self._reachable() if x.leases and x.silent_since < inf)
        return max((deputy.silent_since + ANSWER_SECONDS for deputy in owing), default=-inf)


def _ping_at(deputy: Deputy) -> float:
    return deputy.last_sent + HEARTBEAT_SECONDS


def _idle_until(deputy: Deputy) -> float:
    if deputy.leases or deputy.state is DeputyState.STARTING or deputy.seen < deputy.synced_by:
        return inf
    if deputy.state is DeputyState.RETIRING:
        return -inf
    return deputy.last_used + IDLE_SECONDS if deputy.account.guest else inf
