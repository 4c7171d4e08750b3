"""Just enough of bash's grammar to tell which quotes and brackets are open at a place."""

import re
from collections.abc import Iterator

from headway.model.errors import BadInputError

HOLE = b"\0"
"""The byte that marks each placeholder in a script. No script can have one of its own."""

_HERE_DOCUMENT = rb"""<<-?[ \t]*(['"\\]?)([^\s;&|<>()'"\0]+)['"]?"""
_TOKEN = b"|".join(
    (
        rb"(?s)<<<|" + _HERE_DOCUMENT,
        rb"(?<![^\s;])#[^\n]*",
        rb"(?<![^\s;&|(])(?:case(?=\s+\S+\s+in\s)|esac\b)",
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
    b"case": b"esac",
    b"$'": b"'",
    b"'": b"'",
    b'"': b'"',
    b"`": b"`",
}
_EXPANSIONS = (b"$(", b"${", b"$[", b"`")


def contexts(script: bytes) -> Iterator[tuple[bytes, ...]]:
    """For each hole, the quotes and brackets that are open around it, the innermost last."""
    tokens = re.compile(_TOKEN)
    openers = [b""]
    documents: list[re.Match[bytes]] = []
    at = 0
    while token := tokens.match(script, at):
        text = token[0]
        inside = openers[-1]
        if _is_inert(text, inside):
            text = text[:1]
        at += len(text)
        if text == HOLE:
            yield tuple(openers)
        elif text.startswith(b"#"):
            yield from [(b"",)] * text.count(HOLE)
        elif text == _CLOSER.get(inside):
            openers.pop()
        elif inside in (b"'", b"$'"):
            continue
        elif text in (b"$((", b"(("):  # Each closing bracket takes one off.
            openers += [b"((", b"(("] if _is_arithmetic(script, at) else [b"(", b"("]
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
                yield from contexts(b'"' + body.replace(b'"', b"_"))


def _is_arithmetic(script: bytes, start: int) -> bool:
    """Whether two opening brackets close together. `((cd a; make) | tee)` is a subshell's."""
    depth = 0
    for bracket in re.compile(rb"[()]").finditer(script, start):
        depth += 1 if bracket[0] == b"(" else -1
        if depth < 0:
            return script.startswith(b")", bracket.end())
    return False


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
    end = re.search(rb"(?m)^\t*%s$" % re.escape(opening[2]), rest)
    body = rest[: end.end()] if end else rest
    if opening[1] and HOLE in body:
        name = opening[2].decode(errors="replace")
        raise BadInputError(
            f"A placeholder cannot be filled inside a quoted here-document. Write <<{name}."
        )
    return body
