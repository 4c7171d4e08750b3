"""Finding the scripts that a command names, from its words alone.

A word counts by its place, as the program or as what an interpreter is given to run. So neither
`wc -l train.py` nor `python generate.py --out model.py` names a file that is data or an output.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from posixpath import basename, join, normpath
from string import Template
from typing import NamedTuple

MAX_SCRIPTS = 16
MAX_SHELL_CHARACTERS = 64 << 10
"""So much of a line of shell, or of a batch script, is searched."""

_SUFFIXES = (
    *(".py", ".sh", ".bash", ".zsh", ".R", ".r", ".jl", ".pl", ".rb", ".lua", ".m"),
    *(".js", ".mjs", ".ts"),
)
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?|ipython3?")
_INTERPRETERS = {*_SHELLS, "Rscript", "julia", "perl", "ruby", "lua", "node", "octave"}
_LAUNCHERS = {
    *("torchrun", "accelerate", "deepspeed", "horovodrun", "srun", "mpirun", "mpiexec"),
    *("uv", "poetry", "pipenv", "pixi", "conda", "mamba", "micromamba", "apptainer", "singularity"),
    *("env", "exec", "time", "timeout", "nice", "nohup", "stdbuf", "taskset", "numactl"),
    *("torch.distributed.run", "torch.distributed.launch", "cProfile", "mpi4py"),
}
"""Programs, and modules of Python, that take options of their own and then a command."""
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
_ASSIGNMENT = re.compile(r"\w+=")
_TOKEN = re.compile(
    r"""\#.* | (?P<redirect> [0-9&]?[<>][<>&|]* ) | (?P<separator> [;&|()\n] )
    | (?P<word> (?: [^\s;&|()<>'"\\] | \\. | '[^']*' | "(?:[^"\\]|\\.)*" )++ )""",
    re.VERBOSE,
)


class Script(NamedTuple):
    name: str
    """Its path, from the folder in which the attempt starts."""
    needs_shebang: bool = False
    """Whether it may as well be a compiled program, or data, which only its first line tells."""


def scripts_in(argv: Sequence[str], env: Mapping[bytes, bytes]) -> list[Script]:
    return _distinct(_of_command(argv), env)


def scripts_in_shell(text: str, env: Mapping[bytes, bytes]) -> list[Script]:
    return _distinct(iter(_of_shell(text)), env)


def is_shell(program: str) -> bool:
    return basename(program) in _SHELLS


def _distinct(scripts: Iterator[Script], env: Mapping[bytes, bytes]) -> list[Script]:
    found: dict[str, Script] = {}
    for script in scripts:
        name = normpath(_expanded(script.name, env))
        found.setdefault(name, script._replace(name=name))
        if len(found) == MAX_SCRIPTS:
            break
    return list(found.values())


def _expanded(name: str, env: Mapping[bytes, bytes]) -> str:
    """Fill in `~` and `$NAME`. A variable that the attempt does not start with is left."""
    if "$" not in name and not name.startswith("~/"):
        return name
    template = Template(re.sub("^~/", "$HOME/", name))
    names = (x for x in template.get_identifiers() if x.encode() in env)
    return template.safe_substitute({x: os.fsdecode(env[x.encode()]) for x in names})


def _of_command(words: Sequence[str]) -> Iterator[Script]:
    if not words:
        return
    program = words[0]
    if _is_interpreter(program):
        yield from _of_interpreter(program, words[1:])
        return
    is_launcher = basename(program) in _LAUNCHERS
    if "/" in program and not is_launcher:
        yield Script(program, needs_shebang=not program.endswith(_SUFFIXES))
    if is_launcher:
        yield from _of_launcher(words[1:])
        return
    # Any program may be a wrapper, as in `./with-gpu.sh python train.py`.
    for place, word in enumerate(words[1:-1], 1):
        if _is_interpreter(word) and words[place + 1].endswith(_SUFFIXES) and "/" in program:
            yield Script(words[place + 1])
            return


def _of_launcher(arguments: Sequence[str]) -> Iterator[Script]:
    for place, word in enumerate(arguments):
        if _is_interpreter(word):
            yield from _of_interpreter(word, arguments[place + 1 :])
            return
        if word.endswith(_SUFFIXES) and "=" not in word:
            yield Script(word)
            return
        if word.startswith("./"):
            yield Script(word, needs_shebang=True)
        elif word in ("-m", "--module") and place + 1 < len(arguments):
            yield from _of_module(arguments[place + 1])


def _of_interpreter(program: str, arguments: Sequence[str]) -> Iterator[Script]:
    for place, word in enumerate(arguments):
        rest = arguments[place + 1 :]
        if is_shell(program) and re.fullmatch("-[a-z]*c[a-z]*", word):
            yield from _of_shell(rest[0]) if rest else ()
            return
        if _PYTHON.fullmatch(basename(program)) and re.fullmatch("-[A-Za-z]*m", word) and rest:
            yield from _of_launcher(rest[1:]) if rest[0] in _LAUNCHERS else _of_module(rest[0])
            return
        if not is_shell(program) and re.fullmatch("-|-[A-Za-z]*[ceE]|--eval", word):
            return  # The code is in the next word, or on standard input.
        if not word.startswith("-") and (place == 0 or word.endswith(_SUFFIXES)):
            yield Script(word)
            return


def _of_module(module: str) -> Iterator[Script]:
    """The files that it may be, if it is in the working folder."""
    path = module.replace(".", "/")
    for folder in ("", "src/"):
        yield Script(f"{folder}{path}.py")
        yield Script(f"{folder}{path}/__main__.py")


def _is_interpreter(word: str) -> bool:
    name = basename(word)
    return name in _INTERPRETERS or bool(_PYTHON.fullmatch(name))


@lru_cache(maxsize=16)
def _of_shell(text: str) -> tuple[Script, ...]:
    """What the text itself writes, as in `generate > step.sh; sh step.sh`, is an output."""
    scripts: list[Script] = []
    written = set()
    folder = ""
    for words, targets in _simple_commands(text[:MAX_SHELL_CHARACTERS]):
        written |= {_within(folder, target) for target in targets}
        found: Iterator[Script] | list[Script] = []
        match words:
            case ["cd" | "pushd", *_, path]:
                folder = _within(folder, path)
            case ["source" | ".", path, *_] if path.endswith(_SUFFIXES):
                found = [Script(path)]
            case _:
                found = _of_command(words)
        scripts += (x._replace(name=_within(folder, x.name)) for x in found)
    return tuple(script for script in scripts if script.name not in written)


def _within(folder: str, path: str) -> str:
    return path if path.startswith(("$", "~")) else normpath(join(folder, path))


def _simple_commands(text: str) -> Iterator[tuple[list[str], list[str]]]:
    """The words of each command, from its program on, and the files that it is redirected to."""
    words: list[str] = []
    targets: list[str] = []
    redirect = ""
    for token in _TOKEN.finditer(text.replace("\\\n", "") + "\n"):
        if token["separator"]:
            yield words, targets
            words, targets, redirect = [], [], ""
        elif token["redirect"]:
            redirect = token["redirect"]
        elif (word := token["word"]) and redirect:
            if ">" in redirect:
                targets.append(_unquoted(word))
            redirect = ""
        elif word and (words or not (word in _KEYWORDS or _ASSIGNMENT.match(word))):
            words.append(_unquoted(word))


def _unquoted(word: str) -> str:
    return "".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word
