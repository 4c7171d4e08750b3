"""What squeue, sacct, sinfo, scancel and scontrol share in reading their command lines."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from headway_slurm import CLUSTER_NAME, VERSION
from headway_slurm.errors import SlurmError
from headway_slurm.getopt import Option, Parsed, Takes, flag, parse
from headway_slurm.options import describe, refused

COMMON = (
    Option("clusters", "M", aliases=("cluster",)),
    flag("federation"),
    flag("local"),
    flag("usage"),
    flag("verbose", "v"),
    flag("version", "V"),
    refused("json", "use a format, or the --json of Headway's own commands", takes=Takes.OPTIONAL),
    refused("yaml", "use a format, or the --json of Headway's own commands", takes=Takes.OPTIONAL),
)


def read(arguments: Sequence[str], table: Iterable[Option]) -> Parsed:
    """Options may follow operands, and one that is refused exits with 1."""
    try:
        return parse(arguments, table, permute=True)
    except SlurmError as error:
        raise SlurmError(str(error)) from None


def refuse(what: str, cause: str) -> SlurmError:
    return SlurmError(f"{what} is not supported by Headway: {cause}")


def from_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """The options that are set by variables, from a table of each variable's option."""
    return {option: os.environ[name] for name, option in variables.items() if os.environ.get(name)}


def print_help(usage: str, table: Sequence[Option], options: Mapping[str, str]) -> bool:
    """Answer `--help`, `--usage` or `--version`, and say whether one was given."""
    if "version" in options:
        print(VERSION)
    elif "help" in options or "usage" in options:
        print(describe(usage, table))
    else:
        return False
    return True


def cluster_heading(options: Mapping[str, str]) -> str | None:
    """There is one cluster. As for sbatch, any name for it will do."""
    names = options.get("clusters")
    if names is None or "noheader" in options:
        return None
    return f"CLUSTER: {CLUSTER_NAME if names == 'all' else names}"


def repeat(show: Callable[[], None], options: Mapping[str, str]) -> None:
    """Show a listing once, or every `--iterate` seconds, each time under its headings."""
    period = options.get("iterate")
    if period is not None and not (period.isdecimal() and 0 < int(period) < 1 << 31):
        raise SlurmError(f"--iterate={period}")
    is_dated = "noheader" not in options and options.keys() & {"long", "iterate", "verbose"}
    while True:
        if is_dated:
            print(time.asctime())
        if heading := cluster_heading(options):
            print(heading)
        show()
        if period is None:
            return
        print(flush=True)
        time.sleep(int(period))
