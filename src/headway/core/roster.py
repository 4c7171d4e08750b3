"""The workers that the scheduler knows, and which of them can be given work."""

from collections.abc import Iterable
from math import inf

from headway.model.errors import RefusedError
from headway.model.messages import Profile
from headway.model.resources import Shape, describe_amount, describe_amounts

_MAX_NAMED = 8


class Worker:
    __slots__ = ("away_since", "leaving", "lost", "profile", "spared_until")

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.away_since: float | None = None
        self.spared_until = -inf
        """Nothing of this worker's is given up before then."""
        self.leaving = False
        self.lost = False
        """Its tasks have been given up. It stays for the sake of what is promised on it."""

    @property
    def ready(self) -> bool:
        return self.away_since is None and not self.leaving

    @property
    def state(self) -> str:
        return "ready" if self.ready else "leaving" if self.away_since is None else "away"

    def trusted(self, now: float) -> bool:
        """Whether a promise can still rest on it. Just after a restart, every worker is away."""
        return self.ready or now < self.spared_until


class Roster:
    """Workers by identity. One that is out of contact stays until its tasks are given up."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.away: dict[str, Worker] = {}
        self.cpus = 0
        self.gpus = 0

    def name(self, identity: str) -> str:
        return self.workers[identity].profile.name

    def add(self, profile: Profile) -> Worker:
        worker = self.workers[profile.identity] = Worker(profile)
        self.cpus += profile.offer.cpus
        self.gpus += len(profile.offer.gpus)
        return worker

    def remove(self, identity: str) -> None:
        offer = self.workers.pop(identity).profile.offer
        self.away.pop(identity, None)
        self.cpus -= offer.cpus
        self.gpus -= len(offer.gpus)

    def check_could_serve(self, shape: Shape, subject: str = "A task") -> None:
        """Refuse what no workers could hold even when idle. With no worker, anything goes."""
        if self.workers and (reason := self.why_too_large(shape)):
            raise RefusedError(f"{subject} {reason}.")

    def why_too_large(self, shape: Shape) -> str | None:
        """What the workers lack, or None if they have it all. There must be a worker."""
        offers: Iterable[tuple[str, dict[str, int]]] = (
            (worker.profile.name, worker.profile.offer.amounts())
            for worker in self.workers.values()
            if not shape.on or worker.profile.name in shape.on
        )
        if shape.on and not (offers := list(offers)):
            names = sorted(worker.profile.name for worker in self.workers.values())
            known = ", ".join(names[:_MAX_NAMED]) + ", ..." * (len(names) > _MAX_NAMED)
            return f"needs to be on {' or '.join(shape.on)}, and the workers are {known}"
        return shortfall(shape, offers, "worker that --on allows" if shape.on else "worker")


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
