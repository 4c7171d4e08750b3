"""This process's own terminal, while a step has the use of it."""

import os
import signal
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

DEFAULT_SIZE = (24, 80)


def size() -> tuple[int, int]:
    """Its rows and columns."""
    for descriptor in (0, 1, 2):
        with suppress(termios.error):
            if all(found := termios.tcgetwinsize(descriptor)):
                return found
    return DEFAULT_SIZE


def variables() -> dict[str, str]:
    """Those that say what it can do."""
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
