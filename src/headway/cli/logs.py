"""`headway logs`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import click

from headway.cli import parameters as p
from headway.cli.output import write, write_all
from headway.client.client import Client
from headway.client.logs import LineFormatter, read_chunks
from headway.client.transport import Transport
from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.jobs import Stream
from headway.model.logs import LogChunk


@click.command()
@click.argument("target", metavar="JOB[.INDEX]", type=p.JOB_OR_TASK)
@click.option("--stdout", is_flag=True, help="Only standard output.")
@click.option("--stderr", is_flag=True, help="Only standard error, printed to standard output.")
@click.option("--both", is_flag=True, help="Both streams, printed to standard output.")
@click.option("--label", is_flag=True, help="Begin each line with its task's index and values.")
@click.option("--tail", "-n", type=p.COUNT, help="Only the last N lines of each task's streams.")
@click.option("--follow", "-f", is_flag=True, help="Go on until it ends. Ctrl-C only detaches.")
@click.option("--attempt", type=p.POSITIVE, help="This attempt, in place of the latest.")
@click.option("--node", type=p.COUNT, help="With --nodes: only the node of this rank.")
def logs(target: p.Target, stdout: bool, stderr: bool, both: bool, **which: Any) -> None:
    """Print what a job wrote; a sweep's in index order, and its nodes' in order of rank.

    Its standard output goes to standard output, and its standard error to standard error. The two
    are stored apart, so a task's errors follow its output, whichever was written first.

    \b
    Examples:
      headway logs last --follow --tail 20
      headway logs 7 --label --both | grep -i nan
      headway logs 7.12 --stderr --attempt 1
    """
    if both and (stdout or stderr):
        other = "--stdout" if stdout else "--stderr"
        raise BadInputError(f"--both and {other} contradict each other. Give one of them.")
    job = Client().job(target.job)
    if stdout or stderr or both:
        both = both or (stdout and stderr)
        for piece in job.iter_logs(target.index, stderr=stderr, both=both, **which):
            write(piece)
        return
    label, tail = which.pop("label"), which.pop("tail")
    query = {"index": target.index, "values": label, "last_lines": tail, **which}
    answers = read_chunks(Transport(Home()), job.id, query)
    if label or tail is not None:
        _print_as_lines(answers, label)
        return
    for stream, chunks in _by_stream(answers):
        _write(stream, b"".join(chunk.data for chunk in chunks))


def _print_as_lines(answers: Iterable[list[LogChunk]], label: bool) -> None:
    formatters = {stream: LineFormatter(label) for stream in Stream}
    latest = Stream.STDOUT
    for stream, chunks in _by_stream(answers):
        if stream is not latest:  # On a terminal, the label would be in the middle of a line.
            _write(latest, formatters[latest].finish())
        _write(stream, b"".join(map(formatters[stream].format, chunks)))
        latest = stream
    _write(latest, formatters[latest].finish())


def _by_stream(answers: Iterable[list[LogChunk]]) -> Iterator[tuple[Stream, Iterator[LogChunk]]]:
    for chunks in answers:
        yield from groupby(chunks, lambda chunk: chunk.stream)


def _write(stream: Stream, data: bytes) -> None:
    if stream is Stream.STDOUT:
        write(data)
    else:
        with suppress(OSError):  # Standard output is still wanted, as after `2>&-`.
            write_all(data, 2)
