"""Refusing a submission whose placeholders would not be filled as its author meant."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from headway.model.commands import Command
from headway.model.errors import BadInputError
from headway.model.templates import BRACES, JOB, MODIFIERS, fold, placeholder_names
from headway.model.units import listed

_WORD = r"\w+(?:[.-]\w+)*"
_AWK_STATEMENT = r"(break|continue|delete|exit|getline|next|nextfile|printf?|return)( .*)?"
_LIKE_JOB = rb"(?i)(?<!\$)\{(job[ _.-]?(?:id|no|number))\}"
# In a name that was taken from a URL, %A9 is a byte.
_SLURM_PATTERN = rb"%(?:10|0?[0-9])?(?:[jJ]|[Aa](?![0-9A-Fa-f])|x(?![0-9A-Za-z]))"
_COLUMNS_LISTED = 30


def check_placeholders(command: Command) -> None:
    paths = [*command.file_options()]
    if (
        not command.placeholders
    ):  # The files of its output are patterns, which have their own check.
        paths = [(option, path) for option, path in paths if option not in ("--stdout", "--stderr")]
    for option, path in paths:
        _check_for_slurm(option, path, command.literal)
        for name in re.findall(_LIKE_JOB, path) if command.columns is None else ():
            if fold(name.decode()) not in map(fold, command.literal):
                raise BadInputError(f"{option} has {{{name.decode()}}}. Write {{job}}.")
    if command.columns is None:
        return
    known = placeholder_names(command.columns)
    literal = {fold(word) for word in command.literal}
    texts = (*command.argv, *(command.env[name] for name in command.env_stated))
    for text in texts if command.placeholders else ():
        _check_known(text, command.columns, {*known, *literal})
    for amount in command.per_task.values():
        _check_known(amount.encode(), command.columns, {*known, *literal})
    for _, path in paths:
        _check_known(path, command.columns, {*known, *literal, JOB})


def _check_for_slurm(option: str, path: bytes, literal: Collection[str]) -> None:
    for pattern in (found.decode() for found in re.findall(_SLURM_PATTERN, path)):
        if pattern not in literal:
            ours = {"a": "{index}", "x": "the job's name"}.get(pattern[-1], "{job}")
            raise BadInputError(
                f"{option} has Slurm's {pattern}, which is not filled in. Write {ours}. "
                f"If it is meant as text, add --literal {pattern}."
            )


def _check_known(text: bytes, columns: tuple[str, ...], known: set[str]) -> None:
    for braces, name in _names_in_braces(text):
        if fold(name) in known or fold(braces[1:-1]) in known:
            continue
        close = get_close_matches(fold(name).strip(), placeholder_names(columns), 1, 0.7)
        # Anything else in braces is another language's, unless it nearly names a column.
        if _is_word(name) or (close and (" " in close[0] or fold(name).strip() == close[0])):
            raise BadInputError(_explain(braces, name, columns, close))


def _names_in_braces(text: bytes) -> Iterator[tuple[str, str]]:
    """Each pair of braces that could be a placeholder, and the name in it. `%{name}` is curl's."""
    for match in re.finditer(BRACES, text):
        if match[2] in MODIFIERS and text[match.start() - 1 : match.start()] != b"%":
            yield match[0].decode(errors="replace"), match[1].decode(errors="replace")


def _is_word(name: str) -> bool:
    """Or a few, as a column's name may be."""
    if re.fullmatch(_AWK_STATEMENT, name) or not any(map(str.isalpha, name)):
        return False
    return bool(re.fullmatch(f"{_WORD}(?: {_WORD}){{0,2}}", name))


def _explain(braces: str, name: str, columns: tuple[str, ...], close: list[str]) -> str:
    names = [f"{{{column}}}" for column in dict.fromkeys((*columns, "index")) if column]
    hint = ""
    if fold(name) == JOB:
        hint = " {job} is filled in only in the names of files: a command has $HEADWAY_JOB_ID."
    elif close:
        hint = f" Did you mean {{{close[0]}}}?"
    word = repr(name) if " " in name else name
    return (
        f"{braces} is not a placeholder of this sweep, which has {listed(names, _COLUMNS_LISTED)}."
        f"{hint} If it is meant as text, add --literal {word}."
    )
