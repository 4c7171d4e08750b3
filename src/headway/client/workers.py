"""The roster from Python: reading it, changing it, and following its joins and exits."""

import time
from collections.abc import Iterator
from math import inf
from typing import Literal

from msgspec import Struct

from headway.client.keywords import Duration, seconds
from headway.client.transport import Transport
from headway.client.waiting import countdown
from headway.model.errors import WaitTimeoutError
from headway.model.names import check_name
from headway.model.requests import Target
from headway.model.units import format_duration, plural
from headway.model.views import MemberInfo, RosterInfo


class RosterChange(Struct, frozen=True):
    """A worker has joined or left. `roster` is as it was when the change was seen."""

    kind: Literal["joined", "left"]
    worker: MemberInfo
    roster: RosterInfo


class Workers:
    """A client's `workers`. Its methods mirror `headway worker`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(self) -> RosterInfo:
        return self._poll()

    def wait(self, count: int | None = None, timeout: Duration | None = None) -> RosterInfo:
        """Wait until so many workers are ready, or, without a count, the quorum."""
        roster = self._poll()
        end = _end(timeout)
        while roster.ready < (wanted := roster.quorum if count is None else count):
            if (left := end - time.monotonic()) <= 0:
                raise WaitTimeoutError(
                    f"After {format_duration(seconds(timeout or 0))}, {roster.ready} of "
                    f"{plural(wanted, 'worker')} {'is' if roster.ready == 1 else 'are'} ready."
                )
            roster = self._poll(left, epoch=roster.epoch, count=wanted)
        return roster

    def watch(self, timeout: Duration | None = None) -> Iterator[RosterChange]:
        """Yield a join for each worker that is present, and then each join and exit.

        A worker that is lost has left, and joins again if it returns.
        It goes on through restarts of the server, and ends only when the timeout has passed.
        """
        roster = self._poll()
        end = _end(timeout)
        known: dict[str, MemberInfo] = {}
        while True:
            present = {worker.id: worker for worker in roster.present}
            for worker in known.values():
                if worker.id not in present:
                    yield RosterChange(kind="left", worker=worker, roster=roster)
            for worker in present.values():
                if worker.id not in known:
                    yield RosterChange(kind="joined", worker=worker, roster=roster)
            if (left := end - time.monotonic()) <= 0:
                return
            known = present
            roster = self._poll(left, epoch=roster.epoch, version=roster.version)

    def target(self, size: int) -> RosterInfo:
        return self._transport.call("PUT", "/workers/target", RosterInfo, Target(size))

    def drain(self, name: str) -> RosterInfo:
        return self._order(name, "drain")

    def resume(self, name: str) -> RosterInfo:
        return self._order(name, "resume")

    def stop(self, name: str) -> RosterInfo:
        return self._order(name, "stop")

    def restart(self, name: str) -> RosterInfo:
        """Start a worker again from what is installed now, and wait for it. Its tasks run on."""
        return self._order(name, "restart")

    def remove(self, name: str) -> RosterInfo:
        """Take a lost worker off the list, and forget its drain."""
        return self._order(name, "remove")

    def _order(self, name: str, verb: str) -> RosterInfo:
        path = f"/workers/{check_name(name, 'worker')}/{verb}"
        return self._transport.call("POST", path, RosterInfo)

    def _poll(self, left: float = 0.0, **conditions: int) -> RosterInfo:
        return self._transport.call(
            "GET", "/workers", RosterInfo, None, timeout=countdown(left), **conditions
        )


def _end(timeout: Duration | None) -> float:
    return inf if timeout is None else time.monotonic() + seconds(timeout)
