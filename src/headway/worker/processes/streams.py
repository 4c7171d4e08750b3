"""Standard streams that lead to a caller: pipes, a terminal, or a connection to a port."""

import errno
import fcntl
import os
import select
import socket
import termios

from headway.model.jobs import Stream
from headway.model.steps import Terminal

_CTRL_D = memoryview(b"\x04")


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

    def write(self, data: memoryview) -> int:
        assert self.input is not None
        return os.write(self.input, data)

    def write_end(self) -> None:
        """Tell the other side that its input has ended, where closing that does not."""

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
        super().__init__(os.dup(master), {os.dup(master): Stream.STDOUT}, (slave, slave, slave))
        self._master: int | None = master
        """Closing it hangs up, so it outlasts the input and the output."""
        self._is_mid_line = False
        self.resize(terminal)

    def write(self, data: memoryview) -> int:
        size = self._type(data)
        self._is_mid_line = data[size - 1] not in b"\r\n"
        return size

    def write_end(self) -> None:
        if self._is_mid_line:  # There, Ctrl-D only sends what has been typed.
            self._type(_CTRL_D)
            self._is_mid_line = False
        self._type(_CTRL_D)

    def close(self) -> None:
        super().close()
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def resize(self, terminal: Terminal) -> None:
        if self._master is not None:
            termios.tcsetwinsize(self._master, (terminal.rows, terminal.columns))

    def _type(self, keys: memoryview) -> int:
        try:
            return super().write(keys)
        except BlockingIOError:
            # One that nothing has open fills up, and is then always ready and never has room.
            assert self.input is not None
            poller = select.poll()
            poller.register(self.input, select.POLLHUP)
            if poller.poll(0):
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise


def take_terminal() -> None:
    """In a new session's leader: make standard input its controlling terminal."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class SocketStreams(Streams):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(os.dup(connection.fileno()), {connection.detach(): Stream.STDOUT}, ())

    def write_end(self) -> None:
        connection = socket.socket(fileno=self.input)
        try:
            connection.shutdown(socket.SHUT_WR)
        finally:
            connection.detach()
