"""The workers that the scheduler knows, and which of them can be given work."""

from headway.model.errors import RefusedError
from headway.model.messages import Profile
from headway.model.resources import Needs, describe_amount, describe_amounts


class Worker:
    __slots__ = ("away_since", "leaving", "profile", "spared_until")

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.away_since: float | None = None
        self.spared_until = 0.0
        """Nothing of this worker's is given up before then."""
        self.leaving = False

    @property
    def ready(self) -> bool:
        return self.away_since is None and not self.leaving


class Roster:
    """Workers by identity. One that is out of contact stays until its tasks are given up."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.away: dict[str, Worker] = {}

    def name(self, identity: str) -> str:
        return self.workers[identity].profile.name

    def check_could_serve(self, needs: Needs) -> None:
        """Refuse needs that no worker could meet even when idle. With no worker, anything goes."""
        if self.workers and (reason := self.why_too_large(needs)):
            raise RefusedError(f"A task {reason}.")

    def why_too_large(self, needs: Needs) -> str | None:
        """What no worker has, or None if one of them has it all. There must be a worker."""
        wanted = needs.amounts()
        offers = []
        for worker in self.workers.values():
            offer = worker.profile.offer.amounts()
            if all(offer.get(kind, 0) >= amount for kind, amount in wanted.items()):
                return None
            offers.append((worker.profile.name, offer))
        for kind, amount in wanted.items():
            most, name = max((offer.get(kind, 0), name) for name, offer in offers)
            if most < amount:
                return (
                    f"needs {describe_amount(kind, amount)}, and the most that any worker offers "
                    f"is {describe_amount(kind, most)} ({name})"
                )
        return f"needs {describe_amounts(wanted)}, and no one worker offers all of that"
