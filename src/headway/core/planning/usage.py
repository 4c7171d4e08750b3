"""How much each user has lately used, in seconds of the whole cluster, halving every day."""

from math import exp, log

from msgspec import Struct

_DECAY_PER_SECOND = log(2) / 86_400


class Use(Struct):
    """Stored as it stands, except for `share`, which the user's running leases give."""

    seconds: float = 0.0
    at: float = 0.0
    share: float = 0.0

    def by(self, now: float) -> float:
        left = exp(-_DECAY_PER_SECOND * max(now - self.at, 0.0))
        return self.seconds * left + self.share * (1 - left) / _DECAY_PER_SECOND

    def change_share(self, now: float, change: float) -> None:
        self.seconds, self.at = self.by(now), now
        self.share = max(self.share + change, 0.0)
