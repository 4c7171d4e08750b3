"""Standard streams that lead to a caller: pipes, a terminal, or a connection to a port."""

import fcntl
import os
import socket
import termios
from contextlib import suppress

from headway.model.jobs import Stream
from headway.model.steps import Terminal

_CTRL_D = b"\x04"


class Streams:
    """The deputy's ends, none of which blocks, and those for the command."""

    is_terminal = False

    def __init__(self, input: int, outputs: dict[int, Stream], theirs: tuple[int, ...]) -> None:
        self.input: int | None = input
        self.outputs = outputs
        self.theirs = theirs
        """The command's descriptors, from 0 up."""
        for descriptor in (input, *outputs):
            os.set_blocking(descriptor, False)

    def close_theirs(self) -> None:
        for descriptor in set(self.theirs):
            os.close(descriptor)
        self.theirs = ()

    def end_input(self) -> None:
        """Let the other side read the end of its input."""
        self.close_input()

    def close_input(self) -> None:
        if self.input is not None:
            os.close(self.input)
            self.input = None

    def close_output(self, descriptor: int) -> None:
        del self.outputs[descriptor]
        os.close(descriptor)

    def close(self) -> None:
        self.close_theirs()
        self.close_input()
        for descriptor in list(self.outputs):
            self.close_output(descriptor)

    def resize(self, terminal: Terminal) -> None:
        """Only a terminal has a size."""


def input_pipe() -> Streams:
    theirs, ours = os.pipe()
    return Streams(ours, {}, (theirs,))


def pipes() -> Streams:
    stdin, input = os.pipe()
    output, stdout = os.pipe()
    errors, stderr = os.pipe()
    return Streams(input, {output: Stream.STDOUT, errors: Stream.STDERR}, (stdin, stdout, stderr))


class TerminalStreams(Streams):
    is_terminal = True

    def __init__(self, terminal: Terminal) -> None:
        master, slave = os.openpty()
        super().__init__(os.dup(master), {master: Stream.STDOUT}, (slave, slave, slave))
        self.resize(terminal)

    def end_input(self) -> None:
        if self.input is not None:
            with suppress(OSError):
                os.write(self.input, _CTRL_D)

    def resize(self, terminal: Terminal) -> None:
        if self.input is not None:
            termios.tcsetwinsize(self.input, (terminal.rows, terminal.columns))


def take_terminal() -> None:
    """In a new session's leader: make standard input its controlling terminal."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class SocketStreams(Streams):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(os.dup(connection.fileno()), {connection.detach(): Stream.STDOUT}, ())

    def end_input(self) -> None:
        if self.input is not None:
            with socket.socket(fileno=self.input) as connection, suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
            self.input = None
