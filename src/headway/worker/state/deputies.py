"""What a worker knows of each of its deputies.

              first frame          may take no more          has nothing left
    STARTING ────────────▶ SERVING ───────────────▶ RETIRING ────────────────▶ DISMISSED

A deputy that is taken over from an earlier worker is RETIRING from the start, since it may be of an
earlier release. One that dies with leases is DEAD until its successor has killed what it left, and
then BURIED until the server has stored the loss.
"""

from collections import Counter
from enum import Enum, auto
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from headway.model import patience
from headway.model.messages import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    AttemptKey,
    Ended,
    Grant,
    Leaving,
    Probe,
    ProbeReply,
    Returned,
    Started,
    StepCall,
    StepReply,
    Terms,
)
from headway.model.users import Account
from headway.worker.state.events import HeldElsewhere, Holding, ReturnQueues
from headway.worker.state.leases import gpu_shares
from headway.worker.state.protocol import (
    PROTOCOL,
    Dismiss,
    FromDeputyItem,
    Status,
    ToDeputy,
    ToDeputyItem,
)

IDLE_SECONDS = 30.0
"""Another account's deputy ends after this long, so that a change of its rights takes hold."""


class DeputyState(Enum):
    STARTING = auto()
    SERVING = auto()
    RETIRING = auto()
    DISMISSED = auto()
    DEAD = auto()
    BURIED = auto()


_NEXT: dict[DeputyState, tuple[DeputyState, ...]] = {
    DeputyState.STARTING: (DeputyState.SERVING, DeputyState.DEAD),
    DeputyState.SERVING: (DeputyState.RETIRING, DeputyState.DISMISSED, DeputyState.DEAD),
    DeputyState.RETIRING: (DeputyState.DISMISSED, DeputyState.DEAD),
    DeputyState.DISMISSED: (),
    DeputyState.DEAD: (DeputyState.BURIED,),
    DeputyState.BURIED: (),
}


class LeaseRecord(Struct, frozen=True):
    """What a worker has given a deputy. The deputy is believed about nothing else."""

    job: int
    granted: float
    """When its first attempt can have started, on the machine's steady clock."""
    most: Holding = Holding()
    """The most that its attempts can hold."""

    def covering(self, terms: Terms) -> "LeaseRecord":
        amounts = Counter(self.most.amounts) | Counter((terms.needs * terms.width).amounts())
        gpus = Counter(self.most.gpus) | gpu_shares(terms.gpus, terms.needs)
        return LeaseRecord(self.job, self.granted, Holding(dict(amounts), dict(gpus)))


class DeputyRecord(Struct, frozen=True):
    """What a worker writes down, so that the next can adopt a deputy."""

    id: str
    account: Account
    protocol: int
    leases: dict[int, LeaseRecord] = {}


