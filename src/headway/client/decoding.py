"""Reading a file that a person saved: within the size limit, and in the encoding that it has."""

import codecs
import os
import re
import sys

from headway.client.transport import warn
from headway.model.errors import BadInputError
from headway.model.limits import MAX_SWEEP_FILE_BYTES
from headway.model.units import format_size

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or a zip file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed",
}
# Western text has accents here and there. Other code pages show as runs of high bytes, as UTF-8
# among other bytes, or as signs where letters belong.
_NOT_WESTERN = (
    rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}"
    rb"|[A-Za-z][\x82-\x84\x86-\x89\x8b\x91\x98\x9f\xa3-\xa6\xb1\xb6\xb9]|[\x82-\x89][\x80-\xff]"
    rb"|(?<![A-Za-z])[\xc0-\xff]{3}|[a-z][\x8a\x8c\x8e\xb3\xbf][a-z]"
)
_REMEDY = 'Save it as UTF-8 ("CSV UTF-8" in Excel).'


class TextFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Read a file, or standard input for `-`."""
        self.name = "standard input" if path == "-" else os.fsdecode(path)
        try:
            with open(
                sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-"
            ) as file:
                self.data = file.read(MAX_SWEEP_FILE_BYTES + 1)
        except OSError as error:
            raise BadInputError(f"Cannot read {self.name}: {error.strerror}.") from None
        if len(self.data) > MAX_SWEEP_FILE_BYTES:
            raise BadInputError(
                f"{self.name} is larger than the limit of {format_size(MAX_SWEEP_FILE_BYTES)} for "
                "a sweep file. Split it into several jobs."
            )
        for start, kind in _NOT_TEXT.items():
            if self.data.startswith(start):
                raise self.error(1, f"it is {kind}, and not text. {_REMEDY}")

    def error(self, line: int, text: str) -> BadInputError:
        return BadInputError(f"{self.name}, line {line}: {text}")

    def as_bytes(self) -> bytes:
        """The content as it stands, since names of files are bytes; UTF-16 and 32 become UTF-8."""
        if encoding := self._declared_encoding():
            return self._decode(encoding).encode()
        self._refuse_nul(self.data)
        return self.data

    def as_text(self) -> str:
        if encoding := self._declared_encoding():
            return self._decode(encoding)
        try:
            self.data.decode()
        except UnicodeDecodeError:
            return self._as_windows_text()
        return self._decode("utf-8")

    def _declared_encoding(self) -> str | None:
        for mark, encoding in _MARKS.items():
            if self.data.startswith(mark):
                return encoding
        if re.match(rb"([^\0]\0){2}", self.data):
            return "utf-16-le"
        return "utf-16-be" if re.match(rb"(\0[^\0]){2}", self.data) else None

    def _decode(self, encoding: str) -> str:
        try:
            text = self.data.decode(encoding)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, errors="replace")
            raise self._unknown_encoding(before.encode()) from None
        self._refuse_nul(text.encode())
        return text

    def _as_windows_text(self) -> str:
        if odd := re.search(_NOT_WESTERN, self.data):
            raise self._unknown_encoding(self.data[: odd.start()])
        text = self._decode("cp1252")
        sample = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)
        assert sample
        warn(
            f"{self.name} is not UTF-8, and was read as Windows-1252, in which it has "
            f"{sample[0]!r}. If that is wrong, save it as UTF-8."
        )
        return text

    def _refuse_nul(self, data: bytes) -> None:
        if (at := data.find(b"\0")) >= 0:
            raise self.error(
                _line_after(data[:at]), f"it has a NUL byte, so it is not text. {_REMEDY}"
            )

    def _unknown_encoding(self, before: bytes) -> BadInputError:
        return self.error(
            _line_after(before), f"its encoding is not one that Headway knows. {_REMEDY}"
        )


def _line_after(before: bytes) -> int:
    return len((before + b".").splitlines())
