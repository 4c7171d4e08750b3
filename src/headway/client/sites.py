"""Sites and pilots, from Python."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from headway.client.environment import working_folder
from headway.client.keywords import Duration, Path, seconds
from headway.client.transport import Transport, warn
from headway.client.waiting import countdown
from headway.model.errors import NotFoundError, WaitTimeoutError
from headway.model.names import check_name
from headway.model.options import ServerOptions
from headway.model.requests import SiteCheck, SiteFile, to_text
from headway.model.units import format_duration
from headway.model.views import PilotInfo, SiteInfo, StoryLine
from headway.model.views import Sites as Answer

_Sites = list[SiteInfo]


class Pilots:
    """A client's `pilots`. Its methods mirror `headway pilot`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def cancel(self, id: int) -> PilotInfo:
        if _is_unused(self._transport):
            raise NotFoundError(f"There is no pilot {id}, and no site yet.")
        return self._transport.call("POST", f"/pilots/{int(id)}/cancel", PilotInfo)

    def list(self, *, finished: int | None = None) -> list[PilotInfo]:
        """Pilots, oldest first. `finished` keeps only so many of those that are over."""
        if _is_unused(self._transport):
            return []
        return self._transport.call("GET", "/pilots", list[PilotInfo], finished=finished)


class Sites:
    """A client's `sites`. Its methods mirror `headway site`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def apply(self, file: Path, *, host: str | None = None) -> _Sites:
        """Add or replace a file's sites. A server that is new for this gets no worker."""
        from headway.client.launcher import ensure_server
        from headway.client.site_file import read_sites

        transport = self._transport
        request = SiteFile(sites=read_sites(os.fspath(file)), host=host)
        if _is_unused(transport):
            ensure_server(transport.home, transport.answers, ServerOptions(no_worker=True))
            warn("The server has no worker of its own, so no task runs on this machine.")
        return transport.call("POST", "/sites", Answer, request).sites

    def check(
        self,
        name: str,
        *,
        credential: str | None = None,
        on: str | None = None,
        timeout: Duration | None = None,
        on_step: Callable[[StoryLine], object] = lambda _: None,
    ) -> PilotInfo:
        """Submit one pilot, and follow it to its end. The check has passed if it is `ended`."""
        call = self._transport.call
        end = time.monotonic() + (inf if timeout is None else seconds(timeout))
        cwd = None
        with suppress(OSError):
            cwd = to_text(os.fsencode(working_folder()))
        request = SiteCheck(credential=credential, cwd=cwd, host=on)
        pilot = call("POST", f"{self._path(name)}/check", PilotInfo, request)
        seen = 0
        try:
            while True:
                for line in pilot.story[seen:]:
                    on_step(line)
                if pilot.ended:
                    return pilot
                if (left := end - time.monotonic()) <= 0:
                    waited = format_duration(seconds(timeout or 0))
                    raise WaitTimeoutError(f"After {waited} it is {pilot.state}. {pilot.reason}")
                seen = len(pilot.story)
                wait = countdown(left)
                pilot = call("GET", f"/pilots/{pilot.id}", PilotInfo, lines=seen, timeout=wait)
        except (KeyboardInterrupt, WaitTimeoutError):
            Pilots(self._transport).cancel(pilot.id)
            raise

    def remove(self, name: str) -> _Sites:
        return self._transport.call("DELETE", self._path(name), Answer).sites

    def list(self) -> _Sites:
        return [] if _is_unused(self._transport) else self._transport.call("GET", "/sites", _Sites)

    def _path(self, name: str) -> str:
        if _is_unused(self._transport):
            raise NotFoundError(f"There is no site {name}. `headway site apply FILE` adds one.")
        return f"/sites/{check_name(name, 'site')}"


def _is_unused(transport: Transport) -> bool:
    """Whether no server has ever run for this state folder.

    A question about sites must not start one then, as it would add a worker on a login node.
    """
    return not transport.login and transport.home.is_new
