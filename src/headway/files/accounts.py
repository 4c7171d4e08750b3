"""Choosing the account for a user's work, and starting a deputy: directly, by sudo or by ssh."""

import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from headway.files import loopback_ssh, threads
from headway.files.keyring import Keyring
from headway.model.messages import Profile
from headway.model.users import Account


def _python() -> str:
    """This interpreter's path, under the name `python` if it has that.

    sudo compares paths, and a virtual environment has several for the one program.
    """
    plain = os.path.join(os.path.dirname(sys.executable), "python")
    same = os.path.exists(plain) and os.path.samefile(plain, sys.executable)
    return plain if same else sys.executable


COMMAND = (_python(), "-I", "-m", "headway.worker.deputy")
"""The one command that a sudo rule or an authorized key has to allow."""

_TAIL_BYTES = 1000
_TO_START_PYTHON = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")


class AccountError(Exception):
    """An account cannot be used. The text is a clause, with no capital and no full stop."""

    def __init__(self, clause: str, *, command_hint: str = "") -> None:
        super().__init__(clause)
        self.command_hint = command_hint


@cache
def own_account() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        return str(os.geteuid())


class SshAccount(Account, frozen=True):
    """An account that is reached through this machine's sshd, with the key in `key_file`."""

    key_file: str = ""
    port: int = 0


class Chooser(NamedTuple):
    """Chooses the account under which this process has a user's work done, by its `keyring`."""

    keyring: str
    ssh_port: int

    def choose(self, account: Account, has_sudo: bool = False) -> Account:
        """This process's own account, which is no guest, or else the user's.

        Raises `AccountError` if there is no way to the user's account, and no leave to share.
        """
        own = Account(own_account())
        if not account.guest:
            return own
        keyring = Keyring(self.keyring)
        if self.keyring and (key_file := keyring.key_file(account.name)):
            if account.name == own.name:  # A member has lent their own machine.
                return own
            return SshAccount(account.name, guest=True, key_file=key_file, port=self.ssh_port)
        if self.keyring and keyring.is_shared(account.name):
            return own
        if has_sudo:
            return account
        raise AccountError(
            f"Headway may not use the account {account.name}; its owner allows that with "
            '"headway authorize", or the administrator gives that user the shared account',
            command_hint="The administrator's command is `headway user set NAME --shared-account`.",
        )


def account_for(account: Account, profile: Profile) -> Account:
    """The account under which a worker runs a lease or a probe. See `Chooser.choose`."""
    chosen = Chooser(profile.keyring, profile.ssh_port).choose(account, profile.run_as_user)
    if profile.run_as_user and check_usable(chosen) == 0:
        raise AccountError("no command is run as root")
    return chosen


def check_usable(account: Account) -> int:
    """Return an account's user id, or raise `AccountError` if nothing may run under it."""
    if not account.guest:
        return os.geteuid()
    try:
        uid = pwd.getpwnam(account.name).pw_uid
    except KeyError:
        raise AccountError(f"there is no account {account.name}") from None
    if uid == 0:
        raise AccountError("no command is run as root")
    if uid == os.geteuid():
        raise AccountError(f"{account.name} is Headway's own account, which can read its keys")
    return uid


class DeputyProcess:
    """A deputy's process, and the socket that leads to its standard input and output.

    `account` is one that `account_for` or a `Chooser` has returned. The deputy is started directly,
    by sudo or by ssh, in a session of its own. None of those ends because the socket is closed.

    A guest's deputy gets nothing of this process's environment. With `clean_env`, one that is
    started directly gets only what Python needs to find Headway.
    """

    def __init__(self, account: Account, clean_env: bool = False) -> None:
        check_usable(account)
        self._account = account
        folder = os.path.dirname(account.key_file) if isinstance(account, SshAccount) else os.sep
        try:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115
            self.socket, deputys_end = socket.socketpair()
            with deputys_end:
                self.process = subprocess.Popen(
                    _command_for(account),
                    cwd=folder,
                    env=_environment_for(account, clean_env),
                    stdin=deputys_end.fileno(),
                    stdout=deputys_end.fileno(),
                    stderr=self._errors,
                    start_new_session=True,  # With a terminal, sudo would put its own in between.
                )
        except OSError as error:
            cause = "sudo is not installed" if error.filename == "sudo" else error.strerror
            raise AccountError(f"Headway cannot become {account.name}: {cause}") from None

    def resume(self) -> None:
        """Continue a deputy that its account has stopped, so that it sees its socket close."""
        with suppress(ProcessLookupError, PermissionError):
            os.kill(self.process.pid, signal.SIGCONT)

    def stop(self) -> None:
        """Close its socket, at which a deputy that runs no attempts exits."""
        self.socket.close()
        self.resume()
        threads.start(self.process.wait)

    def failure_reason(self) -> str:
        """Why a deputy never answered, from the last line of its standard error."""
        account, errors = self._account, self._errors.fileno()
        tail = os.pread(errors, _TAIL_BYTES, max(os.fstat(errors).st_size - _TAIL_BYTES, 0))
        lines = tail.decode(errors="replace").strip().splitlines()
        cause = lines[-1].strip(". ") if lines else "it did not answer"
        cause = "".join(char if char.isprintable() else "?" for char in cause)
        if isinstance(account, SshAccount):
            cause = loopback_ssh.explain(cause, account.name, account.port)
        elif "password is required" in cause:
            cause = f"no sudo rule lets {own_account()} run {' '.join(COMMAND)!r} as that account"
        return f"Headway cannot become {account.name}: {cause}"


def _environment_for(account: Account, clean_env: bool) -> dict[str, str] | None:
    bare = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C.UTF-8"}
    if account.guest:
        return bare
    if clean_env:
        return bare | {name: os.environ[name] for name in _TO_START_PYTHON if name in os.environ}
    return None


def _command_for(account: Account) -> list[str]:
    if isinstance(account, SshAccount):
        return loopback_ssh.command(account.name, account.key_file, account.port)
    if account.guest:
        return ["sudo", "-n", "-u", account.name, "--", *COMMAND]
    return [sys.executable, "-P", "-m", COMMAND[-1]]  # It finds Headway where this process did.
