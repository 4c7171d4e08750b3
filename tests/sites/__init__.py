"""A real Slurm, HTCondor or SSH server on loopback, for as long as a test or a benchmark needs."""

import os
import random
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

SCRIPTS = Path(__file__).parent


def lacking():
    if os.geteuid():
        return "starting a batch system needs root"
    return None if os.path.exists("/etc/debian_version") else "the batch systems come from Debian"


@contextmanager
def running(script, **settings):
    """Yields its folder, and the variables that its clients need."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        env = os.environ | {"SITE_PORT": str(_free_ports(4)), **settings}
        try:
            subprocess.run(
                [SCRIPTS / f"{script}.sh", "up", folder], env=env, check=True, umask=0o22
            )
            command = ["bash", "-c", 'source "$0" && env -0', folder / "env"]
            said = subprocess.check_output(command, text=True).rstrip("\0").split("\0")
            variables = dict(each.split("=", 1) for each in said)
            yield folder, {k: v for k, v in variables.items() if os.environ.get(k) != v}
        finally:
            subprocess.run([SCRIPTS / f"{script}.sh", "down", folder], env=env, check=True)


def _free_ports(count):
    """The first of a row of them, below those that the kernel hands out."""
    while True:
        first = random.randrange(10_000, 30_000)
        try:
            with ExitStack() as stack:
                for port in range(first, first + count):
                    stack.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError:
            continue
        return first
