"""Opening the standard input of an attempt that has one."""

import errno
import os
import stat

from headway.model.commands import Command
from headway.worker.processes import streams
from headway.worker.processes.streams import Streams, TerminalStreams


def open_console(command: Command) -> Streams:
    return TerminalStreams(command.terminal) if command.terminal else streams.input_pipe()


def open_file(path: bytes) -> int:
    file = os.open(path, os.O_RDONLY | os.O_NOCTTY)
    if stat.S_ISDIR(os.fstat(file).st_mode):
        os.close(file)
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    return file


def open_bytes(data: bytes) -> int:
    with open(os.memfd_create("stdin"), "w+b") as file:
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())
