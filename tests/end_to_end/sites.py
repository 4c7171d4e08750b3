"""The three kinds of site, each with what a test needs to know of it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests import sites
from tests.end_to_end import public
from tests.end_to_end.driver import until
from tests.end_to_end.lab import Lab


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


class Borrower(Lab):
    """Somebody who has nothing but a login node."""

    def apply(self, *options, code=0, **terms):
        usual = {"cpus": 1, "memory": "500M", "idle_timeout": "2s", "poll": "1s"}
        terms = self.site.terms | usual | terms
        lines = (f"{key} = {toml(value)}\n" for key, value in terms.items() if value is not None)
        (self.folder / "sites.toml").write_text("[sites.campus]\n" + "".join(lines))
        return self("site", "apply", "sites.toml", *options, code=code)

    def pilots(self, *states):
        return [x for x in self.json("pilot", "list") if not states or x["state"] in states]

    def until_all_have_left(self):
        until(lambda: all(pilot["ended"] for pilot in self.pilots()))
        assert self.site.queue() == []


class Site:
    script = None

    def __init__(self, folder, env):
        self.folder, self.env, self.before = folder, env, []

    @classmethod
    @contextmanager
    def started(cls):
        if reason := sites.lacking():
            (pytest.fail if os.environ.get("HEADWAY_TEST_AS_ROOT") else pytest.skip)(reason)
        with sites.running(cls.script) as (folder, env):
            yield cls(folder, env)

    @contextmanager
    def borrower(self):
        with tempfile.TemporaryDirectory(dir="/tmp") as name:
            (work := Path(name, "work")).mkdir()
            borrower = Borrower(Path(name, "home"), work)
            borrower.site = self
            borrower.env |= self.env
            self.admit(borrower)
            try:
                yield borrower
            finally:
                print(borrower("pilot", "list", "--all", code=None).stdout)
                print(*(path.read_text() for path in borrower.home.glob("server.log")))
                borrower.close()
            assert self.queue() == []

    def admit(self, borrower):
        pass

    def run(self, *command):
        return subprocess.check_output(
            [*self.before, *command], env=os.environ | self.env, text=True
        )


class Slurm(Site):
    script, terms = "slurm", {"kind": "slurm", "submit_args": ["--partition=main"]}
    whoami = "echo $SLURM_JOB_ACCOUNT"

    def credential(self, number, _):
        return {"account": f"key{number}"}

    def queue(self):
        return self.run("squeue", "--noheader", "--format=%i").split()

    def cancel(self, pilot):
        self.run("scancel", pilot["batch_id"])


class HTCondor(Site):
    """It takes no jobs from root, so all is done as the pool's own account."""

    script, terms = "htcondor", {"kind": "htcondor"}
    whoami = """sed -n 's/^AuthTokenSubject = "\\(.*\\)@.*/\\1/p' $_CONDOR_JOB_AD"""

    def __init__(self, folder, env):
        super().__init__(folder, env)
        self.account = env["SITE_CONDOR_USER"]
        self.before = ["setpriv", f"--reuid={self.account}", f"--regid={self.account}"]
        self.before += ["--clear-groups"]
        public.install(folder / "venv")

    def admit(self, borrower):
        borrower.before, borrower.command = self.before, str(self.folder / "venv/bin/headway")
        borrower.env |= {"PATH": f"{self.folder}/bin:{os.defpath}", "HOME": str(borrower.folder)}
        for folder in (borrower.folder, borrower.folder.parent):
            shutil.chown(folder, self.account)

    def credential(self, number, folder):
        path = folder / f"token{number}"
        path.write_text(self.run("condor_token_create", "-identity", f"key{number}@localhost"))
        return {"token_file": path.name}

    def queue(self):
        return self.run(
            "condor_q", "-allusers", "-const", 'JobBatchName != ""', "-af", "ClusterId"
        ).split()

    def cancel(self, pilot):
        self.run("condor_rm", pilot["batch_id"])


class Ssh(Site):
    script, whoami = "sshd", "echo $SITE_KEY"

    @property
    def terms(self):
        arguments = ["-F", self.folder / "ssh_config"]
        credentials = [{"name": "key1", **self.credential(1, None)}]
        return {"kind": "ssh", "hosts": ["site"], "ssh_args": arguments, "credentials": credentials}

    def credential(self, number, _):
        return {"ssh_key": self.folder / f"key{number}"}

    def queue(self):
        """Whatever has its folder, or its ticket, in the account's home."""
        home, found = str(self.folder / "home"), []
        for process in psutil.process_iter(["cwd", "cmdline", "status"]):
            places = [process.info["cwd"] or "", *(process.info["cmdline"] or ())]
            if any(place.startswith(home) for place in places):
                found.append(process.pid)
        return found

    def cancel(self, pilot):
        os.killpg(int(pilot["batch_id"].partition(":")[2]), signal.SIGTERM)
