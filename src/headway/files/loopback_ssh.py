"""Starting a deputy under another account through this machine's own sshd."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from headway.model.home import write_private

ADDRESS = "127.0.0.1"
CONNECT_SECONDS = 8

_HOST_KEYS = Path("/etc/ssh"), "ssh_host_*_key.pub"
_FIRST_UNPRIVILEGED_PORT = Path("/proc/sys/net/ipv4/ip_unprivileged_port_start")
_KNOWN_HOSTS = "known_hosts"
_ALIAS = "this-machine"

# sshd runs a command through the account's shell, whose start-up files may print anything. The
# forced command prints a marker first, and all up to that is dropped. `read` takes no byte more.
_MARKER = "headway-deputy-follows"
_AFTER_MARKER = (
    f'"$@" | while IFS= read -r line; do case $line in *{_MARKER}) exec cat ;; esac; done'
)


def forced_command(deputy: Sequence[str]) -> str:
    """The `command` of a line in `authorized_keys`. It means the same to sh, csh and fish."""
    return f"echo {_MARKER}; exec {shlex.join(deputy)}"


def command(account: str, key_file: str, port: int) -> list[str]:
    """The command whose standard input and output are the deputy's.

    Run it in the key's folder: ssh would expand `%` and `$` in a whole path.
    """
    folder, key_name = os.path.split(key_file)
    options = [
        "BatchMode=yes",
        f"ConnectTimeout={CONNECT_SECONDS}",
        "LogLevel=ERROR",
        "PreferredAuthentications=publickey",
        f"IdentityFile=./{key_name}",
        "IdentitiesOnly=yes",
        "IdentityAgent=none",
        *_host_check(folder, port),
    ]
    ssh = ["ssh", "-F", os.devnull, "-T", *(f"-o{x}" for x in options), "-p", str(port)]
    # Without a command, a key whose line had lost its own would feed frames to a shell.
    return ["/bin/sh", "-c", _AFTER_MARKER, "sh", *ssh, "-l", account, ADDRESS, "false"]


def explain(cause: str, account: str, port: int) -> str:
    """The last line that ssh or the account's shell has printed, as a cause and its remedy."""
    if "ssh: not found" in cause or "ssh: command not found" in cause:
        return "ssh is not installed; install OpenSSH's client, or run tasks through sudo"
    if cause.startswith("ssh: connect to host"):
        return (
            f"no sshd answers on {ADDRESS} port {port}; "
            "start one, or start Headway with another SSH port"
        )
    if cause.startswith("Host key verification failed"):
        return (
            f"what answers on {ADDRESS} port {port} has none of the keys in "
            f"{os.path.join(*_HOST_KEYS)}; start Headway with the SSH port of sshd"
        )
    if f"{ADDRESS}: Permission denied" in cause:
        return (
            f"sshd refuses the key; as {account}, on that machine, check that nobody else can "
            'write ~ or ~/.ssh, and run "headway authorize"'
        )
    if "python" in cause.lower():
        return (
            f"{cause}; install Headway at the same path on every machine, where all can read it, "
            f'and run "headway authorize" again as {account}'
        )
    return f"{cause}; check that {account} can run a command over ssh on that machine"


def _host_check(folder: str, port: int) -> list[str]:
    """The options that tell sshd from another user's program, which would be sent tasks' secrets.

    Only root can listen on a privileged port. On any other, sshd must have this machine's host key.
    """
    first_unprivileged = 1024
    with suppress(OSError, ValueError):
        first_unprivileged = int(_FIRST_UNPRIVILEGED_PORT.read_text())
    if port < first_unprivileged:
        return ["NoHostAuthenticationForLocalhost=yes"]
    lines = []
    for path in _HOST_KEYS[0].glob(_HOST_KEYS[1]):
        with suppress(OSError):
            lines.append(b"%b %b\n" % (_ALIAS.encode(), path.read_bytes().strip()))
    write_private(os.path.join(folder, _KNOWN_HOSTS), b"".join(lines))
    return [
        f"HostKeyAlias={_ALIAS}",
        f"UserKnownHostsFile=./{_KNOWN_HOSTS}",
        f"GlobalKnownHostsFile={os.devnull}",
        "StrictHostKeyChecking=yes",
        "CheckHostIP=no",
    ]
