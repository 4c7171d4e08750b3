"""When a pilot that is to go is cancelled, cancelled again, and released.

A pilot is *released* once it is sure to end: its files are removed, and whoever waits for it to go
need not wait for a listing. A batch system that accepts a cancellation will end the job. Elsewhere
a process may ignore the request, so its worker must have been seen to leave.
"""

from math import inf

from headway.model.sites import Phase

FORCE_SECONDS = 120.0
"""A pilot that still runs so long after it was cancelled is cancelled again, by force."""
RELEASE_SECONDS = 2.0
"""How long a listing has to show that a cancelled pilot is gone, before it is released."""
OBEY_SECONDS = 10.0
"""A worker that goes so soon after it was told to has left, and has not just fallen silent."""


class Removal:
    """Times are those of the monotonic clock."""

    def __init__(self, *, is_batch_job: bool, is_released: bool) -> None:
        self._is_batch_job = is_batch_job
        self.is_released = is_released
        self.was_tried = is_released
        self._accepted_at = -inf
        self._has_obeyed = False
        self._needs_listing = is_released

    def record_try(self) -> None:
        """A cancellation that has to be repeated is not trusted again."""
        self._needs_listing = self.was_tried
        self.was_tried = True
        self._accepted_at = -inf

    def record_acceptance(self, now: float) -> None:
        self._accepted_at = now

    def record_exit(self, seconds_since_told: float) -> None:
        self._has_obeyed = seconds_since_told < OBEY_SECONDS

    def record_sighting(self) -> None:
        """A listing shows it alive, though its worker has gone."""
        self._has_obeyed = False

    def require_listing(self) -> None:
        self._needs_listing = True

    def must_cancel(self, phase: Phase, listed_at: float) -> bool:
        """Whether a listing that shows the pilot alive calls for a cancellation."""
        patience = FORCE_SECONDS if phase is Phase.RUNNING else 0
        return listed_at > self._accepted_at + patience

    def may_release(self, without_worker_since: float, now: float) -> bool:
        if self._needs_listing or self._accepted_at == -inf:
            return False
        has_waited = now >= max(self._accepted_at, without_worker_since) + RELEASE_SECONDS
        return has_waited and (self._is_batch_job or self._has_obeyed)
