"""How `ssh` logs in to a gateway under a credential, and what the user's configuration adds."""

import getopt
import os
import re
import string
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from headway.model.sites import Credential, Site
from headway.sites import environment, process
from headway.sites.errors import SSH_FAILED, LoginRefusedError, SiteError, quote

# A shell looks for ssh, and not this process, since a folder on the site's PATH may hang.
SSH = ("/bin/sh", "-c", 'exec ssh "$@"', "sh")

_AFTER_CHECKSUM = '[ -z "$1" ] || echo "checksum $(cksum 2>&1 < "$1")"; shift; exec ssh -G "$@"'
_TAKE_A_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"
_SYNTAX = "".join(f"{x}:" if x in _TAKE_A_VALUE else x for x in string.ascii_letters + "1246")
_IGNORED = (
    *("-q", "-y", "-E"),  # These would hide a refusal.
    *("-f", "-M"),  # These would detach our master, or make it ask before each command.
    *("-G", "-O", "-Q", "-V", "-W"),  # These would have ssh do something else than log in.
)

Settings = dict[str, list[str]]
"""What `ssh -G` prints: the values of each option, by its name in lower case."""


class Route(Struct, frozen=True):
    site: Site
    gateway: str
    credential: Credential

    @property
    def options(self) -> list[str]:
        """The options that the site and the credential give. Of two values, ssh takes the first."""
        options = []
        if key := self.credential.ssh_key:
            options += ["-i", key, "-oIdentitiesOnly=yes"]
        if account := self._account_of(self.credential):
            options += ["-l", account]
        options += _usable("ssh_args", self.site.ssh_args)
        if self.site.hosts:
            options += _usable("submit_args", self.site.submit_args)
        return options

    async def settings(self) -> Settings:
        """The settings that `ssh` would log in with, and the key's `checksum`. Nothing is sent."""
        key = self.credential.ssh_key or ""
        argv = ["/bin/sh", "-c", _AFTER_CHECKSUM, "sh", key, "-NT", *self.options]
        variables = environment.for_ssh(self.site)
        async with process.started([*argv, "--", self.gateway], variables) as ssh:
            await ssh.communicate()
        if ssh.code:
            # The usage that follows a wrong option would hide the cause.
            complaint = ssh.complaint.partition("usage: ")[0]
            text = f"ssh {self.gateway} failed: {quote(complaint)}"
            if ssh.code != SSH_FAILED:
                raise SiteError(text, ssh.code)
            if re.search("Could not resolve", complaint):
                raise SiteError(text, None)
            raise LoginRefusedError(text)
        settings = defaultdict(list)
        for line in os.fsdecode(bytes(ssh.output)).splitlines():
            name, _, value = line.partition(" ")
            settings[name].append(value)
        return dict(settings)

    async def why_not_to_share(self, settings: Settings) -> str | None:
        """Why a connection at the user's own ControlPath may be under another identity, if so.

        Nothing tells which login name and key such a connection was opened with. It is taken to
        be those that the user's configuration gives.
        """
        key = self.credential.ssh_key
        account = self._account_of(self.credential)
        if not (key or account):
            return None
        plain = await Route(self.site, self.gateway, Credential("")).settings()
        if plain["user"] != settings["user"] and plain["controlpath"] == settings["controlpath"]:
            return "its ControlPath has no %r or %C to tell login names apart"
        if not key:
            return None
        peers = (x for x in self.site.credentials if self._account_of(x) == account)
        if any(peer.ssh_key != key for peer in peers):
            return "it cannot tell the keys of the site's credentials apart"
        if key not in map(os.path.expanduser, plain.get("identityfile", ())):
            return f"no IdentityFile in your configuration names {key}"
        return None

    def _account_of(self, credential: Credential) -> str | None:
        """At a batch system, a credential's account is the one to charge, and no login name."""
        return credential.account if self.site.hosts else None


def _usable(key: str, arguments: Iterable[str]) -> list[str]:
    """The options for `ssh` that a site's key gives, less those that are ignored."""
    try:
        options, others = getopt.getopt([*arguments], _SYNTAX)
    except getopt.GetoptError as error:
        raise LoginRefusedError(f"{key}: {quote(error.msg)}") from None
    if others:  # ssh would take it for the host, and log in there.
        raise LoginRefusedError(f"{key}: {others[0]!r} is neither an option of ssh nor its value.")
    words = []
    for name, value in options:
        if name not in _IGNORED:
            words += [name, value] if name[1] in _TAKE_A_VALUE else [name]
    return words
