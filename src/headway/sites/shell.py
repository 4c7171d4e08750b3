"""Running a line of shell in a site's folder: on this machine, or on another through `ssh`.

A line is always a constant. Values reach it as arguments, and secrets as standard input.
"""

import asyncio
import os
import re
import shlex
import signal
from contextlib import suppress

from headway.model.environment import describes_here
from headway.model.sites import Credential, Site
from headway.model.units import format_duration

TIMEOUT_SECONDS = 60.0
CONNECT_SECONDS = 15
MAX_QUOTED_LINES, MAX_QUOTED_LENGTH = 3, 400

# One line and no `!`, since a login shell may be a csh.
_ENTER = 'umask 077; case $1 in /*) ;; *) cd ;; esac; mkdir -p -- "$1" && cd -- "$1" || exit 126; '
_CANNOT_RUN = (126, 127)
_SSH_FAILED = 255
_SSH_REFUSALS = r"Permission denied|Host key verification|Too many authentication|[Bb]ad config"


class SiteError(Exception):
    """Its text is a sentence with the site's own words. `code` is None if there was no answer."""

    def __init__(self, text: str, code: int | None) -> None:
        super().__init__(text)
        self.code = code

    @property
    def lasting(self) -> bool:
        """Whether it is one that waiting for the site would not mend, whatever was asked."""
        return self.code in (*_CANNOT_RUN, _SSH_FAILED)


class Shell:
    def __init__(self, site: Site, gateway: str, credential: Credential, folder: str) -> None:
        """A `folder` that is not absolute is in the account's home."""
        self.gateway = gateway
        self._site = site
        self._credential = credential
        self._folder = folder

    async def run(self, what: str, line: str, *arguments: object, stdin: bytes = b"") -> str:
        """Returns its standard output, which may begin with whatever a login prints."""
        command = ["sh", "-c", f"{_ENTER}shift; {line}", "sh", self._folder, *map(str, arguments)]
        what += f" on {self.gateway}" * bool(self.gateway)
        try:
            process = await asyncio.create_subprocess_exec(
                *(self._over_ssh(command) if self.gateway else ["/bin/sh", *command[1:]]),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=self._environment(),
                start_new_session=True,
            )
        except OSError as error:
            program = "ssh" if self.gateway else "sh"
            raise SiteError(f"Cannot run {program}: {error.strerror}.", _CANNOT_RUN[0]) from None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                output, errors = await process.communicate(stdin)
        except TimeoutError:
            waited = format_duration(TIMEOUT_SECONDS)
            raise SiteError(f"{what} did not answer in {waited}.", None) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if code := process.returncode:
            said = (errors.strip() or output).decode(errors="replace")
            if self.gateway and code == _SSH_FAILED:
                refused = re.search(_SSH_REFUSALS, said)
                raise SiteError(
                    f"ssh {self.gateway} failed: {quote(said)}", code if refused else None
                )
            raise SiteError(f"{what} failed: {quote(said) or f'status {code}.'}", code)
        return output.decode(errors="replace")

    def _over_ssh(self, command: list[str]) -> list[str]:
        """Of two values for an option, ssh takes the first."""
        site, credential = self._site, self._credential
        options = ["-T", "-oBatchMode=yes"]
        if credential.ssh_key:  # A shared connection would keep the key that it was opened with.
            options += ["-i", credential.ssh_key, "-oIdentitiesOnly=yes", "-oControlPath=none"]
        if site.hosts and credential.account:
            options += ["-l", credential.account]
        options += [*site.ssh_args, *(site.submit_args if site.hosts else ())]
        variables = [f"{name}={value}" for name, value in site.env.items()]
        remote = shlex.join(["env", *variables, *command])
        return ["ssh", *options, f"-oConnectTimeout={CONNECT_SECONDS}", "--", self.gateway, remote]

    def _environment(self) -> dict[str, str]:
        """A server may have been started from any shell, or inside a batch job."""
        site = self._site
        own = {k: v for k, v in os.environ.items() if k == "SSH_AUTH_SOCK" or not describes_here(k)}
        paths = filter(None, (site.inherited.get("PATH"), own.get("PATH", os.defpath)))
        return own | site.inherited | {"PATH": ":".join(paths)} | ({} if self.gateway else site.env)


def quote(text: str) -> str:
    """The end of what a program has said, as the end of a sentence."""
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    said = " ".join(x.rstrip(".:") + "." for x in lines[-MAX_QUOTED_LINES:])[-MAX_QUOTED_LENGTH:]
    return "".join(x if x.isprintable() else "?" for x in said)
