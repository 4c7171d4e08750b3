"""sacctmgr: lists accounts, of which Headway has none.

Snakemake runs it, and then sshare, to check a rule's account. It takes any account if both list
nothing, and fails if either is missing.
"""

from headway_slurm import query_options
from headway_slurm.errors import say
from headway_slurm.getopt import flag

OPTIONS = (
    flag("associations", "s"),
    flag("help", "h"),
    flag("immediate", "i"),
    flag("noheader", "n"),
    flag("parsable", "p"),
    flag("parsable2", "P"),
    flag("quiet", "Q"),
    flag("readonly", "r"),
    flag("version", "V"),
)

NO_ACCOUNTS = "Headway has no accounts: a job's --account and --qos are only labels."

_LISTS = ("accounts", "associations", "qos", "users", "wckeys")


def main(arguments: list[str]) -> int:
    parsed = query_options.read(arguments, OPTIONS)
    options = parsed.last()
    if query_options.print_help(f"sacctmgr list {'|'.join(_LISTS)}", OPTIONS, options):
        return 0
    command, entity, *_ = (word.lower() for word in [*parsed.operands, "", ""])
    if not (command in ("list", "show") and entity and any(x.startswith(entity) for x in _LISTS)):
        what = f"sacctmgr {command} {entity}".strip()
        raise query_options.refuse(what, "its users are managed with `headway user`")
    if "noheader" not in options:
        say(f"sacctmgr: {NO_ACCOUNTS}")
    return 0
