"""Becoming another account: whose may be used, and the one command that sudo has to allow."""

import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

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


class AccountError(Exception):
    """An account cannot be used. The text is a clause, with no capital and no full stop."""


def own_account() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        return str(os.geteuid())


def account_for(account: Account, profile: Profile) -> Account:
    """The account under which a worker runs a lease or a probe. Its own is no guest."""
    if not profile.run_as_user or not account.name:
        return Account(own_account())
    is_own = check_usable(account) == os.geteuid()
    return Account(account.name, guest=not is_own)


def check_usable(account: Account) -> int:
    """Return an account's user id, or raise `AccountError` if nothing may run under it."""
    if account == Account(own_account()):
        return os.geteuid()
    try:
        uid = pwd.getpwnam(account.name).pw_uid
    except KeyError:
        raise AccountError(f"there is no account {account.name}") from None
    if uid == 0:
        raise AccountError("no command is run as root")
    if account.guest and uid == os.geteuid():
        raise AccountError(f"{account.name} is Headway's own account, which can read its keys")
    return uid


class DeputyProcess:
    """A deputy's process, and the socket that is its standard input and output."""

    def __init__(self, account: Account) -> None:
        is_own_account = check_usable(account) == os.geteuid()
        command = ["sudo", "-n", "-u", account.name, "--", *COMMAND]
        env = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C.UTF-8"}
        if is_own_account:  # It must find Headway wherever this process did, and has its TMPDIR.
            command, env = [sys.executable, "-P", "-m", COMMAND[-1]], dict(os.environ)
        self._account = account
        try:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115
            self.socket, deputys_end = socket.socketpair()
            with deputys_end:
                self.process = subprocess.Popen(
                    command,
                    cwd=os.sep,
                    env=env,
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

    def failure_reason(self) -> str:
        """Why a deputy never answered, from the last line of its standard error."""
        lines = os.pread(self._errors.fileno(), 10_000, 0).decode(errors="replace").splitlines()
        cause = lines[-1].strip(". ") if lines else "it did not answer"
        if "password is required" in cause:
            cause = f"no sudo rule lets {own_account()} run `{' '.join(COMMAND)}` as that account"
        return f"Headway cannot become {self._account.name}: {cause}"
