"""An account on the test SSH server, and shells that run commands in it."""

import asyncio
import shutil

import psutil

from headway.model.sites import Credential, Site
from headway.sites.shell import Shell


class FarSide:
    def __init__(self, sshd, folder):
        self.sshd, self.folder, self.home = sshd, folder, sshd / "home"
        self.config = shutil.copy(sshd / "ssh_config", folder / "config")
        self._log_start = (sshd / "sshd.log").stat().st_size

    def configure(self, *lines):
        """Put lines before the rest of the user's configuration."""
        self.config.write_text("".join(f"{x}\n" for x in lines) + self.config.read_text())

    def key(self, name):
        return Credential(name, ssh_key=str(self.sshd / name))

    def site(self, **terms):
        usual = {"name": "campus", "kind": "slurm", "ssh_args": ("-F", str(self.config))}
        if "hosts" not in terms:
            usual["login"] = "site"
        return Site(**usual | terms)

    def shell(self, credential=None, **terms):
        site = self.site(**terms)
        return Shell(site, site.gateways[0], credential or self.key("key1"), str(self.folder))

    def run(self, line, *arguments, stdin=b"", **terms):
        return asyncio.run(self.shell(**terms).run("It", line, *arguments, stdin=stdin))

    def logged(self, text):
        """How often sshd has logged this since the test began."""
        return (self.sshd / "sshd.log").read_bytes()[self._log_start :].decode().count(text)

    @property
    def logins(self):
        return self.logged("Accepted publickey")

    def masters(self):
        return [
            process
            for process in psutil.process_iter(["name", "cmdline"])
            if process.info["name"] == "ssh"
            and {"-NT", str(self.config)} <= set(process.info["cmdline"] or ())
        ]
