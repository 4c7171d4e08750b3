"""The latest measurements of a worker's attempts and GPUs, until the server is sent them."""

from collections.abc import Container
from math import inf

from headway.model.measurements import Figures
from headway.model.messages import HEARTBEAT_SECONDS, AttemptKey, LiveUse
from headway.worker.state.protocol import AttemptsMeasured


class LatestUse:
    """Nothing here is queued or sent again: newer figures replace older ones."""

    def __init__(self) -> None:
        self._attempts: dict[str, tuple[float, AttemptsMeasured]] = {}
        """By deputy, with when they came."""
        self._gpus: dict[str, Figures] = {}
        self._gpus_at = -inf
        self.has_news = False

    def on_attempts(self, deputy: str, measured: AttemptsMeasured, now: float) -> None:
        self._attempts[deputy] = (now, measured)
        self.has_news = True

    def on_gpus(self, gpus: dict[str, Figures], now: float) -> None:
        self.has_news = self.has_news or gpus != self._gpus
        self._gpus = gpus
        self._gpus_at = now

    def memory_held(self, running: Container[AttemptKey]) -> int:
        """What these attempts were last seen to hold together."""
        uses = (each for _, measured in self._attempts.values() for each in measured.attempts)
        return sum(use.now.memory or 0 for key, use in uses if key in running)

    def take(self, now: float) -> LiveUse | None:
        """All that is recent, if anything is or has changed."""
        oldest = now - HEARTBEAT_SECONDS
        self._attempts = {id: each for id, each in self._attempts.items() if each[0] > oldest}
        report = LiveUse(
            attempts=[x for _, measured in self._attempts.values() for x in measured.attempts],
            gpus=self._gpus if self._gpus_at > oldest else {},
        )
        had_news, self.has_news = self.has_news, False
        return report if had_news or report.attempts or report.gpus else None
