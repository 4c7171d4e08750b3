"""`headway exec`: standing in for a step's command, with its streams, signals and exit code."""

import signal
import threading
from contextlib import nullcontext
from functools import partial
from queue import SimpleQueue

from headway.cli import step_streams
from headway.client.steps import Step, in_background

LOGIN_SHELL = ["/bin/sh", "-c", 'exec "$(command -v "${SHELL:-bash}" || echo /bin/sh)"']
"""The user's shell, if the worker has it."""

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_ENDING = (signal.SIGHUP, signal.SIGQUIT)


def run_step(step: Step, pty: bool) -> int:
    # The queue gets each signal, and then an error or None once the step has ended.
    events: SimpleQueue[int | Exception | None] = SimpleQueue()
    for number in (*_PASSED_ON, *_ENDING):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: events.put(number))

    def show() -> None:
        try:
            step_streams.show(step)
        except Exception as error:
            events.put(error)
        events.put(None)

    with step, step.raw_mode() if pty else nullcontext():
        step_streams.start_feeding(step, 0, on_end=step.close_stdin, on_error=events.put)
        threading.Thread(target=show, daemon=True).start()
        while (event := events.get()) is not None:
            if isinstance(event, BrokenPipeError):
                return 128 + signal.SIGPIPE
            if isinstance(event, Exception):
                raise event
            # A shell on a terminal would ignore SIGTERM.
            if event in _ENDING or (pty and event == signal.SIGTERM):
                return 128 + event
            in_background(partial(step.signal, event))
        code = step.wait()
    return code if code >= 0 else 128 - code
