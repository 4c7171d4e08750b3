"""Finding the scripts that a command names, from its words alone.

A word counts by its place, as the program or as what an interpreter is given to run. So neither
`wc -l train.py` nor `python generate.py --out model.py` names a file that is data or an output.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from posixpath import basename, join, normpath
from string import Template
from typing import NamedTuple

MAX_SCRIPTS = 16
MAX_SHELL_CHARACTERS = 64 << 10
"""So much of a line of shell, or of a batch script, is searched."""

_MAX_WORDS_BEFORE_SCRIPT = 200
_SUFFIXES = (
    *(".py", ".sh", ".bash", ".zsh", ".R", ".r", ".jl", ".pl", ".rb", ".lua", ".m"),
    *(".js", ".mjs", ".ts"),
)
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?|ipython3?")
_PYTHON_CODE, _CODE = "-|-[A-Za-z]*c", "-|-[A-Za-z]*[eE]|--eval"
"""The options by which code comes from the next word, or from standard input."""
_INTERPRETERS = {*_SHELLS, "Rscript", "julia", "perl", "ruby", "lua", "node", "octave"}
_PYTHON_LAUNCHERS = {
    *("torchrun", "accelerate", "deepspeed"),
    *("torch.distributed.run", "torch.distributed.launch", "cProfile", "mpi4py"),
}
"""Programs and modules that take options of their own, and then a script or `-m` and a module."""
_WRAPPERS = {
    *("srun", "mpirun", "mpiexec", "uv", "poetry", "pipenv", "pixi", "conda", "micromamba"),
    *("apptainer", "singularity", "env", "exec", "time", "timeout", "nice", "nohup", "taskset"),
}
"""Programs that take options of their own, and then any command."""
_PRINTERS = {"echo", "printf", "grep"}
_COPIERS = {"cp", "mv", "ln", "tee", "sed"}
"""Programs that write, or may write, the file in their last word."""
_OUTPUT_OPTIONS = {"-o", "--out", "--output"}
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
    return _distinct(_of_shell(text), env)


def is_shell(program: str) -> bool:
    return basename(program) in _SHELLS


def _distinct(scripts: Iterable[Script], env: Mapping[bytes, bytes]) -> list[Script]:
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
    """Any program may pass its arguments on, as in `./with-gpu.sh python train.py`."""
    if not words or words[0] in _PRINTERS:
        return
    is_wrapped = basename(words[0]) in _WRAPPERS
    for place, word in enumerate(words[:_MAX_WORDS_BEFORE_SCRIPT]):
        name = basename(word)
        if name in _PYTHON_LAUNCHERS:
            yield from _of_python_launcher(words[place + 1 :])
            return
        if name in _INTERPRETERS or _PYTHON.fullmatch(name):
            yield from _of_interpreter(name, words[place + 1 :], is_sure=is_wrapped or place == 0)
            return
        if place == 0:
            is_program = "/" in word and not is_wrapped
        else:
            is_program = is_wrapped and (word.startswith("./") or _is_run(word, words[place - 1]))
        if is_program:
            yield Script(word, needs_shebang=not word.endswith(_SUFFIXES))
            is_wrapped = False


def _is_run(word: str, before: str) -> bool:
    """Whether a word after a wrapper is a script to run, and not the argument of some program."""
    may_follow = before in _WRAPPERS or before == "run" or before[-1:].isdigit() or "=" in before
    return may_follow and word.endswith(_SUFFIXES) and "=" not in word


def _of_python_launcher(arguments: Sequence[str]) -> Iterator[Script]:
    for before, word in pairwise(["", *arguments]):
        if before in ("-m", "--module"):
            yield from _of_module(word)
            return
        if word.endswith(_SUFFIXES) and "=" not in word:
            yield Script(word)
            return


def _of_interpreter(name: str, arguments: Sequence[str], is_sure: bool) -> Iterator[Script]:
    """If it `is_sure` to be run, its first argument is a script even without a usual suffix."""
    is_python = bool(_PYTHON.fullmatch(name))
    for place, (word, following) in enumerate(pairwise([*arguments, ""])):
        if name in _SHELLS and re.fullmatch("-[a-z]*c[a-z]*", word):
            yield from _of_shell(following)
        elif is_python and re.fullmatch("-[A-Za-z]*m", word) and following in _PYTHON_LAUNCHERS:
            yield from _of_python_launcher(arguments[place + 2 :])
        elif is_python and re.fullmatch("-[A-Za-z]*m", word):
            yield from _of_module(following)
        elif name not in _SHELLS and re.fullmatch(_PYTHON_CODE if is_python else _CODE, word):
            pass
        elif not word.startswith("-") and (word.endswith(_SUFFIXES) or (is_sure and place == 0)):
            yield Script(word)
        else:
            continue
        return


def _of_module(module: str) -> Iterator[Script]:
    """The files that it may be, if it is in the working folder."""
    path = module.replace(".", "/")
    for folder in ("", "src/"):
        yield Script(f"{folder}{path}.py")
        yield Script(f"{folder}{path}/__main__.py")


@lru_cache(maxsize=16)
def _of_shell(text: str) -> tuple[Script, ...]:
    """What the text itself writes, as in `generate > step.sh; sh step.sh`, is an output."""
    scripts: list[Script] = []
    written = set()
    folders = [""]  # That of each subshell that is open, the innermost last.
    for words, targets, separator in _simple_commands(text[:MAX_SHELL_CHARACTERS]):
        folder = folders[-1]
        written |= {_within(folder, path) for path in (*targets, *_outputs_among(words))}
        match words:
            case ["cd" | "pushd", *_, path]:
                folders[-1] = _within(folder, path)
            case ["source" | ".", path, *_] if path.endswith(_SUFFIXES):
                scripts.append(Script(_within(folder, path)))
            case _:
                scripts += (x._replace(name=_within(folder, x.name)) for x in _of_command(words))
        if separator == "(":
            folders.append(folders[-1])
        elif separator == ")" and len(folders) > 1:
            folders.pop()
    return tuple(script for script in scripts if script.name not in written)


def _outputs_among(words: list[str]) -> list[str]:
    if words and words[0] in _COPIERS:
        return words[-1:]
    return [word for before, word in pairwise(words) if before in _OUTPUT_OPTIONS]


def _within(folder: str, path: str) -> str:
    return path if path.startswith(("$", "~")) else normpath(join(folder, path))


def _simple_commands(text: str) -> Iterator[tuple[list[str], list[str], str]]:
    """Each command's words from its program on, the files that it writes by `>`, and its end."""
    words: list[str] = []
    targets: list[str] = []
    redirect = ""
    for token in _TOKEN.finditer(text.replace("\\\n", "") + "\n"):
        if token["separator"]:
            yield words, targets, token["separator"]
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
