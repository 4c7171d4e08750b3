"""Placeholders in a shell script, filled so that a value is only ever text.

Quoting a value in place is right only outside quotes: in `echo "{line}"` it would hand `$(...)`
to the shell. So a value with any special character is assigned to a variable ahead of the script,
and the placeholder becomes a reference to it. A shell never runs what a variable expands to, so
even a misjudged context can only split a value, and cannot execute it.
"""

import re
from collections.abc import Iterator, Sequence

from headway.model.errors import BadInputError
from headway.model.templates import Row, Template

_PLAIN = rb"[A-Za-z0-9_@%+:,./-]+"
_HOLE = b"\0"
_HERE_DOCUMENT = rb"""<<-?[ \t]*(['"\\]?)(\w+)['"]?"""
_TOKEN = rb"(?s)%s|(?<![^\s;])#[^\n\0]*|\\[^\0]|\$\(|." % _HERE_DOCUMENT
_BARE, _IN_DOUBLE, _IN_SINGLE = b'"${%s}"', b"${%s}", b"'\"${%s}\"'"


class ShellTemplate(Template):
    def __init__(self, text: bytes, columns: Sequence[str] | None) -> None:
        super().__init__(text, columns)
        self._forms = list(_reference_forms(_HOLE.join(self.literals))) if self.placeholders else []

    def expand(self, index: int, row: Row) -> bytes:
        variables: dict[bytes, bytes] = {}
        words = []
        for placeholder, form in zip(self.placeholders, self._forms, strict=True):
            value = placeholder.value(index, row)
            if re.fullmatch(_PLAIN, value):
                words.append(value)
            else:
                words.append(form % variables.setdefault(value, b"_v%d" % (len(variables) + 1)))
        assignments = (
            b"%s='%s'; " % (name, value.replace(b"'", b"'\\''"))
            for value, name in variables.items()
        )
        return b"".join(assignments) + self._join(words)


def _reference_forms(script: bytes) -> Iterator[bytes]:
    """For each hole in the script, how a variable is written there to expand to one word."""
    tokens = re.compile(_TOKEN)
    closers = [b""]
    documents: list[re.Match[bytes]] = []
    at = 0
    while token := tokens.match(script, at):
        text, closer = token[0], closers[-1]
        if closer == b"'" or (closer == b'"' and text[:1] in b"<#"):
            text = text[:1]  # Quotes take the meaning from what would be a longer token.
        at += len(text)
        if text == _HOLE:
            yield {b"'": _IN_SINGLE, b'"': _IN_DOUBLE}.get(closer, _BARE)
        elif text == closer:
            closers.pop()
        elif closer == b"'":
            continue
        elif text in (b"$(", b"`", b'"'):
            closers.append(b")" if text == b"$(" else text)
        elif closer == b'"':
            continue
        elif text in (b"(", b"'"):
            closers.append(b")" if text == b"(" else text)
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
