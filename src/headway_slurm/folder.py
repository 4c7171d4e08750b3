"""The folder that has the commands under their own names, for a user's or a job's PATH.

Each installation has its own, named after its Python, so that a job's prologue can find that of
its worker without starting one. The commands must work in a job that has changed PYTHONPATH or
PYTHONHOME for its own program, so they ignore both.
"""

import os
import shlex
import sys

from headway_slurm import COMMANDS
from headway_slurm.errors import SlurmError, say

MARK = ".headway-slurm"
"""An empty file, by which a site's adapter knows that a folder's commands are not the real ones."""

BASH_ENV = ".bash_env"
"""A file for bash's variable of that name. It is written last, and so shows that all are there."""

# Bash reads it after a login's profiles, and runs the trap after each `source`.
_BASH_ENV_TEXT = b"""\
_headway_slurm_folder=${BASH_SOURCE%/*}
_headway_slurm_path() {
    [[ $PATH == "$_headway_slurm_folder":* ]] || PATH=$_headway_slurm_folder:$PATH
}
_headway_slurm_path
trap _headway_slurm_path RETURN
BASH_ENV=${HEADWAY_BASH_ENV-}
unset HEADWAY_BASH_ENV
if [[ -r $BASH_ENV ]]; then source "$BASH_ENV"; fi
"""

_MAX_INTERPRETER_BYTES = 120


def main(arguments: list[str]) -> int:
    if arguments:
        say('Usage: export PATH="$(headway slurm path):$PATH"')
        return 0 if arguments[0] in ("-h", "--help") else 2
    try:
        sys.stdout.buffer.write(os.fsencode(prepare()) + b"\n")
    except SlurmError as error:
        say(f"Error: {error}")
        return error.exit_code
    return 0


def prepare() -> str:
    """Make the folder, or bring it up to date, and return it."""
    data = os.path.abspath(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"))
    try:
        return _fill(f"{data}/headway/slurm")
    except OSError as error:
        try:  # On a worker, the submitter's home may be missing or read-only.
            return _fill(_private_folder())
        except OSError:
            raise SlurmError(
                f"Cannot write Slurm's commands under {data}: {error.strerror}. "
                "Set XDG_DATA_HOME to a folder that you can write to."
            ) from None


def _private_folder() -> str:
    from tempfile import gettempdir

    path = f"{gettempdir()}/headway-slurm-{os.geteuid()}"
    os.makedirs(path, 0o700, exist_ok=True)
    status = os.lstat(path)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(path)
    return path


def _fill(parent: str) -> str:
    folder = parent + sys.executable
    if os.pathsep in folder:
        raise SlurmError(f"{folder} has a colon in it, and so cannot go on PATH.")
    _write(f"{folder}/{MARK}", b"", 0o644)
    for command in COMMANDS:
        _write(f"{folder}/{command}", os.fsencode(_launcher(command)), 0o755)
    _write(f"{folder}/{BASH_ENV}", _BASH_ENV_TEXT, 0o644)
    return folder


def _launcher(command: str) -> str:
    python = sys.executable
    if len(os.fsencode(python)) > _MAX_INTERPRETER_BYTES or len(python.split()) > 1:
        # The kernel cannot read such a `#!` line. To Python, the shell's part is a string.
        start = f"#!/bin/sh\n''':'\nexec {shlex.quote(python)} -E \"$0\" \"$@\"\n'''\n"
    else:
        start = f"#!{python} -E\n"
    return (
        f"{start}import sys\n"
        f"sys.path[:1] = {_needed_paths()!a}\n"
        "from headway_slurm.entry import main\n"
        f"sys.exit(main({command!r}, sys.argv[1:]))\n"
    )


def _needed_paths() -> list[str]:
    """The folders of PYTHONPATH, if it is through them that this package was found."""
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = [os.path.abspath(folder) for folder in given if folder]
    return folders if os.path.dirname(os.path.dirname(__file__)) in folders else []


def _write(path: str, content: bytes, mode: int) -> None:
    try:
        with open(path, "rb") as file:
            if file.read() == content:
                return
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
    temporary = f"{path}.{os.urandom(4).hex()}.new"
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
    os.replace(temporary, path)
