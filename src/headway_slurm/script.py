"""A batch script: finding it, checking it, and reading its `#SBATCH` directives."""

import os
import re
import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from warnings import warn

from headway import HeadwayWarning
from headway_slurm.errors import BAD_USAGE, SlurmError
from headway_slurm.getopt import parse, unsupported
from headway_slurm.options import HETEROGENEOUS, SBATCH

MAX_BYTES = 4 << 20
"""Slurm's own default, `max_script_size`."""

_POOL_WORKERS = re.compile(rb"distributed\.cli\.dask_worker|process_worker_pool\.py")
"""The commands by which dask-jobqueue and Parsl start their workers."""

_NO_INTERPRETER = (
    "This does not look like a batch script.  The first\n"
    "line must start with #! followed by the path to an interpreter.\n"
    "For instance: #!/bin/sh"
)


def find(name: str) -> str:
    """A script's full path. One that is not in the current folder may be on PATH."""
    folders = [""] if "/" in name else ["", *os.get_exec_path()]
    paths = (os.path.join(folder, name) for folder in folders)
    return os.path.abspath(next(filter(os.path.exists, paths), name))


def read(name: str | None) -> bytes:
    """The script of this name, or else standard input."""
    if name is None:
        return _checked(sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"")
    try:
        with open(name if "/" in name else find(name), "rb") as file:
            return _checked(file.read(MAX_BYTES + 1))
    except FileNotFoundError:
        raise SlurmError(f"Unable to open file {name}") from None
    except OSError as error:
        raise SlurmError(f"Unable to open file {name}: {error.strerror}") from None


def wrap(command: str) -> bytes:
    return b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n%s\n" % os.fsencode(command)


def directives(script: bytes, *, ignore_pbs: bool = False) -> list[tuple[str, str]]:
    """The options in the comments before the first command, as `Parsed.options` has them."""
    lines = os.fsdecode(script).split("\n")
    is_command = (bool(re.match(r"\s*[^#\s]", line, re.ASCII)) for line in lines)
    end = next((number for number, found in enumerate(is_command) if found), len(lines))
    words = [
        word
        for number, line in enumerate(lines[:end], 1)
        if (start := re.match(r"#SBATCH|#SLURM(?=\s+-)", line))
        for word in _words(line[start.end() :], number)
    ]
    parsed = parse(words, SBATCH)
    if parsed.operands:
        raise _stray(parsed.operands[0])
    options = [(name, value) for name, value in parsed.options if name != "wrap"]
    if not (ignore_pbs or "ignore-pbs" in dict(options)):
        _check_other_systems(lines[:end], has_own=bool(options))
    _warn_of_late_directive(lines, end)
    return options


def starts_pool_worker(script: bytes) -> bool:
    """Such a worker is given up, with its tasks and results, if it is silent for minutes."""
    return bool(_POOL_WORKERS.search(script))


def _checked(script: bytes) -> bytes:
    if not script:
        raise SlurmError("Batch script is empty!")
    if len(script) > MAX_BYTES:
        raise SlurmError(f"Batch script is larger than {MAX_BYTES >> 20}M. Put its data in a file.")
    if script.isspace():
        raise SlurmError("Batch script contains only whitespace!")
    if script.startswith((BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE)):
        raise SlurmError(
            f"{_NO_INTERPRETER}\n"
            "This one starts with a byte order mark (BOM). Save it as UTF-8 without one."
        )
    if not script.startswith(b"#!"):
        raise SlurmError(_NO_INTERPRETER)
    if b"\0" in script:
        raise SlurmError(
            "The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'."
        )
    if b"\r\n" in script:
        raise SlurmError(
            "Batch script contains DOS line breaks (\\r\\n)\n"
            "instead of expected UNIX line breaks (\\n)."
        )
    if b"\r" in script.partition(b"\n")[0]:
        raise SlurmError(
            "Batch script contains old Mac line breaks (\\r)\n"
            "instead of expected UNIX line breaks (\\n)."
        )
    return script


def _words(text: str, line: int) -> Iterator[str]:
    """Split a directive. A `#` outside quotes ends it, and a backslash protects no space."""
    word: str | None = None
    quote = ""
    for token in re.findall(r"\\\S|.", text, re.ASCII):
        if token == quote:
            quote = ""
        elif token.startswith("\\"):
            word = (word or "") + token[1:] if token[1:] else word
        elif quote:
            word = (word or "") + token
        elif token in "'\"":
            word, quote = word or "", token
        elif token == "#":
            break
        elif token not in " \t\r\v\f":
            word = (word or "") + token
        elif word is not None:
            yield word
            word = None
    if quote:
        raise SlurmError(f"line {line}: Unmatched `{quote}` in [{text}]")
    if word is not None:
        yield word


def _stray(word: str) -> SlurmError:
    if word.lower() in ("hetjob", "packjob"):
        return unsupported(f"#SBATCH {word}", HETEROGENEOUS)
    message = f"Invalid directive found in batch script: {word}"
    if odd := re.search(r"[^\0-\x7f]", word):
        message += f"\nIt has the character {odd[0]!a}, as text from a web page may. Retype it."
    return SlurmError(message, BAD_USAGE)


def _check_other_systems(header: list[str], has_own: bool) -> None:
    """Slurm would translate these, so a job that has no others would lose all its terms."""
    found = next((x for line in header if (x := re.match(r"#(PBS|BSUB)(?=\s+-)", line))), None)
    if found and not has_own:
        raise unsupported(found[0], "write its options as #SBATCH, or add --ignore-pbs")
    if found:
        warn(HeadwayWarning(f"Only the #SBATCH lines are read, and not {found[0]}."), stacklevel=1)


def _warn_of_late_directive(lines: list[str], first_command: int) -> None:
    for number, line in enumerate(lines[first_command:], first_command + 1):
        if "<<" in line or "#!" in line:  # What follows may be another job's script.
            return
        if re.match(r"#SBATCH\s+-", line):
            text = f"Line {number} is ignored: directives end at line {first_command + 1}, "
            warn(HeadwayWarning(f"{text}which has the first command."), stacklevel=1)
            return
