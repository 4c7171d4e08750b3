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

from headway.model.messages import AttemptKey, Grant, Started, Terms
from headway.model.users import Account
from headway.worker.state.events import Holding
from headway.worker.state.protocol import PROTOCOL, Status, ToDeputy, ToDeputyItem


class DeputyState(Enum):
    STARTING = auto()
    SERVING = auto()
    RETIRING = auto()
    DISMISSED = auto()
    DEAD = auto()
    BURIED = auto()


class LeaseRecord(Struct, frozen=True):
    """What a worker has given a deputy. The deputy is believed about nothing else."""

    job: int
    granted: float
    """When its first attempt can have started, on the machine's steady clock."""
    most: Holding = Holding()
    """The most that its attempts can hold."""

    def covering(self, terms: Terms) -> "LeaseRecord":
        amounts = Counter(self.most.amounts) | Counter((terms.needs * terms.width).amounts())
        most = Holding(dict(amounts), self.most.gpus.union(terms.gpus))
        return LeaseRecord(self.job, self.granted, most)


class DeputyRecord(Struct, frozen=True):
    """What a worker writes down, so that the next can adopt a deputy."""

    id: str
    account: Account
    protocol: int
    leases: dict[int, LeaseRecord] = {}


class Deputy:
    def __init__(self, id: str, account: Account, now: float) -> None:
        self.id = id
        self.account = account
        self.protocol = PROTOCOL
        self.state = DeputyState.STARTING
        self.predecessor: Deputy | None = None
        self.leases: dict[int, LeaseRecord] = {}
        self.last_granted: dict[int, int] = {}
        """For each lease, the number of the last frame with a grant of it."""
        self.unanswered: list[Grant] = []
        """All that was granted while it was STARTING, which fails if it never starts."""
        self.to_stage: dict[int, dict[AttemptKey, tuple[Grant, int]]] = {}
        """By lease, the queued attempts that have files, with their positions in their grants."""
        self.running: dict[AttemptKey, Started] = {}
        self.probes: set[int] = set()
        self.status = Status()
        self.told_elsewhere = Holding()
        self.last_used = now
        self.seen = 0
        self.last_asked = 0
        """The number of the last frame that it must answer."""
        self.silent_since = inf
        """Since when it has owed an answer, and given none."""
        self.synced_by = 0
        """The number of the frame that told it to return its queues for the current session."""
        self.last_sent = now
        self._sent = 0
        self._stored = 0
        self._unsent: list[ToDeputyItem] = []
        self._has_news = False

    @classmethod
    def from_record(cls, record: DeputyRecord, now: float) -> "Deputy":
        deputy = cls(record.id, record.account, now)
        deputy.protocol = record.protocol
        deputy.state = DeputyState.RETIRING
        deputy.leases = dict(record.leases)
        return deputy

    @property
    def record(self) -> DeputyRecord:
        return DeputyRecord(self.id, self.account, self.protocol, dict(self.leases))

    @property
    def is_reachable(self) -> bool:
        return self.state in (DeputyState.STARTING, DeputyState.SERVING, DeputyState.RETIRING)

    @property
    def takes_leases(self) -> bool:
        return self.state in (DeputyState.STARTING, DeputyState.SERVING)

    @property
    def is_synced(self) -> bool:
        """Whether all that it has started since the session began is known."""
        return self.seen >= self.synced_by

    @property
    def is_busy(self) -> bool:
        """Whether it runs anything, or may."""
        if self.is_reachable:
            return self.status.busy or bool(self.leases and self.seen < self.last_asked)
        return self.state is DeputyState.DEAD

    @property
    def next_frame(self) -> int:
        return self._sent + 1

    def most_held(self) -> Holding:
        return total([lease.most for lease in self.leases.values()])

    def holding(self) -> Holding:
        """What it says that it holds, as far as its leases allow. All of that if it cannot say."""
        most = self.most_held()
        if self.state is DeputyState.DEAD or (self.state is DeputyState.RETIRING and not self.seen):
            return most
        said = self.status.holding
        return Holding(dict(Counter(said.amounts) & Counter(most.amounts)), said.gpus & most.gpus)

    def send(self, item: ToDeputyItem) -> None:
        self._unsent.append(item)

    def send_first(self, item: ToDeputyItem) -> None:
        self._unsent.insert(0, item)

    def drop_unsent(self) -> None:
        self._unsent = []
        self._has_news = False

    def on_stored(self, frame: int) -> None:
        self._stored = frame
        self._has_news = True

    def on_answer(self, seen: int, now: float) -> None:
        if seen > self.seen:
            self.seen = seen
            self.silent_since = inf if seen >= self.last_asked else now

    def frame(self, server_offset: float | None, now: float) -> ToDeputy | None:
        if not (self._unsent or self._has_news):
            return None
        items, self._unsent = self._unsent, []
        self._has_news = False
        self._sent += 1
        if items:
            self.last_asked = self._sent
            self.last_sent = now
            self.silent_since = min(self.silent_since, now)
        return ToDeputy(self._sent, items, self._stored, server_offset)


def total(holdings: list[Holding]) -> Holding:
    amounts: Counter[str] = Counter()
    for holding in holdings:
        amounts.update(holding.amounts)
    return Holding(dict(amounts), frozenset(gpu for holding in holdings for gpu in holding.gpus))
