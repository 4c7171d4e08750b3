"""Joining this process's standard streams, and its terminal, to a step."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from headway.cli import stdin
from headway.cli.output import write_all
from headway.client.steps import Step
from headway.model.errors import HeadwayError
from headway.model.jobs import Stream
from headway.model.steps import PIECE_BYTES

DEFAULT_SIZE = (24, 80)

_FOREGROUND_POLL_SECONDS = 0.2


def size() -> tuple[int, int]:
    """The rows and columns of the caller's terminal."""
    for descriptor in (0, 1, 2):
        with suppress(termios.error):
            if all(found := termios.tcgetwinsize(descriptor)):
                return found
    return DEFAULT_SIZE


def variables() -> dict[str, str]:
    """Those that say what the caller's terminal can do."""
    return {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}


@contextmanager
def raw_mode(step: Step) -> Iterator[None]:
    """Leave every key, Ctrl-C included, to the step's terminal, and keep that as large as ours."""
    if not os.isatty(0):
        yield
        return
    saved = termios.tcgetattr(0)
    before = signal.signal(signal.SIGWINCH, lambda *_: in_background(lambda: step.resize(*size())))
    tty.setraw(0, termios.TCSADRAIN)  # What has been typed ahead is kept.
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, before)
        with suppress(termios.error):  # The terminal may have gone.
            termios.tcsetattr(0, termios.TCSADRAIN, saved)


def start_feeding(
    step: Step,
    descriptor: int,
    on_end: Callable[[], None],
    on_error: Callable[[Exception], None],
) -> None:
    """Copy a file to a step's input. It is for `on_end` to close that."""

    def feed() -> None:
        try:
            with suppress(BrokenPipeError):
                while data := _read(descriptor):
                    step.write(data)
                on_end()
        except OSError as error:
            on_error(stdin.cannot_read(error))
        except Exception as error:
            on_error(error)

    threading.Thread(target=feed, daemon=True).start()


def show(step: Step) -> None:
    for stream, data in step.output():
        write_all(data, 2 if stream is Stream.STDERR else 1)


def in_background(request: Callable[[], None]) -> None:
    """Make a request without waiting for it. If the step is lost, `show` says so."""

    def run() -> None:
        with suppress(HeadwayError):
            request()

    threading.Thread(target=run, daemon=True).start()


def _read(descriptor: int) -> bytes:
    # A background job that read from its terminal would be stopped.
    while not select.select([descriptor], [], [])[0] or _is_in_background(descriptor):
        select.select([], [], [], _FOREGROUND_POLL_SECONDS)
    return os.read(descriptor, PIECE_BYTES)


def _is_in_background(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:  # It is not our controlling terminal.
        return False
