"""Real Unix accounts, with sudo or sshd, in a copy of /etc that only one mount namespace sees."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from headway.worker.ports import Ports
from tests.end_to_end.driver import Headway, until
from tests.end_to_end.lab import Lab
from tests.end_to_end.public import PROJECT, SYSTEM_PYTHON, install

SSHD = "/usr/sbin/sshd"
UIDS = {"headway": 61000, "alice": 61001, "bob": 61002, "outsider": 61003}
SET_UP = """
    cp -a /etc etc && mount --bind etc /etc
    mount -t tmpfs -o mode=755 run /run && mkdir /run/sshd
    sed -i -E '/^(headway|alice|bob|outsider|lab|data|ghost):/d' /etc/passwd /etc/group /etc/*shadow
    groupadd lab && groupadd data
    useradd -u 61000 -p '*' -md $PWD/headway headway
    useradd -u 61001 -p '*' -md $PWD/alice -G lab,data -s /bin/bash alice
    useradd -u 61002 -p '*' -md $PWD/bob -G lab bob
    useradd -u 61003 -p '*' -md $PWD/outsider outsider
    chmod 700 headway alice bob outsider
    install -d -m 770 -g data data && install -d -m 1777 scratch
    echo ready && exec cat
"""


class Machine:
    def __init__(self, root, holder, stack):
        self.root, self.holder, self._stack = root, holder, stack
        self._enter = ["nsenter", f"--target={holder}", "--mount"]
        self.admin = self.of("headway", Lab)
        stack.callback(self.admin.close)

    def of(self, account, kind=Headway):
        """An account's command line, in its private home folder."""
        home = self.root / account
        user = kind(home / "state", home)
        user.command, user.uid = str(self.root / "venv/bin/headway"), UIDS[account]
        user.env = {"PATH": os.defpath, "HOME": str(home), "HEADWAY_HOME": str(user.home)}
        user.before = [*self._enter, f"--wd={home}"]
        user.before += ["setpriv", f"--reuid={account}", f"--regid={account}", "--init-groups"]
        return user

    def invite(self, account, name=None, claimed=None):
        invitation = self.admin.json(
            "user", "add", name or account, "--account", claimed or account
        )
        user = self.of(account)
        user.env |= {"HEADWAY_URL": invitation["url"], "HEADWAY_TOKEN": invitation["token"]}
        return user

    def allow_sudo(self):
        _require("sudo")
        docs = (PROJECT / "docs/users.md").read_text()
        rule = re.search(r"# /etc/sudoers.d/headway\n(.*?)```", docs, re.S)[1]
        file = self.root / "etc/sudoers.d/headway"
        file.write_text(rule.replace("/opt/headway/bin/python", f"{self.root}/venv/bin/python"))
        file.chmod(0o440)
        subprocess.run([*self._enter, "visudo", "-cq"], check=True)

    def start_sshd(self, host_key):
        """Start one on loopback with a new host key at that path, and return its port."""
        _require(SSHD, "ssh")
        host_key.unlink(missing_ok=True)
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", host_key], check=True)
        ports = Ports()  # While it lasts, no other process of the tests is given this port.
        port = ports.find_free()
        log = self.root / f"sshd-{port}.log"
        options = [f"-oListenAddress=127.0.0.1:{port}", "-oPidFile=none", "-h", host_key]
        sshd = subprocess.Popen([*self._enter, SSHD, "-D", "-f", os.devnull, "-E", log, *options])
        self._stack.callback(sshd.wait)
        self._stack.callback(sshd.terminate)
        until(lambda: log.exists() and "Server listening" in log.read_text())
        return port


@contextmanager
def machine():
    if os.geteuid():
        _give_up("making accounts needs root")
    _require("useradd", "setpriv", "nsenter")
    if subprocess.run([SYSTEM_PYTHON, "-c", "import tomllib"], capture_output=True).returncode:
        _give_up("other accounts need the system's Python, of 3.11 or newer")
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        root.chmod(0o755)
        install(root / "venv")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": root, "text": True}
        holder = stack.enter_context(
            subprocess.Popen(["unshare", "--mount", "sh", "-ec", SET_UP], **pipes)
        )
        assert holder.stdout.readline() == "ready\n"
        yield Machine(root, holder.pid, stack)


def _require(*programs):
    for program in programs:
        if not shutil.which(program):
            _give_up(f"{program} is not installed")


def _give_up(reason):
    (pytest.fail if os.environ.get("HEADWAY_TEST_AS_ROOT") else pytest.skip)(reason)
