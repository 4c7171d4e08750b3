"""Placeholders in a shell script, filled so that a value is only ever text.

Quoting a value in place is right only outside quotes: in `echo "{line}"` it would hand `$(...)`
to the shell. So a value is assigned to a variable ahead of the script, and the placeholder becomes
a reference to it. For the reader's sake a plain value is written in place, unless it could join
its neighbours in syntax, as in `{index}>file` or `$run{index}`.

In a few places bash expands a variable's value again, and there a value could run a command:

- Where it wants a number or a variable's name, it evaluates `a[$(command)]`. So a placeholder in
  arithmetic takes only a number. A value can also get there through a variable, so a script that
  has any such construct does not start with a value of that form.
- After `>&`, and in some assignments to arrays. A task does not start unless the value is plain.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from headway.model.errors import BadInputError
from headway.model.shell_syntax import HOLE, contexts
from headway.model.templates import Row, Template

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
_EVALUATES = b"|".join(
    (
        rb"\(\(|\$\[|\w\[|\]=|\$\{!|\s-v\s",
        rb"\b(?:let|declare|typeset|local|read|unset|mapfile|readarray|getopts)\s",
        rb"\b(?:S?RANDOM|SECONDS|OPTIND|HISTCMD|LINENO|BASH\w+|PS4)\+?=",
        _SUBSTRING,
    )
)
_EXPANDED_TWICE = b"|".join(
    (
        rb">&\s*(?:[^\s;&|]|\\ )*\Z",
        rb">&\s*(?:\"[^\"]*|'[^']*)\Z",
        rb"=\((?:[^()]*\s)?\[[^\]]*\Z",
        rb"\b(?:declare|typeset|local|readonly|export)\s+-\w*[aA][^\n;&|(]*=[\"']?\Z",
    )
)
_HAS_SUBSCRIPT = "a value has the form name[$(command)], which bash could run in this script"
_NOT_PLAIN = "bash would expand a value twice, as after >& (write &>), and it is not a plain word"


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
    """The place of one placeholder in a script, and what bash would do with a value there."""

    quoting: _Quoting
    in_place: bytes | None
    """The pattern of the values that may be written here as they are, if any may."""
    numeric: bool
    bracketed: bool
    """Whether a signed number needs brackets here, to keep it from an operator, as in `x--3`."""
    expanded_twice: bool
    escaped: bool
    """Whether a backslash comes just before, which would escape the value's first character."""


class ShellTemplate(Template):
    def __init__(
        self, text: bytes, columns: Sequence[str] | None, literal: Collection[str] = ()
    ) -> None:
        if HOLE in text:
            raise BadInputError("The script has a NUL byte, which no command can be given.")
        super().__init__(text, columns, literal)
        script = HOLE.join(self.literals)
        self._holes = list(_holes(script)) if self.placeholders else []
        compares = b"[[" in script and re.search(_COMPARISON, script)
        self._evaluates = bool(compares or re.search(_EVALUATES, script))

    def expand(self, index: int, row: Row, environment: Iterable[bytes] = ()) -> bytes:
        """One task's script. `environment` has the values that reach it through variables."""
        values = [placeholder.value(index, row) for placeholder in self.placeholders]
        if self._evaluates and any(map(_has_command_in_subscript, (*values, *environment))):
            return _refusal(_HAS_SUBSCRIPT)
        variables: dict[bytes, bytes] = {}
        words = []
        for word, hole in zip(values, self._holes, strict=True):
            if hole.expanded_twice and not re.fullmatch(_PLAIN, word):
                return _refusal(_NOT_PLAIN)
            if hole.bracketed and word.startswith((b"-", b"+")) and re.fullmatch(_NUMBER, word):
                word = b"(%s)" % word
            elif not _fits_in_place(word, hole):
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


def _has_command_in_subscript(value: bytes) -> bool:
    subscript = re.search(rb"\w\[", value)
    return bool(subscript and re.search(rb"[$<>]\(|\$\{|`", value[subscript.end() :]))


def _refusal(cause: str) -> bytes:
    """A script that fails its task."""
    return f"echo 'headway: the task was not started: {cause}.' >&2; exit 2".encode()


def _fits_in_place(value: bytes, hole: _Hole) -> bool:
    if hole.in_place is None or re.fullmatch(_RESERVED, value):
        return False
    return bool(re.fullmatch(hole.in_place, value))


def _holes(script: bytes) -> Iterator[_Hole]:
    has_maps = bool(re.search(rb"(?:declare|typeset|local)\s+-\w*A", script))
    places = (match.start() for match in re.finditer(HOLE, script))
    for at, openers in zip(places, contexts(script), strict=True):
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
            in_place = None  # A value could be an operator there, or a part of a pattern.
        elif _joins(quoting, before, after):
            in_place = None
        yield _Hole(
            quoting=quoting,
            in_place=in_place,
            numeric=numeric,
            bracketed=numeric and construct in (b"((", b"$[", b"${"),
            expanded_twice=bool(re.search(_EXPANDED_TWICE, before)),
            escaped=escaped,
        )


def _joins(quoting: _Quoting, before: bytes, after: bytes) -> bool:
    if quoting is _Quoting.SINGLE:
        return False
    if quoting is _Quoting.ANSI_C or re.search(_JOINS_BEFORE, before):
        return True
    return quoting is _Quoting.NONE and bool(re.match(_JOINS_AFTER, after))


def _bounds_a_sequence(before: bytes, after: bytes) -> bool:
    if opening := re.search(rb"(?<!\$)\{[-0-9.\0]*\Z", before):
        return bool(re.match(rb"\{[-0-9\0]+\.\.[-0-9.\0]+\}", opening[0] + HOLE + after))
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
