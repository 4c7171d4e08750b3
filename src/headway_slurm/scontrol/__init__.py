"""scontrol: `show` describes things, and `changes` has the commands that alter jobs and nodes."""

from collections.abc import Callable

from headway_slurm import VERSION, query_options
from headway_slurm.errors import SlurmError
from headway_slurm.getopt import flag
from headway_slurm.options import refused
from headway_slurm.scontrol import changes, show
from headway_slurm.scontrol.keywords import find, too_few

OPTIONS = (
    *query_options.COMMON,
    flag("all", "a"),
    flag("details", "d"),
    flag("future", "F"),
    flag("help", "h"),
    flag("hide"),
    flag("oneliner", "o"),
    flag("quiet", "Q"),
    flag("sibling"),
    refused("uid", "a user acts under their own name", "u"),
)

_CHANGES: dict[str, Callable[[list[str]], int]] = {
    "hold": changes.hold,
    "holdu": changes.hold,
    "uhold": changes.hold,
    "release": changes.release,
    "requeue": changes.requeue,
    "resume": changes.resume,
    "suspend": changes.suspend,
    "update": changes.update,
}
_REFUSED = {
    "create": "book resources with `headway book`",
    "delete": "cancel a booking with `headway cancel`",
    "requeuehold": "use `scontrol hold`, and then `scontrol requeue`",
    "top": "use `scontrol update JobId=JOB Priority=NUMBER`",
    "write": "it does not give a job's script back, and has no slurm.conf",
    **dict.fromkeys(
        (
            *("abort", "cancel_reboot", "completing", "errnumstr", "fsdampeningfactor"),
            *("listpids", "notify", "pidinfo", "reboot", "reconfigure", "schedloglevel"),
            *("setdebug", "setdebugflags", "shutdown", "takeover", "token", "wait_job"),
        ),
        "`scontrol --help` lists the commands that it has",
    ),
}
_USAGE = f"""scontrol [OPTIONS] COMMAND
  show {"|".join(show.ENTITIES)} [NAME]
  hold|release|requeue|suspend|resume JOB[_INDEX],...
  update JobId=JOB {"|".join(changes.JOB_TERMS)}=VALUE...
  update NodeName=NODES State=DRAIN|RESUME
  ping
  version"""


def main(arguments: list[str]) -> int:
    parsed = query_options.read(arguments, OPTIONS)
    options = parsed.last()
    if query_options.print_help(_USAGE, OPTIONS, options):
        return 0
    if not parsed.operands:
        raise query_options.refuse("The interactive mode", "give a command. See --help")
    word, *words = parsed.operands
    command = find(word, ["help", "ping", "show", "version", *_CHANGES, *_REFUSED])
    match command:
        case None:
            raise SlurmError(f"invalid keyword: {word}", bare=True)
        case "help":
            query_options.print_help(_USAGE, OPTIONS, {"help": ""})
        case "version":
            print(VERSION)
        case "ping":
            return show.ping()
        case _ if command in _REFUSED:
            raise query_options.refuse(command, _REFUSED[command])
        case _ if not words:
            raise too_few(command)
        case "show":
            return show.main(words, one_line="oneliner" in options)
        case _:
            return _CHANGES[command](words)
    return 0
