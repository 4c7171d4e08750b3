"""What `--stdin` means: a file that each task opens, or a stream that only we can read."""

import fcntl
import os
import re
import stat

from headway.client.submission import Options
from headway.model.errors import BadInputError
from headway.model.limits import MAX_STDIN_BYTES


def take_stream(options: Options) -> int | None:
    """If `stdin` names a stream, such as `-` or `<(command)`, remove it and open that."""
    path = options.get("stdin")
    if not isinstance(path, str):
        return None
    if not _is_stream(path):
        _check_exists(path, options)
        return None
    del options["stdin"]
    if path != "-":
        try:
            return os.open(path, os.O_RDONLY)
        except OSError as error:
            raise BadInputError(f"Cannot read --stdin {path}: {error.strerror}.") from None
    if "-" in (options.get(kind) for kind in ("each_line", "each_row", "each_command")):
        raise BadInputError("Standard input cannot be both the sweep's file and --stdin.")
    if not is_readable(0):
        raise BadInputError("Cannot read standard input: it is not open for reading.")
    return 0


def is_readable(descriptor: int) -> bool:
    """Whether a descriptor is open for reading. Standard input is not, after `<&-` or `nohup`."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
    except OSError:
        return False


def read_stream(descriptor: int) -> bytes:
    """All of it, or enough to be refused as too long."""
    try:
        with open(descriptor, "rb", closefd=False) as stream:
            return stream.read(MAX_STDIN_BYTES + 1)
    except OSError as error:
        raise cannot_read(error) from None


def cannot_read(error: OSError) -> BadInputError:
    return BadInputError(f"Cannot read standard input: {error.strerror}.")


def _check_exists(path: str, options: Options) -> None:
    """Say now what would fail the task later, unless the file may be elsewhere or yet to come."""
    later = ("after", "after_any", "after_each", "not_before", "in_", "cwd", "on")
    if not (os.path.exists(path) or "{" in path or any(options.get(name) for name in later)):
        raise BadInputError(f"Cannot read --stdin {path}: No such file or directory.")


def _is_stream(path: str) -> bool:
    from headway.model.commands import OWN_STREAMS  # Nothing else in `submit` needs that module.

    if path == "-" or re.match(OWN_STREAMS, os.path.abspath(os.fsencode(path))):
        return True
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)
