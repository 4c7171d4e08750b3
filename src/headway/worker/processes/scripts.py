"""Running the script and the prologue that are stored with a job.

The `#!` line is read here and not by the kernel, so that the folder with the script's copy may be
mounted `noexec`.
"""

import re
from collections.abc import Iterable

from headway.model.commands import interpreter_of
from headway.worker.processes.spawning import find_shell

_SHELL_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_]*")


def command_line(script: bytes, path: bytes, arguments: list[bytes]) -> list[bytes]:
    return [*interpreter_of(script), path, *arguments]


def prologue_line(prologue: bytes, variables: Iterable[bytes]) -> list[bytes]:
    """What to put before a command, for a shell to run the prologue and then become the command.

    dash drops the variables that it cannot name, and so every function that bash has exported, such
    as `module`. With `-p`, bash passes them on, and runs no start-up file.
    """
    shell = [b"/bin/sh"]
    if not all(map(_SHELL_NAME.fullmatch, variables)):
        shell = [find_shell(), b"-p"]
    return [*shell, b"-c", prologue + b'\nexec "$@"', b"headway"]
