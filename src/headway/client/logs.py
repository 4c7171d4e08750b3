"""Fetching a job's output, and labelling its lines."""

import re
from collections.abc import Iterable, Iterator, Mapping

from headway.client.transport import Transport
from headway.model import task_values
from headway.model.jobs import Stream
from headway.model.logs import LogChunk, LogChunks

_REDRAW = rb"\r(?=[^\r\n])"


def read_chunks(
    transport: Transport, job: int, query: Mapping[str, object]
) -> Iterator[list[LogChunk]]:
    """The chunks of each answer in turn."""
    path, cursor = f"/jobs/{job}/logs/chunks", None
    while True:
        answer = transport.call("GET", path, LogChunks, cursor=cursor, **query)
        if answer.warnings:  # Once is enough to say that standard error cannot be read.
            query = {**query, "stream": Stream.STDOUT}
        if answer.chunks:
            yield answer.chunks
        if (cursor := answer.cursor) is None:
            return


def as_lines(answers: Iterable[list[LogChunk]], labelled: bool) -> Iterator[bytes]:
    formatter = LineFormatter(labelled)
    for chunks in answers:
        yield b"".join(map(formatter.format, chunks))
    if end := formatter.finish():
        yield end


class LineFormatter:
    """Joins chunks so that no line has two writers, and may put a label before each line.

    It holds nothing back, so a progress bar shows as it moves. Each redraw has the label again.
    """

    def __init__(self, labelled: bool) -> None:
        self._labelled = labelled
        self._writer: object = None
        self._last_byte = b"\n"

    def format(self, chunk: LogChunk) -> bytes:
        writer = (chunk.index, chunk.attempt, chunk.node, chunk.stream)
        separator = b"" if writer == self._writer else self._end_line()
        data = self._with_labels(chunk) if self._labelled else chunk.data
        self._writer, self._last_byte = writer, chunk.data[-1:]
        return separator + data

    def finish(self) -> bytes:
        """What follows the last chunk. Without labels, output ends as it was written."""
        return self._end_line() if self._labelled else b""

    def _end_line(self) -> bytes:
        is_open, self._last_byte = self._last_byte != b"\n", b"\n"
        return b"\n" if is_open else b""

    def _with_labels(self, chunk: LogChunk) -> bytes:
        label = _label(chunk)
        # The byte before the chunk says whether it begins a line. The line after it is not begun.
        text = self._last_byte + chunk.data
        text = text[:-1].replace(b"\n", b"\n" + label) + text[-1:]
        if b"\r" in text:
            text = re.sub(_REDRAW, b"\r" + label.replace(b"\\", rb"\\"), text)
        return text[1:]


def _label(chunk: LogChunk) -> bytes:
    """As in `[3 lr=0.1 seed=2] `. Nobody knows which task wrote a line of a file that all share."""
    words = ["?" if chunk.index is None else str(chunk.index)]
    if chunk.node is not None:
        words.append(f"node {chunk.node}")
    if chunk.values:
        words.append(task_values.label(chunk.values))
    return f"[{' '.join(words)}] ".encode()
