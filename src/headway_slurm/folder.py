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

_MAX_INTERPRETER_BYTES = 120


def main() -> int:
    try:
        sys.stdout.buffer.write(os.fsencode(prepare()) + b"\n")
    except SlurmError as error:
        say(f"Error: {error}")
        return error.exit_code
    return 0


def prepare() -> str:
    """Make the folder, or bring it up to date, and return it."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    folder = f"{os.path.abspath(data)}/headway/slurm{sys.executable}"
    if os.pathsep in folder:
        raise SlurmError(f"{folder} has a colon in it, and so cannot go on PATH.")
    try:
        _write(f"{folder}/{MARK}", b"", 0o644)
        for command in COMMANDS:
            _write(f"{folder}/{command}", os.fsencode(_launcher(command)), 0o755)
    except OSError as error:
        raise SlurmError(
            f"Cannot write Slurm's commands to {folder}: {error.strerror}. "
            "Set XDG_DATA_HOME to a folder that you can write to."
        ) from None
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
