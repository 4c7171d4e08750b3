"""Running a line of shell in a site's folder: on this machine, or on another through `ssh`.

A line is always a constant. Values reach it as arguments, and secrets as standard input.
"""

import asyncio
import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress

from headway.model.environment import describes_here
from headway.model.sites import Credential, Site
from headway.model.units import format_duration
from headway.sites.errors import CANNOT_RUN, SSH_FAILED, LoginRefusedError, SiteError, quote

__all__ = ["Shell", "SiteError", "quote"]

TIMEOUT_SECONDS = 60.0
CONNECT_SECONDS = 15

# Each is one line and has no `!`, since a login shell may be a csh.
WITHOUT_FRONT = (
    "PATH=$(IFS=:; set -f; "
    'for x in $PATH; do [ -e "$x/.headway-slurm" ] || printf %s: "$x"; done); '
    "PATH=${PATH%:}; export HEADWAY_SITE_COMMAND=1"
)
"""Keeps Headway's own `sbatch` and the like from standing in for a site's.

Their folder is known by a file in it. One that is reached by a link sees the variable, and fails.
"""
_ENTER = (
    'umask 077; case $1 in /*) ;; *) cd ;; esac; mkdir -p -- "$1" && cd -- "$1" || exit 126; '
    f"{WITHOUT_FRONT}; "
)
# A shell looks for ssh, and not this process, since a folder on the site's PATH may hang.
_ON_PATH = ("/bin/sh", "-c", 'exec "$@"', "sh")
_SSH_REFUSALS = r"Permission denied|Host key verification|Too many authentication|[Bb]ad config"


class Shell:
    def __init__(self, site: Site, gateway: str, credential: Credential, folder: str) -> None:
        """A `folder` that is not absolute is in the account's home."""
        self.gateway = gateway
        self._site = site
        self._credential = credential
        self._folder = folder

    async def run(self, what: str, line: str, *arguments: object, stdin: bytes = b"") -> str:
        """Run a line of shell, which errors call `what`, and return its standard output.

        The output may begin with whatever a login prints.
        """
        command = ["sh", "-c", f"{_ENTER}shift; {line}", "sh", self._folder, *map(str, arguments)]
        if self.gateway:
            what += f" on {self.gateway}"
            argv = [*_ON_PATH, *self._over_ssh(command)]
        else:
            argv = ["/bin/sh", *command[1:]]
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=self._environment(),
                start_new_session=True,
            )
        except OSError as error:
            raise SiteError(f"Cannot run sh: {error.strerror}.", CANNOT_RUN) from None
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
            complaint = (errors.strip() or output).decode(errors="replace")
            if self.gateway and code == SSH_FAILED:
                text = f"ssh {self.gateway} failed: {quote(complaint)}"
                if re.search(_SSH_REFUSALS, complaint):
                    raise LoginRefusedError(text)
                raise SiteError(text, None)
            raise SiteError(f"{what} failed: {quote(complaint) or f'status {code}.'}", code)
        return output.decode(errors="replace")

    async def login_name(self) -> str | None:
        """The account that `ssh` would log in to, or None if it cannot say. Nothing is sent."""
        ssh, *arguments = self._over_ssh([])
        with suppress(OSError, subprocess.SubprocessError):
            settings = await asyncio.to_thread(
                subprocess.run,
                [*_ON_PATH, ssh, "-G", *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._environment(),
                timeout=CONNECT_SECONDS,
            )
            if found := re.search(rb"^user (.+)$", settings.stdout, re.MULTILINE):
                return os.fsdecode(found[1])
        return None

    def _over_ssh(self, command: list[str]) -> list[str]:
        """The `ssh` command that runs `command` on the gateway."""
        site = self._site
        credential = self._credential
        # Of two values for an option, ssh takes the first.
        options = ["-T", "-oBatchMode=yes"]
        if credential.ssh_key:  # A shared connection would keep the key that it was opened with.
            options += ["-i", credential.ssh_key, "-oIdentitiesOnly=yes", "-oControlPath=none"]
        if site.hosts and credential.account:
            options += ["-l", credential.account]
        options += site.ssh_args
        if site.hosts:
            options += site.submit_args
        variables = [f"{name}={value}" for name, value in site.env.items()]
        remote = shlex.join(["env", *variables, *command])
        return ["ssh", *options, f"-oConnectTimeout={CONNECT_SECONDS}", "--", self.gateway, remote]

    def _environment(self) -> dict[str, str]:
        """The server's variables, less those of the login or batch job that it was started in."""
        site = self._site
        environment = {
            name: value
            for name, value in os.environ.items()
            if name == "SSH_AUTH_SOCK" or not describes_here(name)
        }
        paths = [site.inherited.get("PATH"), environment.get("PATH", os.defpath)]
        environment |= site.inherited
        environment["PATH"] = ":".join(filter(None, paths))
        if not self.gateway:
            environment |= site.env
        return environment
