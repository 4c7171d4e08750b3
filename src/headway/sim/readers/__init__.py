"""Reading traces, plain or gzipped. Each is recognised by what it holds, and not by its name."""

import gzip
import re
import zlib
from collections.abc import Iterator

from headway.model.errors import BadInputError
from headway.model.limits import MAX_TRACE_BYTES, MAX_TRACE_LINE_LENGTH, MAX_TRACE_LINES
from headway.model.text import decode
from headway.model.units import format_size
from headway.sim.readers import sacct
from headway.sim.readers.lwf import read_lwf
from headway.sim.readers.swf import read_swf
from headway.sim.readers.wfformat import read_wfformat
from headway.sim.traces import Line, Malformed, Trace

_GZIP = b"\x1f\x8b"
_PIECE_BYTES = 1 << 20
_HEAD_LENGTH = 10_000


def read_trace(path: str, encoding: str | None = None) -> Trace:
    # Only names can be other than ASCII, and they need only to stay apart.
    text = decode(_content(path), path, encoding, errors="backslashreplace")
    if (start := re.search(r"\S", text)) is None:
        raise BadInputError(f"{path} is empty.")
    first = text[start.start() : start.start() + _HEAD_LENGTH].partition("\n")[0]
    try:
        if first.startswith("<"):
            return read_lwf(text)
        if first.startswith("{"):
            return read_wfformat(text)
        if problem := sacct.wrong_form(first):
            raise Malformed(text.count("\n", 0, start.start()) + 1, problem)
        if re.match(r'"?;|[0-9]+[\s,;]+-?[0-9]', first):
            return read_swf(_lines(text))
        if separator := sacct.separator_of(first):
            return sacct.read_sacct(_lines(text), separator)
    except Malformed as error:
        where = f", line {error.line}" if error.line else ""
        raise BadInputError(f"{path}{where}: {error}") from None
    raise BadInputError(
        f"{path} is not a trace that Headway reads: "
        "SWF, LWF, WfFormat, or the output of `sacct --parsable2`."
    )


def _content(path: str) -> bytes:
    """Read a file. A small gzip file can hold a gigabyte, so limits are checked piece by piece."""
    pieces = []
    size = 0
    lines = 0
    try:
        with open(path, "rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            while piece := source.read(_PIECE_BYTES):
                if len(piece) == _PIECE_BYTES and not piece.strip(b"\0\t\n\r "):
                    raise BadInputError(f"{path} is not a trace: it has 1M of blank space.")
                pieces.append(piece)
                size += len(piece)
                lines += max(piece.count(b"\n"), piece.count(b"\r"))
                if size > MAX_TRACE_BYTES:
                    raise _too_large(path, format_size(MAX_TRACE_BYTES))
                if lines > MAX_TRACE_LINES:
                    raise _too_large(path, f"{MAX_TRACE_LINES:,} lines")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInputError(f"{path} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from None
    return b"".join(pieces)


def _too_large(path: str, limit: str) -> BadInputError:
    return BadInputError(f"{path} holds more than the limit of {limit}.")


def _lines(text: str) -> Iterator[Line]:
    """The lines that are not blank, with their numbers."""
    number = 1
    done = 0
    for match in re.finditer(r"(?m)^[^\S\n]*+[^\n]+", text):
        number += text.count("\n", done, match.start())
        done = match.end()
        if match.end() - match.start() > MAX_TRACE_LINE_LENGTH:
            limit = f"{MAX_TRACE_LINE_LENGTH:,} characters"
            raise Malformed(number, f"it is longer than the limit of {limit}.")
        yield Line(number, match[0])
