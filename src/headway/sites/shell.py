"""Running a line of shell in a site's folder: on this machine, or on another through `ssh`.

A line is always a constant. Values reach it as arguments, and secrets as standard input.
"""

import asyncio
import os
import re

from headway.model.sites import Credential, Site
from headway.model.units import format_duration
from headway.sites import environment, process
from headway.sites.connections import Connection
from headway.sites.errors import CANNOT_RUN, SSH_FAILED, SiteError, quote
from headway.sites.framing import Frame
from headway.sites.routes import Route

TIMEOUT_SECONDS = 60.0

WITHOUT_FRONT = (
    "PATH=$(IFS=:; set -f; "
    'for x in $PATH; do [ -e "$x/.headway-slurm" ] || printf %s: "$x"; done); '
    "PATH=${PATH%:}; export HEADWAY_SITE_COMMAND=1"
)
"""Keeps Headway's own `sbatch` and the like from standing in for a site's.

Their folder is known by a file in it. One that is reached by a link sees the variable, and fails.
"""
# Variables come as the first line of the input, since anybody on a host can read arguments.
_ENTER = (
    'IFS= read -r variables && eval "$variables" || exit 126; unset variables; '
    'umask 077; case $1 in /*) ;; *) cd ;; esac; mkdir -p -- "$1" && cd -- "$1" || exit 126; '
    f"{WITHOUT_FRONT}; shift; "
)
_TOO_MANY_SESSIONS = b"Session open refused by peer"
_RETRY_SECONDS = (0.2, 0.5, 1, 2, 4, 8, 16)


class Shell:
    def __init__(self, site: Site, gateway: str, credential: Credential, folder: str) -> None:
        """A `folder` that is not absolute is in the account's home."""
        self.gateway = gateway
        self._site = site
        self._credential = credential
        self._folder = folder

    async def run(self, what: str, line: str, *arguments: object, stdin: bytes = b"") -> str:
        """Run one line of shell, which errors call `what`, and return its standard output."""
        frame = Frame()
        command = frame.command(_ENTER + line, [self._folder, *map(str, arguments)])
        connection = None
        if self.gateway:
            what += f" on {self.gateway}"
            connection = Connection(Route(self._site, self.gateway, self._credential))
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                if connection:
                    child = await self._run_over(connection, command, stdin, frame)
                else:
                    child = await self._run_here(command, stdin, frame)
        except TimeoutError:
            text = f"{what} did not answer in {format_duration(TIMEOUT_SECONDS)}."
            if connection and connection.if_it_hangs:
                text += f" {connection.if_it_hangs}"
            raise SiteError(text, None) from None
        result = frame.read(bytes(child.output))
        if result is None:
            raise self._without_result(what, child)
        if result.code:
            complaint = quote((result.errors.strip() or result.output).decode(errors="replace"))
            raise SiteError(f"{what} failed: {complaint or f'status {result.code}.'}", result.code)
        return result.output.decode(errors="replace")

    async def _run_here(self, command: list[str], stdin: bytes, frame: Frame) -> process.Process:
        variables = environment.for_commands(self._site)
        async with process.started(command, variables, frame.end) as child:
            await child.communicate(b"\n" + stdin)
        return child

    async def _run_over(
        self, connection: Connection, command: list[str], stdin: bytes, frame: Frame
    ) -> process.Process:
        site = self._site
        stdin = os.fsencode(environment.for_far_side(site)) + b"\n" + stdin
        async with connection.ssh() as ssh:
            argv = [*ssh, " ".join(map(_for_any_shell, command))]
            for pause in (0, *_RETRY_SECONDS):
                await asyncio.sleep(pause)
                async with process.started(argv, environment.for_ssh(site), frame.end) as child:
                    await child.communicate(stdin)
                # At sshd's MaxSessions, the command has not been started.
                if child.output or _TOO_MANY_SESSIONS not in child.errors:
                    break
        return child

    def _without_result(self, what: str, child: process.Process) -> SiteError:
        """The error for a command that was cut off, or that a login did not run."""
        if len(child.output) > process.MAX_OUTPUT_BYTES:
            return SiteError(f"{what} printed over {process.MAX_OUTPUT_BYTES >> 20} MiB.", None)
        if not self.gateway:
            cause = quote(child.complaint) or f"status {child.code}."
            return SiteError(f"{what} failed: {cause}", child.code or None)
        if _TOO_MANY_SESSIONS in child.errors:
            cause = "sshd allows its connection no more sessions (MaxSessions). Close some."
            return SiteError(f"{what} was not run: {cause}", None)
        if child.code == SSH_FAILED:
            return SiteError(f"{what} failed: the connection was lost.", None)
        said = quote((child.output[-1000:] + b"\n" + child.errors).decode(errors="replace"))
        text = f"{what} failed: the login ended with status {child.code} and gave no result. {said}"
        return SiteError(text.strip(), child.code or CANNOT_RUN)


def _for_any_shell(word: str) -> str:
    """Quote a word for a login shell. Within quotes, csh still reads `!`, and fish a backslash."""
    parts = re.findall(r"['\\!]|[^'\\!]+", word)
    return "".join(f"\\{x}" if x in "'\\!" else f"'{x}'" for x in parts) or "''"
