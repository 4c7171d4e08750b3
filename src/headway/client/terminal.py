"""This process's own terminal, while a step has the use of it."""

import errno
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

DEFAULT_SIZE = (24, 80)

_FOREGROUND_POLL_SECONDS = 0.2


def size() -> tuple[int, int]:
    """The rows and columns of this process's terminal."""
    for descriptor in (0, 1, 2):
        with suppress(termios.error):
            if all(found := termios.tcgetwinsize(descriptor)):
                return found
    return DEFAULT_SIZE


def variables() -> dict[str, str]:
    """The environment variables that say what this process's terminal can do."""
    return {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}


@contextmanager
def raw_mode(on_resize: Callable[[], object]) -> Iterator[None]:
    if not os.isatty(0):
        yield
        return
    saved = termios.tcgetattr(0)
    before = signal.signal(signal.SIGWINCH, lambda *_: on_resize())
    tty.setraw(0, termios.TCSADRAIN)  # What has been typed ahead is kept.
    on_resize()  # It may have changed while the task waited.
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, before)
        with suppress(termios.error):  # The terminal may have gone.
            termios.tcsetattr(0, termios.TCSADRAIN, saved)


def read(descriptor: int, most: int) -> bytes:
    """Wait for input from what may be a terminal. One that hangs up is an error, and no end."""
    # A background job that read from its terminal would be stopped.
    while not select.select([descriptor], [], [])[0] or _is_in_background(descriptor):
        time.sleep(_FOREGROUND_POLL_SECONDS)
    data = os.read(descriptor, most)
    if not data and _has_hung_up(descriptor):
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    return data


def _is_in_background(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:  # It is not our controlling terminal.
        return False


def _has_hung_up(descriptor: int) -> bool:
    """After a read that gave nothing. In raw mode, no key can be the cause of that."""
    try:
        return not termios.tcgetattr(descriptor)[tty.LFLAG] & termios.ICANON
    except termios.error as error:
        return bool(error.args[0] == errno.EIO)
