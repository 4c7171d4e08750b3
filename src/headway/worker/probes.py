"""Answering the server's question of whether a worker shares a folder. See `files.probes`."""

import select
import threading
import time

from headway.files import probes
from headway.model.messages import Probe, ProbeReply
from headway.worker.polling.mailbox import Mailbox

_HUNG_SECONDS = 5.0


class ProbeResponder(Mailbox[ProbeReply]):
    """Answers each probe in a thread, so that a mount that hangs holds up nothing else."""

    def __init__(self, poller: select.epoll) -> None:
        super().__init__(poller)
        self._checking_since: dict[bytes, float] = {}

    def check(self, probe: Probe) -> None:
        """Start to answer a probe, unless an earlier probe of the same folder has hung."""
        now = time.monotonic()
        since = self._checking_since.setdefault(probe.folder, now)
        if now < since + _HUNG_SECONDS:
            try:
                threading.Thread(target=self._answer, args=[probe], daemon=True).start()
            except RuntimeError:  # Tasks have used up `ulimit -u`. It goes unanswered, as if hung.
                self._checking_since.pop(probe.folder, None)

    def _answer(self, probe: Probe) -> None:
        shared = probes.matches(probe.folder, probe.proof)
        self._checking_since.pop(probe.folder, None)
        self.put(ProbeReply(probe.id, shared))
