"""Reading a small text file, however it was saved or pasted on its way here."""

from headway.model.errors import BadInputError

_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_MAX_BYTES = 1 << 20


def encoding_of(data: bytes) -> str:
    return "utf-16" if data.startswith(_UTF_16_MARKS) else "utf-8-sig"


def read_text(path: str) -> str:
    """Its lines end in LF, whatever they ended in."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise BadInputError(f"{path} is far too large to be what is asked for here.")
        return "".join(f"{line}\n" for line in data.decode(encoding_of(data)).splitlines())
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInputError(f"{path} is not UTF-8. Save it in that encoding.") from None
