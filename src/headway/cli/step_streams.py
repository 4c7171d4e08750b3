"""Joining this process's standard streams to a step."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from headway.cli import stdin
from headway.cli.output import write_all
from headway.client.steps import Step
from headway.model.jobs import Stream


def fill_closed_streams() -> None:
    """Call it before any thread starts. A connection to the server would get a closed one's number.

    Output that is lost for this is still an error, as it is for any program.
    """
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, mode)  # It gets the lowest free number.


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
                if stdin.is_readable(descriptor):
                    while data := Step.read_input(descriptor):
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
