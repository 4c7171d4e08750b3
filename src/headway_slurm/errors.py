"""Errors and warnings, in the form that Slurm's commands give them."""

import sys
from contextlib import suppress

BAD_USAGE = 255
"""The exit code of sbatch and srun for an option that they cannot read."""

UNAVAILABLE = "Requested node configuration is not available"


class SlurmError(Exception):
    """Ends a command with `COMMAND: error: MESSAGE`, or with the message alone if `bare`."""

    def __init__(self, message: str, exit_code: int = 1, *, bare: bool = False) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.bare = bare


class RejectedError(SlurmError):
    """A job that is well formed, and is not accepted. `summary` is all that Slurm would say."""

    def __init__(self, summary: str, cause: str) -> None:
        super().__init__(f"{cause}\nUnable to allocate resources: {summary}")
        self.summary = summary
        self.cause = cause


class UsageError(Exception):
    """A command line that cannot be parsed. Its text is that of getopt_long."""


def invalid(option: str, cause: str = "") -> SlurmError:
    """The error for an option's value."""
    message = f"Invalid --{option} specification"
    return SlurmError(f"{message}: {cause}" if cause else message, BAD_USAGE)


def say(text: str) -> None:
    """Write a line to standard error, which may be closed."""
    if sys.stderr:
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)
