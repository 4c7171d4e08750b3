"""A person at a terminal: a command on a real pseudo-terminal, to type into and to read."""

import fcntl
import os
import re
import select
import subprocess
import termios
import time
from contextlib import suppress


class Person:
    def __init__(self, headway, *arguments, size=(30, 100), **how):
        self.master, self.slave = os.openpty()
        self.resize(*size)
        self.modes = termios.tcgetattr(self.slave)
        self.process = headway.spawn(
            *arguments,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **{"env": {"TERM": "vt100"}} | how,
        )
        self._unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        os.close(self.slave)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(60)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def sees(self, pattern, seconds=60):
        """Read up to a match, and return it."""
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern, self._unread)):
            ready, _, _ = select.select([self.master], [], [], max(deadline - time.monotonic(), 0))
            assert ready, f"{pattern!r} never came, after {self._unread!r}"
            self._unread += os.read(self.master, 1 << 16).decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None

    def exit_code(self):
        code = self.process.wait(60)
        assert termios.tcgetattr(self.slave) == self.modes, "the terminal was left raw"
        return code
