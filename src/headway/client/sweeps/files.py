"""The lines of a sweep file, within the limits on its size."""

import os
import re
import sys

from msgspec import Struct

from headway.model.errors import BadInputError
from headway.model.limits import MAX_SWEEP_FILE_BYTES, MAX_SWEEP_ROWS
from headway.model.requests import Binary, Text
from headway.model.text import ENCODING_REMEDY, decode
from headway.model.units import format_size

Path = str | os.PathLike[str]

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP_SIGNATURE = b"\x1f\x8b"
_SPARE_LINES = 100_000
"""For what is not a row: the header, comments and blank lines."""

is_undecoded = re.compile("[\ud800-\udfff]").search
"""Bytes that do not decode are kept as surrogates, since they matter only if they are used."""


class Lines(Struct, frozen=True):
    """The lines of a file, or of one of its sections. They are numbered from `first`."""

    name: str
    texts: list[str]
    first: int = 1
    separator: str | None = None
    """If the file says which it has."""
    is_workbook: bool = False
    has_errors: bool = False
    """It is a workbook in which an empty cell may be an error, such as #N/A."""

    def at(self, line: int) -> str:
        return self.texts[line - self.first]

    def error(self, line: int, text: str) -> BadInputError:
        return BadInputError(f"{self.name}, {'row' if self.is_workbook else 'line'} {line}: {text}")

    def undecodable(self, line: int, what: str) -> BadInputError:
        return self.error(line, f"{what} has bytes of another encoding. {ENCODING_REMEDY}")


def read_plain(path: Path, encoding: str | None) -> Lines:
    name, data = _read(path)
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise BadInputError(f"{name} is a workbook or a zip file. For a table, use --each-row.")
    return Lines(name, _split(name, data, encoding))


def read_table(path: Path, encoding: str | None, sheet: str | None) -> Lines:
    name, data = _read(path)
    if data.startswith(_WORKBOOK_SIGNATURES):
        from headway.client.sweeps.workbooks import read_sheet

        texts, has_errors = read_sheet(name, data, sheet)
        return Lines(name, texts, separator="\t", is_workbook=True, has_errors=has_errors)
    if sheet is not None:
        raise BadInputError(f"{name} is not a workbook, so it has no --sheet.")
    texts = _split(name, data, encoding)
    texts[0] = texts[0].lstrip("\N{BYTE ORDER MARK}")  # A program may have kept one, and added one.
    separator = None
    if hint := re.fullmatch(r'"?sep=(.)"?', texts[0], re.IGNORECASE):
        separator, texts[0] = hint[1], ""
    return Lines(name, texts, separator=separator)


def as_value(text: str) -> Text:
    """With the bytes that did not decode put back."""
    if text.isascii() or not is_undecoded(text):
        return text
    return Binary(
        re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", text).encode(errors="surrogateescape")
    )


def check_row_count(name: str, count: int) -> None:
    if count > MAX_SWEEP_ROWS:
        raise BadInputError(
            f"{name} has more rows than the limit of {MAX_SWEEP_ROWS:,}. "
            "Split it into several jobs."
        )


def _read(path: Path) -> tuple[str, bytes]:
    """`-` is standard input."""
    name = "standard input" if path == "-" else os.fsdecode(path)
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_SWEEP_FILE_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"Cannot read {name}: {error.strerror}.") from None
    if len(data) > MAX_SWEEP_FILE_BYTES:
        raise BadInputError(
            f"{name} is larger than the limit of {format_size(MAX_SWEEP_FILE_BYTES)} for a sweep "
            "file. Split it into several jobs."
        )
    if data.startswith(_GZIP_SIGNATURE):
        raise BadInputError(f"{name} is compressed. Pipe it through zcat, and give - as the file.")
    return name, data


def _split(name: str, data: bytes, encoding: str | None) -> list[str]:
    text = decode(data, name, encoding, errors="surrogateescape")
    check_row_count(name, text.count("\n") - _SPARE_LINES)
    return text.split("\n")
