"""sshare: lists the shares of accounts, of which Headway has none. `sacctmgr` says who asks."""

from headway_slurm import query_options
from headway_slurm.errors import say
from headway_slurm.getopt import Option, flag
from headway_slurm.sacctmgr import NO_ACCOUNTS

OPTIONS = (
    *query_options.COMMON,
    Option("accounts", "A"),
    flag("all", "a"),
    Option("format", "o"),
    flag("help"),
    flag("long", "l"),
    flag("noheader", "n"),
    flag("parsable", "p"),
    flag("parsable2", "P"),
    Option("users", "u"),
    flag("Users", "U"),
)


def main(arguments: list[str]) -> int:
    options = query_options.read(arguments, OPTIONS).last()
    if query_options.print_help("sshare [OPTIONS]", OPTIONS, options):
        return 0
    if "noheader" not in options:
        say(f"sshare: {NO_ACCOUNTS} `headway usage` shows what each user has had.")
    return 0