class Deputy:
    def __init__(
        self, id: str, account: Account, now: float, predecessor: "Deputy | None" = None
    ) -> None:
        self.id = id
        self.account = account
        self.predecessor = predecessor
        self.state = DeputyState.STARTING
        self.leases: dict[int, LeaseRecord] = {}
        self.running: dict[AttemptKey, Started] = {}
        self.probes: set[int] = set()
        self.step_calls: set[str] = set()
        """The ids of those that it has not answered."""
        self.status = Status()
        self.unanswered: list[Grant] = []
        """All that was granted while it was STARTING, which fails if it never starts."""
        self.silent_since = inf
        """Since when it has owed an answer, and given none."""
        self._protocol = PROTOCOL
        self._to_stage: dict[int, dict[AttemptKey, tuple[Grant, int]]] = {}
        """By lease, the queued attempts that have files, with their positions in their grants."""
        self._told_elsewhere: Holding | None = None
        self._last_used = now
        self._last_sent = now
        self._unsent: list[ToDeputyItem] = []
        self._has_news = False

        # The numbers of frames.
        self._sent = 0
        self._seen = 0
        self._stored = 0
        self._last_asked = 0
        """The last that it must answer."""
        self._last_granted: dict[int, int] = {}
        """For each lease, the last with a grant of it."""
        self._synced_by = 0
        """The one that told it to return its queues for the current session."""

    @classmethod
    def from_record(cls, record: DeputyRecord, now: float) -> "Deputy":
        deputy = cls(record.id, record.account, now)
        deputy._protocol = record.protocol
        deputy.state = DeputyState.RETIRING
        deputy.leases = dict(record.leases)
        return deputy

    @property
    def record(self) -> DeputyRecord:
        return DeputyRecord(self.id, self.account, self._protocol, dict(self.leases))

    @property
    def is_reachable(self) -> bool:
        return self.state in (DeputyState.STARTING, DeputyState.SERVING, DeputyState.RETIRING)

    @property
    def takes_leases(self) -> bool:
        return self.state in (DeputyState.STARTING, DeputyState.SERVING)

    @property
    def has_answered(self) -> bool:
        return self._seen > 0

    @property
    def is_synced(self) -> bool:
        """Whether all that it has started since the session began is known."""
        return self._seen >= self._synced_by

    @property
    def is_busy(self) -> bool:
        """Whether it runs anything, or may."""
        if self.is_reachable:
            return self.status.busy or bool(self.leases and self._seen < self._last_asked)
        return self.state is DeputyState.DEAD

    @property
    def ping_at(self) -> float:
        return self._last_sent + HEARTBEAT_SECONDS

    @property
    def dismiss_at(self) -> float:
        if self.leases or self.state is DeputyState.STARTING or not self.is_synced:
            return inf
        if self.status.has_steps:
            return inf
        if self.state is DeputyState.RETIRING:
            return -inf
        return self._last_used + IDLE_SECONDS if self.account.guest else inf

    @property
    def give_up_at(self) -> float:
        """A deputy that hangs is waited for as the server would wait for a worker that does."""
        since = self.silent_since
        if since == inf:
            return inf
        oldest = min((lease.granted for lease in self.leases.values()), default=since)
        return since + SILENCE_SECONDS + patience.seconds_for(max(since - oldest, 0.0))

    def most_held(self) -> Holding:
        return total([lease.most for lease in self.leases.values()])

    def holding(self) -> Holding:
        """What it says that it holds, as far as its leases allow. All of that if it cannot say."""
        most = self.most_held()
        is_unheard = self.state is DeputyState.RETIRING and not self.has_answered
        if is_unheard or self.state is DeputyState.DEAD:
            return most
        said = self.status.holding
        return Holding(
            amounts=dict(Counter(said.amounts) & Counter(most.amounts)),
            gpus=dict(Counter(said.gpus) & Counter(most.gpus)),
            overdrawn=said.overdrawn.intersection(most.gpus),
            awaited=said.awaited.intersection(most.gpus),
        )

    def move(self, state: DeputyState) -> None:
        assert state in _NEXT[self.state], (self.state, state)
        self.state = state
        if state is DeputyState.SERVING:
            self.unanswered = []
        elif state is DeputyState.DISMISSED:
            self.send(Dismiss())
        elif state is DeputyState.DEAD:
            self.running = {}
            self.status = Status()
            self._unsent = []
            self._has_news = False

    # What it is told

    def send(self, item: ToDeputyItem) -> None:
        self._unsent.append(item)

    def probe(self, probe: Probe, now: float) -> None:
        self.probes.add(probe.id)
        self._last_used = now
        self.send(probe)

    def call_step(self, call: StepCall) -> None:
        self.step_calls.add(call.id)
        self.send(call)

    def sync(self) -> None:
        self.send(ReturnQueues())
        self._synced_by = self._sent + 1

    def tell_held_elsewhere(self, holding: Holding) -> None:
        """It must know this before it acts on any order in the same frame."""
        if holding != self._told_elsewhere:
            self._told_elsewhere = holding
            self._unsent.insert(0, HeldElsewhere(holding))

    def on_grant(self, grant: Grant, now: float, wall_time: float) -> None:
        terms = grant.terms
        granted = now
        if terms.adopts and (
            started := self.running.get(key := AttemptKey(terms.job, *terms.adopts))
        ):
            self.running[key] = replace(started, lease=terms.lease)
            granted = now - (wall_time - started.at)
        record = self.leases.get(terms.lease) or LeaseRecord(terms.job, granted)
        self.leases[terms.lease] = record.covering(terms)
        self._last_granted[terms.lease] = self._sent + 1
        if self.state is DeputyState.STARTING:
            self.unanswered.append(grant)
        if terms.staged:
            to_stage = self._to_stage.setdefault(terms.lease, {})
            for position, (index, attempt) in enumerate(grant.attempts):
                to_stage[AttemptKey(terms.job, index, attempt)] = (grant, position)

    def on_stored(self, frame: int) -> None:
        self._stored = frame
        self._has_news = True

    def frame(self, server_offset: float | None, now: float) -> ToDeputy | None:
        if not (self._unsent or self._has_news):
            return None
        items, self._unsent = self._unsent, []
        self._has_news = False
        self._sent += 1
        if items:
            self._last_asked = self._sent
            self._last_sent = now
            self.silent_since = min(self.silent_since, now)
        return ToDeputy(self._sent, items, self._stored, server_offset)

    # What it says

    def on_item(self, item: FromDeputyItem) -> None:
        """Keep track of its attempts and probes. Call it only for what is believed."""
        if isinstance(item, Started | Ended):
            key = AttemptKey(item.job, item.index, item.attempt)
            if isinstance(item, Started):
                self.running[key] = item
            else:
                self.running.pop(key, None)
        elif isinstance(item, Returned) and item.lease in self.leases:
            job = self.leases[item.lease].job
            for index, attempt in item.attempts:
                self.take_to_stage(item.lease, AttemptKey(job, index, attempt))
        elif isinstance(item, ProbeReply):
            self.probes.discard(item.id)
        elif isinstance(item, StepReply):
            self.step_calls.discard(item.id)
        elif isinstance(item, Leaving) and self.state is DeputyState.SERVING:
            self.move(DeputyState.RETIRING)  # The deputy itself was signalled.

    def on_status(self, status: Status, seen: int, now: float) -> None:
        """Take in the rest of a frame, after its items."""
        self.status = status
        if seen > self._seen:
            self._seen = seen
            self.silent_since = inf if seen >= self._last_asked else now
        for id in self.leases.keys() - status.leases:
            if self._last_granted.get(id, 0) <= seen:
                del self.leases[id]
                self._last_granted.pop(id, None)
                self._to_stage.pop(id, None)
                self._last_used = now

    def take_to_stage(self, lease: int, key: AttemptKey) -> tuple[Grant, int] | None:
        return self._to_stage.get(lease, {}).pop(key, None)


def total(holdings: list[Holding]) -> Holding:
    amounts: Counter[str] = Counter()
    gpus: Counter[str] = Counter()
    for holding in holdings:
        amounts.update(holding.amounts)
        gpus.update(holding.gpus)
    return Holding(
        amounts=dict(amounts),
        gpus=dict(gpus),
        overdrawn=frozenset(gpu for holding in holdings for gpu in holding.overdrawn),
        awaited=frozenset(gpu for holding in holdings for gpu in holding.awaited),
    )
