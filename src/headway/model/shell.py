"""Placeholders in a shell script, filled so that a value is only ever text.

Quoting a value in place is right only outside quotes: in `echo "{line}"` it would hand `$(...)`
to the shell. So a value is assigned to a variable ahead of the script, and the placeholder becomes
a reference to it. A shell never runs what a variable expands to, so even a misjudged context can
only split a value, and cannot execute it. For the reader's sake a plain value is written in place,
unless it could join its neighbours in syntax, as in `{index}>file` or `$run{index}`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headway.model.errors import BadInputError
from headway.model.templates import Row, Template

_PLAIN = rb"[A-Za-z0-9_@%+:,./-]+"
_HOLE = b"\0"
_HERE_DOCUMENT = rb"""<<-?[ \t]*(['"\\]?)(\w+)['"]?"""
_TOKEN = rb"(?s)%s|(?<![^\s;])#[^\n\0]*|\\[^\0]|\$\(\(?|." % _HERE_DOCUMENT
_BARE, _IN_DOUBLE, _IN_SINGLE = b'"${%s}"', b"${%s}", b"'\"${%s}\"'"
# Arithmetic is the one place where some shells do run what a variable expands to.
_IN_ARITHMETIC = b"${%s_?a value in arithmetic is not a number}"
_ARITHMETIC = b"$(("
_JOINS_BEFORE = rb"[$~][\w\0]*\Z|\{[^\s{}]*\Z"
_JOINS_AFTER = rb"[\w\0]*[<>=]"
_RESERVED = rb"case|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"


class _Hole(NamedTuple):
    reference: bytes
    """How a variable is written here to expand to one word."""
    joins: bool
    prefix: bytes = b""


class ShellTemplate(Template):
    def __init__(self, text: bytes, columns: Sequence[str] | None) -> None:
        if _HOLE in text:
            raise BadInputError("The script has a NUL byte, which no command can be given.")
        super().__init__(text, columns)
        self._holes = list(_holes(_HOLE.join(self.literals))) if self.placeholders else []

    def expand(self, index: int, row: Row) -> bytes:
        variables: dict[bytes, bytes] = {}
        words = []
        for placeholder, hole in zip(self.placeholders, self._holes, strict=True):
            word = placeholder.value(index, row)
            if hole.joins or not re.fullmatch(_PLAIN, word) or re.fullmatch(_RESERVED, word):
                word = hole.reference % variables.setdefault(word, b"_v%d" % (len(variables) + 1))
            words.append(hole.prefix + word)
        assignments = (
            b"%s='%s'; " % (name, value.replace(b"'", b"'\\''"))
            for value, name in variables.items()
        )
        return b"".join(assignments) + self._join(words)


def _holes(script: bytes) -> Iterator[_Hole]:
    places = (match.start() for match in re.finditer(_HOLE, script))
    for at, reference in zip(places, _references(script), strict=True):
        before, after = script[:at], script[at + 1 :]
        joins = reference in (_BARE, _IN_DOUBLE) and re.search(_JOINS_BEFORE, before)
        joins = joins or (reference == _BARE and re.match(_JOINS_AFTER, after))
        # A backslash just before it would escape the value's first character, or its reference.
        escaped = reference != _IN_SINGLE and (len(before) - len(before.rstrip(b"\\"))) % 2
        yield _Hole(reference, bool(joins), b"\\" * escaped)


def _references(script: bytes) -> Iterator[bytes]:
    tokens = re.compile(_TOKEN)
    openers = [b""]
    documents: list[re.Match[bytes]] = []
    at = 0
    while token := tokens.match(script, at):
        text, inside = token[0], openers[-1]
        if inside == b"'" or (inside in (b'"', _ARITHMETIC) and text[:1] in b"<#"):
            text = text[:1]  # These take the meaning from what would be a longer token.
        at += len(text)
        if text == _HOLE:
            yield {b"'": _IN_SINGLE, b'"': _IN_DOUBLE, _ARITHMETIC: _IN_ARITHMETIC}.get(
                inside, _BARE
            )
        elif text == (b")" if inside.endswith(b"(") else inside):
            openers.pop()
        elif inside == b"'":
            continue
        elif text in (_ARITHMETIC, b"$(", b"`", b'"'):
            openers += [text] * (1 + (text == _ARITHMETIC))
        elif inside == b'"':
            continue
        elif text in (b"(", b"'"):
            openers.append(inside if inside == _ARITHMETIC else text)
        elif text.startswith(b"<<"):
            documents.append(token)
        elif text == b"\n":
            while documents:
                body = _document_body(script[at:], documents.pop(0))
                at += len(body)
                yield from [_IN_DOUBLE] * body.count(_HOLE)


def _document_body(rest: bytes, opening: re.Match[bytes]) -> bytes:
    end = re.search(rb"(?m)^\t*%s$" % opening[2], rest)
    body = rest[: end.end()] if end else rest
    if opening[1] and _HOLE in body:
        name = opening[2].decode()
        raise BadInputError(
            f"A placeholder cannot be filled inside a quoted here-document. Write <<{name}."
        )
    return body
