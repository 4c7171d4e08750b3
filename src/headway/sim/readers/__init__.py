"""Reading traces, plain or gzipped. Each is recognised by what it holds, and not by its name."""

import gzip
import re
import zlib

from headway.model.errors import BadInputError
from headway.model.limits import MAX_TRACE_BYTES
from headway.model.text import encoding_of
from headway.model.units import format_size
from headway.sim.readers.lwf import read_lwf
from headway.sim.readers.sacct import read_sacct, separator_of
from headway.sim.readers.swf import read_swf
from headway.sim.readers.wfformat import read_wfformat
from headway.sim.traces import Malformed, Trace

_GZIP = b"\x1f\x8b"


def read_trace(path: str) -> Trace:
    data = _content(path)
    # Only names can be other than ASCII, and they need only to stay apart.
    text = data.decode(encoding_of(data), "backslashreplace")
    lines = re.split(r"\r\n?|\n", text.removesuffix("\x1a"))
    first = next((line.strip() for line in lines if line.strip()), "")
    try:
        if first.startswith("<"):
            return read_lwf("\n".join(lines))
        if first.startswith("{"):
            return read_wfformat("\n".join(lines))
        if re.match(r'"?;|[0-9]+[\s,;]+-?[0-9]', first):
            return read_swf(lines)
        if separator := separator_of(first):
            return read_sacct(lines, separator)
    except Malformed as fault:
        where = f", line {fault.line}" * bool(fault.line)
        raise BadInputError(f"{path}{where}: {fault}") from None
    if not first:
        raise BadInputError(f"{path} is empty.")
    raise BadInputError(
        f"{path} is not a trace that Headway reads: "
        "SWF, LWF, WfFormat, or the output of `sacct --parsable2`."
    )


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            data = source.read(MAX_TRACE_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInputError(f"{path} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_TRACE_BYTES:
        raise BadInputError(f"{path} holds more than the limit of {format_size(MAX_TRACE_BYTES)}.")
    return data
