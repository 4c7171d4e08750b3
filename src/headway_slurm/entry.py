"""Runs one of the commands, and turns what it raises into a message and an exit code."""

import os
import signal
import sys
import warnings
from importlib import import_module

from headway import HeadwayError, HeadwayWarning
from headway_slurm import COMMANDS
from headway_slurm.errors import BAD_USAGE, SlurmError, UsageError, say

_NOT_FOUND = 127


def main(command: str, arguments: list[str]) -> int:
    if command not in COMMANDS:
        say(f"Error: {command!r} is not one of {', '.join(COMMANDS)} and path.")
        return 2
    if os.environ.get("HEADWAY_SITE_COMMAND"):
        say(
            f"{command}: error: this is Headway's {command}, and a site needs Slurm's own. "
            "Take it off the site's PATH."
        )
        return _NOT_FOUND
    warnings.simplefilter("always", HeadwayWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"{command}: warning: {message}")
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors=errors)
    try:
        code: int = import_module(f"headway_slurm.{command}").main(arguments)
        if sys.stdout:
            sys.stdout.flush()
        return code
    except UsageError as error:
        say(f'{command}: {error}\nTry "{command} --help" for more information')
        return BAD_USAGE if command in ("sbatch", "srun") else 1
    except SlurmError as error:
        for line in str(error).split("\n"):
            say(line if error.bare else f"{command}: error: {line}")
        return error.exit_code
    except HeadwayError as error:
        say(f"{command}: error: {error}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # Exiting in the usual way would try to write again.
    except OSError as error:
        say(f"{command}: error: {error}")
        os._exit(1)
