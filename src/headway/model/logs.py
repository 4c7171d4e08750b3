"""A job's output as the API gives it, in chunks that say who wrote them."""

from msgspec import Struct

from headway.model.jobs import Stream


class LogChunk(Struct, frozen=True, omit_defaults=True):
    """Bytes of one stream, which may begin and end in the middle of a line.

    A file to which all of a sweep's tasks append has no `index` or `attempt`. There is a `node`
    only if the job has several, and `values` only if they were asked for.
    """

    stream: Stream
    data: bytes
    index: int | None = None
    attempt: int | None = None
    node: int | None = None
    values: dict[str, str] = {}


class LogChunks(Struct, frozen=True):
    """While there is a `cursor`, ask again with it for the next chunks.

    If both streams were asked for and only standard output can be read, a warning says why.
    """

    chunks: list[LogChunk]
    cursor: str | None
    warnings: list[str]
