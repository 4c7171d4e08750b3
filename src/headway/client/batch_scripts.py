"""Catching a script that was written for `sbatch`, and would go wrong as a plain command."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple

from headway.model.errors import BadInputError
from headway.model.requests import Submission, to_bytes
from headway.model.text import decode
from headway.model.units import listed

_MAX_SCRIPT_BYTES = 128 << 10
_COMPILED_PROGRAM = b"\x7fELF"
_MAX_COMMAND_LINES = 100
_NEEDS = ("cpus", "memory", "gpus", "gpu_memory", "resources", "nodes", "exclusive", "time")

_SHELLS = r"(ba|da|k|z|t?c)?sh"
_INTERPRETERS = _SHELLS + r"|source|\.|python[0-9.]*|Rscript|perl|julia"
_WRAPPERS = r"env|exec|time|timeout|nice|nohup|stdbuf|command|if|then|else|do|while|until|!|\{"
_BEFORE_PROGRAM = rf"(.*/)?({_WRAPPERS})|\w+=.*|-.*|[0-9.]+[smhd]?"
_SEPARATORS = "();|&\n"

_NAME = r"(SLURMD?_[A-Z0-9_]+)\b"
_READS = (
    rf"\${_NAME}",
    rf"\$\{{#?{_NAME}(?!:?[-=+])",
    rf"\bprintenv\s+{_NAME}",
    rf"""(?i:environ|environ\.get|getenv|\bENV)[\[({{]\s*["']?{_NAME}["']?\s*[\])}}]""",
)
_SETTINGS = (
    rf"(?:^|[;&|(]|\b(?:then|else|do|env|export|local|declare(?: -\w+)?)\s)\s*{_NAME}=",
    rf"\$\{{{_NAME}:?=",
    rf"\bfor\s+{_NAME}\s+in\b",
)


class _Run(NamedTuple):
    """A file that a command runs: as it is written there, and from which folder."""

    name: str
    folder: str


def check_batch_scripts(submission: Submission) -> Iterator[str]:
    """Refuse a command that would run a script with `#SBATCH` lines wrongly, or else warn of it."""
    argv = [os.fsdecode(to_bytes(word)) for word in submission.argv]
    cwd = os.fsdecode(to_bytes(submission.cwd))
    lines = [" ".join(argv)] if submission.shell else []
    if submission.scripts:
        rows = (submission.rows or [])[:_MAX_COMMAND_LINES]
        lines = [os.fsdecode(to_bytes(row[0])) for row in rows]
    runs = [run for line in lines for run in _runs_of_line(line, cwd)]
    if not submission.shell:
        runs += _runs_of_command(argv, cwd)
    given = {*submission.env, *re.findall(rf"\b{_NAME}=", " ".join([*argv, *lines]))}
    for name, folder in dict.fromkeys(runs):
        text = _read_script(os.path.join(folder, name))
        if not _has_directives(text):
            continue
        remedy = f"Submit it with `headway slurm sbatch {shlex.quote(name)}`"
        if empty := [each for each in _variables_needed(text) if each not in given]:
            raise BadInputError(
                f"{name} is a Slurm script, and reads {listed(empty, 3)}, which would be empty. "
                f"{remedy}, or give each with --env."
            )
        if not (submission.per_task or any(getattr(submission, need) for need in _NEEDS)):
            raise BadInputError(
                f"{name} is a Slurm script, and its #SBATCH lines would be ignored. {remedy}, "
                "or give its needs as options: --cpus, --memory, --gpus, --time."
            )
        yield f"The #SBATCH lines in {name} are ignored. `headway slurm sbatch` reads them."


# Which files a command runs


def _runs_of_line(line: str, folder: str) -> Iterator[_Run]:
    for words in _simple_commands(line):
        if words[0] == "cd" and len(words) == 2:
            folder = os.path.join(folder, words[1])
        yield from _runs_of_command(words, folder)


def _simple_commands(line: str) -> list[list[str]]:
    """The words of each command in a line of shell, as far as it can be read."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    commands: list[list[str]] = [[]]
    with suppress(ValueError):
        for word in lexer:
            if word.strip(_SEPARATORS):
                commands[-1].append(os.path.expanduser(word))
            else:
                commands.append([])
    return [words for words in commands if words]


def _runs_of_command(words: Sequence[str], folder: str) -> Iterator[_Run]:
    """The program, or the script of an interpreter. What `cat` or `sbatch` is given is not run."""
    program, *arguments = [*dropwhile(re.compile(_BEFORE_PROGRAM).fullmatch, words)] or [""]
    if not re.fullmatch(_INTERPRETERS, kind := os.path.basename(program)):
        yield _Run(program, folder)
        return
    for previous, word in zip(["", *arguments], arguments, strict=False):
        if word.startswith(("-", "+")) or re.fullmatch(r"[-+][a-z]*[oO]", previous):
            continue
        if re.fullmatch(_SHELLS, kind) and re.fullmatch(r"-[a-z]*c[a-z]*", previous):
            yield from _runs_of_line(word, folder)
        else:
            yield _Run(word, folder)
        return


# What a script says


def _read_script(path: str) -> str:
    """The start of a regular file, or nothing if it is no text."""
    with suppress(OSError, ValueError, BadInputError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                if not file.peek().startswith(_COMPILED_PROGRAM):
                    return decode(file.read(_MAX_SCRIPT_BYTES), path, errors="replace")
    return ""


def _has_directives(text: str) -> bool:
    """Whether it has `#SBATCH` lines of its own, and not only those of a script that it writes."""
    for line in text.split("\n") if "#SBATCH" in text else ():
        if re.match(r"\s*#SBATCH\s", line):
            return True
        if not line.lstrip().startswith("#") and re.search("#!|<<|\"\"\"|'''", line):
            break
    return False


def _variables_needed(text: str) -> list[str]:
    """The variables of Slurm that it reads with no default, and does not set itself."""
    read: list[str] = []
    own: set[str] = set()
    for line in text.split("\n"):
        if "SLURM" in line:
            code = _without_comment(line)
            reads = [name for pattern in _READS for name in re.findall(pattern, code)]
            for arithmetic in re.findall(r"\(\(.*\)\)", code):
                reads += re.findall(rf"(?<![\w{{$]){_NAME}", arithmetic)
            own |= {name for pattern in _SETTINGS for name in re.findall(pattern, code)} - {*reads}
            read += reads
    return [name for name in dict.fromkeys(read) if name not in own]


def _without_comment(line: str) -> str:
    for token in re.finditer(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|(?<!\S)#""", line):
        if token[0] == "#":
            return line[: token.start()]
    return line
