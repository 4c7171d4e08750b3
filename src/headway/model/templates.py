"""Placeholders such as `{index}` and `{file:stem}`. All other braces are left alone."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from posixpath import basename, dirname, splitext
from typing import NamedTuple

from headway.model.errors import BadInputError

Row = Sequence[bytes]

# `${name}` is the shell's, and `{name: .x}` is jq's.
BRACES = rb"(?<!\$)\{([^{}]*?)(?::([^{}\s:]*))?\}"
JOB = "job"
"""The placeholder for a job's number, in the names of its files."""

INDEX_COLUMN = -1
"""The column of `{index}`, where that is the task's own index and not a value of its row."""


def _name(path: bytes) -> bytes:
    return basename(path.rstrip(b"/"))


MODIFIERS: dict[bytes | None, Callable[[bytes], bytes]] = {
    None: lambda value: value,
    b"name": _name,
    b"stem": lambda path: splitext(_name(path))[0],
    b"dir": lambda path: dirname(path.rstrip(b"/") or path) or b".",
}


def fold(name: str) -> str:
    """The form in which names are compared: case and the spelling of accents do not count."""
    return unicodedata.normalize("NFC", name).casefold()


def placeholder_names(columns: Sequence[str]) -> dict[str, int]:
    """Each name that a sweep fills in, and its column. A column may take the name `index`."""
    named = {fold(name): number for number, name in enumerate(columns) if name}
    return {"index": INDEX_COLUMN} | named


class Placeholder(NamedTuple):
    column: int
    modifier: bytes | None

    def value(self, index: int, row: Row) -> bytes:
        whole = b"%d" % index if self.column == INDEX_COLUMN else row[self.column]
        return MODIFIERS[self.modifier](whole)


class Template:
    """A text cut at its placeholders: `literals` has one more item than `placeholders`."""

    def __init__(
        self, text: bytes, columns: Sequence[str] | None, literal: Collection[str] = ()
    ) -> None:
        """Without `columns`, the job is no sweep and has no placeholders.

        The words in `literal` stay as text, even in braces.
        """
        self.text = text
        self.literals: list[bytes] = []
        self.placeholders: list[Placeholder] = []
        done = 0
        if columns is not None and b"{" in text:
            names = placeholder_names(columns)
            for word in literal:
                names.pop(fold(word), None)
            for match in re.finditer(BRACES, text):
                if placeholder := _placeholder(match, names):
                    self.literals.append(text[done : match.start()])
                    self.placeholders.append(placeholder)
                    done = match.end()
        self.literals.append(text[done:])

    @property
    def has_index(self) -> bool:
        """Whether the text has `{index}`, and so is sure to differ from task to task."""
        return Placeholder(INDEX_COLUMN, None) in self.placeholders

    @property
    def columns(self) -> set[int]:
        return {placeholder.column for placeholder in self.placeholders}

    def expand(self, index: int, row: Row) -> bytes:
        if not self.placeholders:
            return self.text
        return self._join([placeholder.value(index, row) for placeholder in self.placeholders])

    def _join(self, values: list[bytes]) -> bytes:
        parts = [b""] * (len(self.literals) + len(values))
        parts[::2] = self.literals
        parts[1::2] = values
        return b"".join(parts)


def _placeholder(match: re.Match[bytes], names: dict[str, int]) -> Placeholder | None:
    inside = match[0][1:-1].decode(errors="replace")
    if (column := names.get(fold(inside))) is not None:
        return Placeholder(column, None)
    name = match[1].decode(errors="replace")
    if (column := names.get(fold(name))) is None:
        return None
    if match[2] not in MODIFIERS:
        raise BadInputError(
            f"{{{inside}}} has an unknown modifier. "
            f"Use {{{name}}}, {{{name}:stem}}, {{{name}:name}} or {{{name}:dir}}."
        )
    return Placeholder(column, match[2])
