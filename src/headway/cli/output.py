"""Printing: results to standard output, and all else to standard error."""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, islice

import click
import msgspec

from headway.model.errors import HeadwayError, HeadwayWarning
from headway.model.jobs import State
from headway.model.sentences import Sentence, Time, plain_text
from headway.model.task_values import plain as plain
from headway.model.times import as_typed

_COLOURS: dict[str, str] = {
    State.RUNNING: "cyan",
    State.PAUSED: "yellow",
    State.SUCCEEDED: "green",
    State.FAILED: "red",
    State.CANCELLED: "magenta",
    State.SKIPPED: "magenta",
}
_ROWS_THAT_SET_WIDTHS = 1000
_LINES_PER_WRITE = 1000


def say(text: str) -> None:
    click.echo(text, err=True)


def write(data: bytes, descriptor: int = 1) -> None:
    """Write bytes as they are. If the reader has gone, end quietly, as other tools do."""
    try:
        write_all(data, descriptor)
    except BrokenPipeError:
        raise click.exceptions.Exit(128 + signal.SIGPIPE) from None


def write_all(data: bytes, descriptor: int) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def print_lines(lines: Iterable[str]) -> None:
    lines = iter(lines)
    while batch := list(islice(lines, _LINES_PER_WRITE)):
        write("\n".join([*batch, ""]).encode(sys.stdout.encoding, "backslashreplace"))


def print_json(value: object) -> None:
    write(msgspec.json.encode(value) + b"\n")


def print_json_list(items: Iterable[object]) -> None:
    """Print one JSON list, without ever holding all of it."""
    items = iter(items)
    opening = b"["
    while batch := list(islice(items, _LINES_PER_WRITE)):
        write(opening + msgspec.json.encode(batch)[1:-1])
        opening = b","
    write(b"[]\n" if opening == b"[" else b"]\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns as the rows come. On a terminal, the last is cut to fit."""
    cells = ([plain("-" if cell is None else str(cell)) for cell in row] for row in rows)
    first = [list(header), *islice(cells, _ROWS_THAT_SET_WIDTHS)]
    widths = [max(len(row[column]) for row in first) for column in range(len(header) - 1)]
    room = None
    if sys.stdout.isatty():
        room = max((os.get_terminal_size().columns or 200) - sum(widths) - 2 * len(widths), 20)

    def line(row: list[str]) -> str:
        padded = [
            (coloured(cell) if name == "STATE" else cell) + " " * (width - len(cell))
            for name, cell, width in zip(header, row, widths, strict=False)
        ]
        last = row[-1]
        if room is not None and len(last) > room:
            last = last[: room - 3] + "..."
        return "  ".join([*padded, last]).rstrip()

    print_lines(map(line, chain(first, cells)))


def coloured(state: str) -> str:
    return styled(state, _COLOURS[state]) if state in _COLOURS else state


def styled(text: str, colour: str) -> str:
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return click.style(text, fg=colour)
    return text


def local_time(moment: datetime | None, full: bool = False) -> str | None:
    """The time of day, with its date if that is not today's. In full, with the zone too."""
    if moment is None:
        return None
    moment = moment.astimezone()
    today = datetime.now().date()
    date = f"{moment:%a} {moment.day} {moment:%b}"
    if moment.year != today.year:
        date += f" {moment.year}"
    if full:
        return f"{date} {moment:%H:%M:%S}".removesuffix(":00") + f" {moment:%Z}"
    return f"{moment:%H:%M:%S}" if moment.date() == today else f"{date} {moment:%H:%M}"


def localised(sentence: Sentence) -> str:
    """A sentence of the server's, with its times in the local zone."""

    def write(time: Time) -> str:
        return as_typed(time.at) if time.typed else local_time(time.at, full=True) or ""

    return plain_text(sentence, write)


def message_of(problem: object) -> str:
    """The text of an error or a warning, with its times in the local zone."""
    if isinstance(problem, HeadwayError | HeadwayWarning) and problem.parts:
        return localised(problem.parts)
    return str(problem)
