"""Turning the bytes of a file into text. Every file that people save is read through `decode`."""

import codecs

from headway.model.errors import BadInputError

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_MAX_BYTES = 1 << 20

ENCODING_REMEDY = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."


def decode(
    data: bytes,
    name: str,
    encoding: str | None = None,
    errors: str = "strict",
    remedy: str = ENCODING_REMEDY,
) -> str:
    """Decode by the byte order mark, or else as `encoding`, or else as UTF-8. Lines end in LF.

    Nothing is guessed: a short table fits most legacy code pages, and reads differently in each.
    """
    marked = (codec for mark, codec in _BYTE_ORDER_MARKS.items() if data.startswith(mark))
    codec = next(marked, encoding or "utf-8")
    try:
        text = _with_plain_ends(data.decode(codec, errors))
    except UnicodeDecodeError as error:
        line = _with_plain_ends(error.object[: error.start].decode(codec, "replace")).count("\n")
        raise BadInputError(f"{name}, line {line + 1}: it is not {codec}. {remedy}") from None
    except (LookupError, ValueError):
        raise BadInputError(f"--encoding {codec!r} is not an encoding. Try cp1252.") from None
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise BadInputError(
            f"{name}, line {line}: it has a NUL character, so it is not {codec} text. "
            + remedy.replace("cp1252", "utf-16-le")
        )
    return text


def read_text(path: str) -> str:
    """Read a small text file, such as a ticket or a configuration."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise BadInputError(f"{path} is far too large to be what is asked for here.")
    return decode(data, path, remedy="Save it as UTF-8.")


def _with_plain_ends(text: str) -> str:
    """End each line with LF, and drop the Ctrl-Z that ends a file that DOS's `copy` has joined."""
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def readable(raw: bytes) -> str:
    """Bytes as text to show, with escapes for those that are not UTF-8."""
    return raw.decode(errors="backslashreplace")
