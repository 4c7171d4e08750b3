"""The `headway` command. Each module is a group of commands that parse, call and print."""

import os
import signal
import sys
import warnings
from typing import NoReturn

import click

from headway.cli.commands import LazyCommands
from headway.cli.output import message_of, say
from headway.model.errors import (
    OWN_FAILURE,
    BadInputError,
    HeadwayError,
    HeadwayWarning,
    RefusedError,
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=LazyCommands(),
)
@click.version_option(package_name="headway", message="%(prog)s %(version)s")
def headway() -> None:
    """Run commands and sweeps on your machines' CPUs and GPUs, and never lose one.

    The first command starts a server by itself. HEADWAY_HOME chooses its state folder.

    \b
    Examples:
      headway run -- python train.py
      headway submit --each-row runs.csv --gpus 1 -- python train.py --lr {lr}
      headway book --gpus 2 --from 'thu 14:00' --for 3h
      headway jobs
      headway logs last --follow
    """


def main() -> NoReturn:
    warnings.simplefilter("always", HeadwayWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message_of(message)}")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(_run(sys.argv[1:]))


def _run(arguments: list[str]) -> int:
    # These have one exit code for Headway's own failures, and leave all others to their command.
    own_failure = OWN_FAILURE if arguments[:1] in (["run"], ["exec"]) else None
    try:
        code = headway.main(arguments, "headway", standalone_mode=False)
        return code if isinstance(code, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        say(error.format_message())
        return BadInputError.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "headway"
        say(f"Error: {error.format_message()}\nSee `{command} --help`.")
        return own_failure or BadInputError.exit_code
    except HeadwayError as error:
        label = "Refused" if isinstance(error, RefusedError) else "Error"
        say(f"{label}: {message_of(error)}")
        return own_failure or error.exit_code
    except (KeyboardInterrupt, click.Abort):
        return 128 + signal.SIGINT
    except OSError as error:
        say(f"Error: Cannot write the output: {error.strerror}.")
        os._exit(own_failure or 1)  # Exiting in the usual way would try to write it again.
