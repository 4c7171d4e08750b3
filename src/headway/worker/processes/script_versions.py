"""The versions of an attempt's scripts, as it starts. Reading one may hang, as its mount may."""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence

from headway.model.commands import Command, interpreter_of
from headway.model.limits import MAX_DIGESTED_BYTES
from headway.worker.processes.script_names import Script, is_shell, scripts_in, scripts_in_shell

DIGEST_CHARACTERS = 12


def named_by(command: Command, argv: Sequence[bytes], env: Mapping[bytes, bytes]) -> list[Script]:
    """A batch script is stored with its job and cannot change, but those that it runs can."""
    if command.script is None:
        return scripts_in([os.fsdecode(word) for word in argv], env)
    if any(is_shell(os.fsdecode(word)) for word in interpreter_of(command.script)):
        return scripts_in_shell(os.fsdecode(command.script), env)
    return []


def digests(scripts: Iterable[Script], cwd: bytes) -> dict[str, str]:
    """The start of each script's SHA-256, by its name. One that cannot be read is left out."""
    versions = {}
    for script in scripts:
        name = os.fsencode(script.name)
        if (content := _read(os.path.join(cwd, name), script.needs_shebang)) is not None:
            shown = name.removeprefix(os.path.join(cwd, b"")).decode(errors="backslashreplace")
            versions[shown] = hashlib.sha256(content).hexdigest()[:DIGEST_CHARACTERS]
    return versions


def _read(path: bytes, needs_shebang: bool) -> bytes | None:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_DIGESTED_BYTES:
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = file.read(2)
            if needs_shebang and start != b"#!":
                return None
            return start + file.read(status.st_size)
    except (OSError, ValueError):  # A name from a batch script may have a NUL.
        return None
