"""Answering the server's question of whether a worker shares a folder. See `files.probes`."""

import select
import threading
import time

from headway.files import probes
from headway.model.messages import Probe, ProbeReply
from headway.worker.polling.mailbox import Mailbox

_HUNG_SECONDS = 5.0


class ProbeResponder(Mailbox[ProbeReply]):
    """Answers probes in threads. A mount that hangs then costs one of those, and no more."""

    def __init__(self, poller: select.epoll) -> None:
        super().__init__(poller)
        self._looking: dict[bytes, float] = {}

    def look(self, probe: Probe) -> None:
        if (
            time.monotonic()
            < self._looking.setdefault(probe.folder, time.monotonic()) + _HUNG_SECONDS
        ):
            threading.Thread(target=self._answer, args=[probe], daemon=True).start()

    def _answer(self, probe: Probe) -> None:
        shared = probes.matches(probe.folder, probe.proof)
        self._looking.pop(probe.folder, None)
        self.put(ProbeReply(probe.id, shared))
