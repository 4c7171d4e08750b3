"""Telling a command's output from whatever else a login prints before, during or after it.

The command's output, its errors and its exit code all go to standard output, and each of their
lines starts with a mark that is new for each command.
"""

import re
import secrets
from typing import NamedTuple

_SCRIPT = (
    "set +eux; mark=$1:; shift; "
    "{{ {{ errors=$( ({line}) 2>&1 >&3 3>&-); code=$?; }} 3>&1; "
    r"""printf '\n%s%s\n%s%s.\n' "$mark" "$errors" "$mark" "$code"; }} """
    '| LC_ALL=C sed "s/^/$mark/"'
)


class Result(NamedTuple):
    code: int
    output: bytes
    errors: bytes


class Frame:
    def __init__(self) -> None:
        # The script adds the colon, so that a shell which echoes its command prints no mark.
        self._name = secrets.token_hex(6)
        self._mark = f"{self._name}:".encode()
        self.end = re.compile(rb"%b%b[0-9]+\.\n" % (self._mark, self._mark))
        """What is printed once the command has ended."""

    def command(self, line: str, arguments: list[str]) -> list[str]:
        """The command that runs a line of shell in this frame."""
        return ["/bin/sh", "-c", _SCRIPT.format(line=line), "sh", self._name, *arguments]

    def read(self, printed: bytes) -> Result | None:
        """The command's result, or None if it has not run to its end."""
        if not self.end.search(printed):
            return None
        lines = re.findall(self._mark + rb"(.*\n)", printed)
        output, errors, code = b"".join(lines).split(b"\n" + self._mark)
        return Result(int(code.rstrip(b".\n")), output, errors)
