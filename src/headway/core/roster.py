"""The workers that the scheduler knows, and how each of them stands."""

from collections.abc import Iterable, Iterator
from math import inf

from msgspec import Struct

from headway.core.planning.traits import Traits
from headway.model.errors import NotFoundError
from headway.model.messages import GpuHolder, Profile
from headway.model.resources import Shape, describe_amount, describe_amounts
from headway.model.workers import WorkerState


class Edition(Struct, frozen=True):
    """The epoch rises with a new target and with a shutdown, and each time restarts the version.

    The version rises with each join and each exit.
    """

    epoch: int = 0
    version: int = 0
    target: int = 0


class Member(Struct, frozen=True, omit_defaults=True):
    """What is stored of a worker."""

    profile: Profile
    until: float | None = None
    draining: bool = False
    lost: bool = False


class Worker:
    __slots__ = (
        *("aside_until", "away_since", "draining", "idle_since", "leaving", "lost"),
        *("occupied", "profile", "spared_until", "suspects", "traits"),
    )

    def __init__(self, member: Member) -> None:
        self.profile = member.profile
        self.traits = Traits(member.profile, inf if member.until is None else member.until)
        self.away_since: float | None = None
        self.spared_until = -inf
        """Nothing of this worker's is given up before then."""
        self.leaving = False
        self.lost = member.lost
        """It has left the roster. It stays here for the sake of what is promised on it."""
        self.draining = self.traits.closed = member.draining
        self.aside_until: float | None = None
        self.idle_since: float | None = None
        self.occupied: dict[str, GpuHolder] = {}
        """Its GPUs that are in use by processes that Headway did not start."""
        self.suspects: int | None = None
        """If it went unbidden: how many of its tasks were then under suspicion for earlier ones."""

    @property
    def member(self) -> Member:
        until = self.traits.until
        return Member(self.profile, until if until < inf else None, self.draining, self.lost)

    @property
    def ready(self) -> bool:
        """Whether orders reach it, and it will carry them out."""
        return self.away_since is None and not self.leaving

    @property
    def state(self) -> WorkerState:
        if self.away_since is not None:
            return WorkerState.LOST if self.lost else WorkerState.AWAY
        if self.leaving:
            return WorkerState.LEAVING
        if self.draining:
            return WorkerState.DRAINING
        return WorkerState.READY if self.aside_until is None else WorkerState.SET_ASIDE

    def holders(self, gpus: Iterable[str]) -> list[str]:
        """Of those among these GPUs that are occupied."""
        return [f"GPU {x} is held by {self.occupied[x].text}" for x in gpus if x in self.occupied]

    def close(self, *, draining: bool, aside_until: float | None) -> None:
        self.draining, self.aside_until = draining, aside_until
        self.traits.closed = draining or aside_until is not None

    def trusted(self, now: float) -> bool:
        """Whether a promise can still rest on it. Just after a restart, every worker is away."""
        return self.ready or now < self.spared_until


class Roster:
    """Workers by identity. One that is out of contact stays until its tasks are given up."""

    def __init__(self, edition: Edition) -> None:
        self.edition = edition
        self.workers: dict[str, Worker] = {}
        self.by_name: dict[str, Worker] = {}
        self.away: dict[str, Worker] = {}
        self.timed: dict[str, Worker] = {}
        """Those that time alone may change: by a lifetime, an idle timeout or being set aside."""
        self.ranked = False
        """Whether any has had a priority."""
        self.run_as_user = False
        """Once one worker has `--run-as-user`, guests' commands go only to such workers."""
        self.disbanding = False
        self.local_dismissed = ""
        """The name of the local worker, if it was sent away and is not to be started again."""
        self.cpus = 0
        self.gpus = 0

    def name(self, identity: str) -> str:
        return self.workers[identity].profile.name

    def find(self, name: str) -> Worker:
        if (worker := self.by_name.get(name)) is None or worker.lost:
            raise NotFoundError(f"There is no worker {name}. `headway worker list` shows them.")
        return worker

    def matching(self, on: tuple[str, ...]) -> Iterator[Worker]:
        return (worker for worker in self.workers.values() if not on or worker.traits.is_among(on))

    def add(self, member: Member) -> Worker:
        profile = member.profile
        worker = self.workers[profile.identity] = self.by_name[profile.name] = Worker(member)
        if member.until is not None or profile.idle_timeout is not None:
            self.timed[profile.identity] = worker
        self.ranked |= bool(profile.priority)
        self.cpus += profile.offer.cpus
        self.gpus += len(profile.offer.gpus)
        return worker

    def remove(self, identity: str) -> None:
        profile = (worker := self.workers.pop(identity)).profile
        if self.by_name[profile.name] is worker:
            del self.by_name[profile.name]
        self.away.pop(identity, None)
        self.timed.pop(identity, None)
        self.cpus -= profile.offer.cpus
        self.gpus -= len(profile.offer.gpus)


def shortfall(shape: Shape, offers: Iterable[tuple[str, dict[str, int]]], giver: str) -> str | None:
    """Why these offers, of which there is at least one, cannot hold a request's nodes."""
    needs, count = shape.nodes[0]
    wanted, seen, enough = needs.amounts(), [], 0
    for name, offer in offers:
        slots = min(offer.get(kind, 0) // amount for kind, amount in wanted.items())
        enough += slots if shape.stacks else slots > 0
        if enough >= count:
            return None
        seen.append((name, offer))
    if enough:
        return (
            f"needs {count} nodes with {describe_amounts(wanted)} each, "
            f"and there {'is' if enough == 1 else 'are'} only {enough}"
        )
    for kind, amount in wanted.items():
        most, name = max((offer.get(kind, 0), name) for name, offer in seen)
        if most < amount:
            return (
                f"needs {describe_amount(kind, amount)}, and the most that any {giver} offers "
                f"is {describe_amount(kind, most)} ({name})"
            )
    return f"needs {describe_amounts(wanted)}, and no one {giver} offers all of that"
