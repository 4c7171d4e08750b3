"""Placeholders in a shell script, filled so that a value is only ever text.

Quoting a value in place is right only outside quotes: in `echo "{line}"` it would hand `$(...)`
to the shell. So a value is assigned to a variable ahead of the script, and the placeholder becomes
a reference to it. For the reader's sake a plain value is written in place, unless it could join
its neighbours in syntax, as in `{index}>file` or `$run{index}`.

A shell does not run what a variable expands to, with one exception: where bash wants a number or
a variable's name, it evaluates `a[$(command)]`. So a placeholder in arithmetic takes only a number.
A value can also get there through the script's own variables, so a script that has any arithmetic
does not start with a value of that form.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from headway.model.errors import BadInputError
from headway.model.templates import Row, Template

_HOLE = b"\0"
_NEIGHBOURHOOD_BYTES = 200

_PLAIN = rb"[A-Za-z0-9_@%+:,./-]+"
_NUMBER = rb"[+-]?[0-9][0-9A-Za-z]*"
_RESERVED = (
    rb"case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"
)
_JOINS_BEFORE = rb"[$~][\w\0]*\Z|\{\S*\Z"
_JOINS_AFTER = rb"[\w\0]*(?:[<>=\[]|\+=)"

_COMPARISON = rb"\s-(?:eq|ne|lt|le|gt|ge)\s"
_SUBSTRING = rb"\$\{(?:\w+(?:\[[^\]]*\])?|[@*]):(?![-=+?])"
_INTEGER_COMMAND = rb"(?<![^\s;&|(])(?:let|(?:declare|typeset|local)\s+-\w*i\w*)\s"
_NAME_ARGUMENT = (
    rb"(?<![^\s;&|(])(?:-v|(?:read|unset|declare|typeset|local)(?:\s+-\w+)*)\s+[\"']?\0"
)
_EVALUATES = b"|".join(
    (
        rb"\(\(|\$\[|\w\[|\$\{!|(?:declare|typeset|local)\s+-\w*n|\[\[.*" + _COMPARISON,
        _SUBSTRING,
        _INTEGER_COMMAND,
        _NAME_ARGUMENT,
    )
)
_SUBSCRIPT_WITH_COMMAND = rb"(?s)\w\[.*(?:[$<>]\(|\$\{|`)"
_REFUSAL = (
    b"echo 'headway: a value has the form name[$(command)], which bash would run in this "
    b"script, so the task was not started. Pass it without --shell.' >&2; exit 2"
)

_HERE_DOCUMENT = rb"""<<-?[ \t]*(['"\\]?)(\w+)['"]?"""
_TOKEN = b"|".join(
    (
        rb"(?s)<<<|" + _HERE_DOCUMENT,
        rb"(?<![^\s;])#[^\n\0]*",
        rb"\\[^\0]",
        rb"\$\(\(|\$[({\[']|\(\(",
        rb"(?<![^\s;&|(])\[\[(?=\s)|(?<=\s)\]\]",
        rb".",
    )
)
_CLOSER = {
    b"(": b")",
    b"$(": b")",
    b"((": b")",
    b"${": b"}",
    b"$[": b"]",
    b"[[": b"]]",
    b"$'": b"'",
    b"'": b"'",
    b'"': b'"',
    b"`": b"`",
}
_EXPANSIONS = (b"$(", b"${", b"$[", b"`")


class _Quoting(Enum):
    """How to write an expansion in each kind of quotes, so that it gives one word."""

    NONE = b'"%s"'
    DOUBLE = b"%s"
    SINGLE = b"'\"%s\"'"
    ANSI_C = b"'\"%s\"$'"


_QUOTING_INSIDE = {
    b"'": _Quoting.SINGLE,
    b"$'": _Quoting.ANSI_C,
    b'"': _Quoting.DOUBLE,
    b"((": _Quoting.DOUBLE,
    b"$[": _Quoting.DOUBLE,
}


class _Hole(NamedTuple):
    quoting: _Quoting
    in_place: bytes | None
    """The pattern of the values that may be written here as they are, if any may."""
    numeric: bool
    escaped: bool
    """A backslash just before it would escape the value's first character, or its reference."""


class ShellTemplate(Template):
    def __init__(
        self, text: bytes, columns: Sequence[str] | None, literal: Collection[str] = ()
    ) -> None:
        if _HOLE in text:
            raise BadInputError("The script has a NUL byte, which no command can be given.")
        super().__init__(text, columns, literal)
        script = _HOLE.join(self.literals) if self.placeholders else b""
        self._holes = list(_holes(script))
        self._evaluates = bool(re.search(_EVALUATES, script))

    def expand(self, index: int, row: Row) -> bytes:
        variables: dict[bytes, bytes] = {}
        words = []
        for placeholder, hole in zip(self.placeholders, self._holes, strict=True):
            word = placeholder.value(index, row)
            if self._evaluates and re.search(_SUBSCRIPT_WITH_COMMAND, word):
                return _REFUSAL
            if not _fits_in_place(word, hole):
                name = variables.setdefault(word, b"_v%d" % (len(variables) + 1))
                if hole.numeric and not re.fullmatch(_NUMBER, word):
                    name += b"_?a value in arithmetic is not a number"
                word = hole.quoting.value % (b"${%s}" % name)
            words.append(b"\\" + word if hole.escaped else word)
        assignments = (
            b"%s='%s'; " % (name, value.replace(b"'", b"'\\''"))
            for value, name in variables.items()
        )
        return b"".join(assignments) + self._join(words)


def _fits_in_place(value: bytes, hole: _Hole) -> bool:
    if hole.in_place is None or re.fullmatch(_RESERVED, value):
        return False
    return bool(re.fullmatch(hole.in_place, value))


def _holes(script: bytes) -> Iterator[_Hole]:
    has_maps = bool(re.search(rb"(?:declare|typeset|local)\s+-\w*A", script))
    places = (match.start() for match in re.finditer(_HOLE, script))
    for at, openers in zip(places, _contexts(script), strict=True):
        before = script[max(at - _NEIGHBOURHOOD_BYTES, 0) : at]
        after = script[at + 1 : at + 1 + _NEIGHBOURHOOD_BYTES]
        quoting = _QUOTING_INSIDE.get(openers[-1], _Quoting.NONE)
        construct = next(x for x in reversed(openers) if x not in (b"'", b"$'", b'"'))
        numeric = _wants_number(construct, before, after, has_maps)
        backslashes = len(before) - len(before.rstrip(b"\\"))
        escaped = quoting is not _Quoting.SINGLE and backslashes % 2 == 1

        in_place: bytes | None = _NUMBER if numeric else _PLAIN
        if quoting is _Quoting.NONE and _bounds_a_sequence(before, after):
            in_place = rb"-?[0-9]+"  # Bash expands {1..5} before it does variables.
        elif construct in (b"[[", b"${") and not numeric:
            in_place = None  # It could be an operator there, or a part of a pattern.
        elif _joins(quoting, before, after):
            in_place = None
        yield _Hole(quoting, in_place, numeric, escaped)


def _joins(quoting: _Quoting, before: bytes, after: bytes) -> bool:
    if quoting is _Quoting.SINGLE:
        return False
    if quoting is _Quoting.ANSI_C or re.search(_JOINS_BEFORE, before):
        return True
    return quoting is _Quoting.NONE and bool(re.match(_JOINS_AFTER, after))


def _bounds_a_sequence(before: bytes, after: bytes) -> bool:
    if opening := re.search(rb"(?<!\$)\{[-0-9.\0]*\Z", before):
        return bool(re.match(rb"\{[-0-9\0]+\.\.[-0-9.\0]+\}", opening[0] + _HOLE + after))
    return False


def _wants_number(construct: bytes, before: bytes, after: bytes, has_maps: bool) -> bool:
    if construct in (b"((", b"$["):
        return True
    if construct == b"[[":
        is_right = re.search(_COMPARISON + rb"\s*\S*\Z", before)
        return bool(is_right or re.match(rb"\S*\s*" + _COMPARISON, after))
    if construct == b"${":
        if re.search(_SUBSTRING + rb"[^}]*\Z", before):
            return True
        return not has_maps and bool(re.search(rb"\$\{[#!]?\w+\[[^\]]*\Z", before))
    return bool(re.search(rb"(?:\A|[\n;&|(])\s*" + _INTEGER_COMMAND + rb"[^\n;&|]*\Z", before))


def _contexts(script: bytes) -> Iterator[tuple[bytes, ...]]:
    """For each hole, the quotes and brackets that are open around it, the innermost last."""
    tokens = re.compile(_TOKEN)
    openers = [b""]
    documents: list[re.Match[bytes]] = []
    at = 0
    while token := tokens.match(script, at):
        text, inside = token[0], openers[-1]
        if _is_inert(text, inside):
            text = text[:1]
        at += len(text)
        if text == _HOLE:
            yield tuple(openers)
        elif text == _CLOSER.get(inside):
            openers.pop()
        elif inside in (b"'", b"$'"):
            continue
        elif text in (b"$((", b"(("):
            openers += [b"((", b"(("]  # Each closing bracket takes one off.
        elif text in _EXPANSIONS:
            openers.append(text)
        elif inside == b'"' or (text == b"'" and openers[-2:] == [b'"', b"${"]):
            continue
        elif text == b"(" and inside in (b"((", b"[["):
            if inside == b"((":
                openers.append(inside)
        elif text in _CLOSER:
            openers.append(text)
        elif token[2] and text == token[0]:
            documents.append(token)
        elif text == b"\n":
            while documents:
                body = _document_body(script[at:], documents.pop(0))
                at += len(body)
                yield from _contexts(b'"' + body.replace(b'"', b"_"))


def _is_inert(token: bytes, inside: bytes) -> bool:
    """Whether what is open takes the meaning from a token, so that only its first byte counts."""
    if inside == b"'":
        return True
    if inside == b"$'":
        return not token.startswith(b"\\")
    if inside == b'"':
        return token.startswith((b"<", b"#", b"(", b"$'"))
    return inside in (b"((", b"$[", b"${") and token.startswith((b"<", b"#"))


def _document_body(rest: bytes, opening: re.Match[bytes]) -> bytes:
    end = re.search(rb"(?m)^\t*%s$" % opening[2], rest)
    body = rest[: end.end()] if end else rest
    if opening[1] and _HOLE in body:
        name = opening[2].decode()
        raise BadInputError(
            f"A placeholder cannot be filled inside a quoted here-document. Write <<{name}."
        )
    return body
