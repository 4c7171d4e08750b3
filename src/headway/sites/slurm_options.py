"""Reading a site's `submit_args` as `sbatch` will, and refusing those that would lose a pilot."""

from collections.abc import Iterator

from headway.model.errors import BadInputError
from headway.model.sites import Site

_LONG_NAMES = {
    "a": "array",
    "h": "help",
    "H": "hold",
    "M": "clusters",
    "Q": "quiet",
    "V": "version",
    "W": "wait",
}
_SHORT_FLAGS = "hHOQsvVW"
_SHORT_WITH_OPTIONAL_VALUE = "k"
_LONG_FLAGS = [
    "contiguous",
    "exclusive",
    "get-user-env",
    "help",
    "hold",
    "ignore-pbs",
    "nice",
    "no-kill",
    "no-requeue",
    "oom-kill-step",
    "overcommit",
    "oversubscribe",
    "parsable",
    "propagate",
    "quiet",
    "reboot",
    "requeue",
    "resv-ports",
    "spread-job",
    "stepmgr",
    "test-only",
    "usage",
    "use-min-nodes",
    "verbose",
    "version",
    "wait",
]
"""The long options that never take the next argument as their value."""

_NO_JOB = "makes sbatch submit nothing. Drop it."
_REFUSED = {
    "array": "would make many jobs of one pilot. Drop it, and use `max_pilots`.",
    "wait": "would keep sbatch from returning until the pilot has ended. Drop it.",
    "wrap": "would replace the pilot's script. Put commands in `setup`.",
    "hold": "would keep every pilot from starting. To pause a site, set max_pilots = 0.",
    "uid": "would make the pilot another user's job, which is not listed as yours. Drop it.",
    "quiet": "would hide the job's id. Drop it.",
    "test-only": "makes sbatch submit nothing. Drop it, and use `headway site check`.",
    "help": _NO_JOB,
    "usage": _NO_JOB,
    "version": _NO_JOB,
}
_REFUSED_VARIABLES = {"SBATCH_ARRAY_INX": "array", "SBATCH_WAIT": "wait"}
_CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")
"""The first that is set counts."""


def check(site: Site) -> None:
    for name, value in _options(site.submit_args):
        if not name:
            raise BadInputError(
                f"submit_args: sbatch would take {value!r} for its script. "
                "Write each option as --name=value, and put commands in `setup`."
            )
        for refused, cause in _REFUSED.items():
            if refused.startswith(name):
                raise BadInputError(f"submit_args: --{refused} {cause}")
    for key, variables in (("env", site.env), ("pass_env", site.pass_env)):
        for variable, option in _REFUSED_VARIABLES.items():
            if variable in variables:
                raise BadInputError(f"{key}: {variable} {_REFUSED[option]}")
        for variable in variables:
            if variable.startswith("SCANCEL_") and variable != "SCANCEL_CTLD":
                raise BadInputError(f"{key}: {variable} may keep pilots from ending. Drop it.")
    for variable in _CLUSTER_VARIABLES:
        if variable in site.pass_env:
            raise BadInputError(
                f"pass_env: a later server would look for pilots under another {variable}. "
                "Give its value in `env`."
            )


def clusters(site: Site) -> str:
    """The site's value for `--clusters`: names with commas, `all`, or nothing for the local one."""
    given = [value for name, value in _options(site.submit_args) if name in ("cluster", "clusters")]
    if given:
        return given[-1]
    for variables in (site.env, site.inherited):
        for name in _CLUSTER_VARIABLES:
            if name in variables:
                return variables[name]
    return ""


def asks_for_memory(site: Site) -> bool:
    """Whether `submit_args` have `--mem`, `--mem-per-cpu` or `--mem-per-gpu`."""
    return any(name == "mem" or name.startswith("mem-p") for name, _ in _options(site.submit_args))


def _options(arguments: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each option's name and value. An argument that is neither has an empty name.

    Long names may be abbreviated. `getopt` cannot be used, since plugins add options to `sbatch`.
    """
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        if argument in ("-", "--") or not argument.startswith("-"):
            yield "", argument
        elif argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            is_flag = any(flag.startswith(name) for flag in _LONG_FLAGS)
            if not (equals or is_flag) and rest and not rest[0].startswith("-"):
                value = rest.pop(0)
            yield name, value
        else:
            for end, letter in enumerate(argument[1:], 2):
                name = _LONG_NAMES.get(letter, f"-{letter}")
                if letter in _SHORT_FLAGS:
                    yield name, ""
                    continue
                value = argument[end:]
                if rest and not value and letter not in _SHORT_WITH_OPTIONAL_VALUE:
                    value = rest.pop(0)
                yield name, value
                break
