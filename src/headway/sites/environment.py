"""Which variables a site's commands get, and through them its pilots.

The server's own are those of whichever shell started it, so only a listed few are passed on.
"""

import os
import pwd
import re
import shlex
from contextlib import suppress

from headway.model.environment import describes_here
from headway.model.errors import BadInputError
from headway.model.site_kinds import SITE_KINDS
from headway.model.sites import Site

_ALLOWED = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LC_\w+|XDG_(CACHE|CONFIG|DATA|STATE)_HOME"
    # These may be needed to start this installation's Python, or a batch system's commands.
    r"|LD_LIBRARY_PATH|PYTHON(HOME|PATH|USERBASE|NOUSERSITE)|HEADWAY_HOME"
    # These say where credentials are, and hold none.
    r"|KRB5CCNAME|KRB5_CONFIG|X509_CERT_DIR|X509_USER_PROXY|BEARER_TOKEN_FILE"
)
_ALLOWED_FOR_SSH = ("SSH_AUTH_SOCK", "SSH_SK_PROVIDER", "XDG_RUNTIME_DIR")

# A login's start-up files may set options for Slurm's commands. Only the account to charge is kept.
_UNSET_OPTIONS = (
    "unset SSH_AUTH_SOCK $(env | LC_ALL=C sed -n -E "
    r"'/^SBATCH_ACCOUNT=/d; s/^((SBATCH|SCANCEL|SQUEUE)_[A-Z0-9_]*)=.*/\1/p')"
)
_DEFAULT_CONFIG_FILES = {
    "SLURM_CONF": (
        "/etc/slurm/slurm.conf",
        "/etc/slurm-llnl/slurm.conf",
        "/run/slurm/conf/slurm.conf",
    ),
    "CONDOR_CONFIG": ("/etc/condor/condor_config", "/usr/local/etc/condor_config"),
}
"""The variables that name a batch system's configuration, and where it is found without them."""


def for_commands(site: Site) -> dict[str, str]:
    """The environment of a site's commands on the server's machine."""
    environment = _allowed(site)
    for name in SITE_KINDS[site.kind].config_variables:
        if name in site.inherited:
            environment[name] = site.inherited[name]
        elif name in os.environ and not describes_here(name):
            environment[name] = os.environ[name]
    return environment | _of_server(site.pass_env) | site.env


def for_ssh(site: Site) -> dict[str, str]:
    """The environment of `ssh` itself, and of a ProxyCommand."""
    return _allowed(site) | _of_server(_ALLOWED_FOR_SSH + site.pass_env)


def for_far_side(site: Site) -> str:
    """A line of shell that turns the environment of a login into that of the site's commands."""
    steps = [_UNSET_OPTIONS]
    if site.login:
        steps += _fallbacks(site)
    for name, value in (_of_server(site.pass_env) | site.env).items():
        # `newline` stands in for that character, so that the whole remains one line.
        quoted = '"$newline"'.join(map(shlex.quote, value.split("\n")))
        steps.append(f"export {name}={quoted}")
    return "; ".join([r"newline=$(printf '\n.'); newline=${newline%.}", *steps])


def check_pass_env(site: Site) -> None:
    for name in site.pass_env:
        if name not in os.environ:
            raise BadInputError(
                f"sites.{site.name}.pass_env: the server has no variable {name}. "
                "Export it and start the server again, or give its value in the site's env."
            )


def _fallbacks(site: Site) -> list[str]:
    """Steps that use the variables of the shell that applied a site, where a login has no better.

    That shell may belong to another cluster, so the far side's own settings come first.
    """
    steps = []
    if folders := ":".join(filter(os.path.isabs, site.inherited.get("PATH", "").split(":"))):
        steps.append(f'PATH="$PATH":{shlex.quote(folders)}')
    for name in SITE_KINDS[site.kind].config_variables:
        if name not in site.inherited:
            continue
        value = shlex.quote(site.inherited[name])
        reasons_not_to = [f'[ -n "${name}" ]']
        if defaults := _DEFAULT_CONFIG_FILES.get(name):
            reasons_not_to += [f"[ -e {file} ]" for file in defaults]
            reasons_not_to.append(f"[ ! -r {value} ]")
        steps.append(" || ".join([*reasons_not_to, f"export {name}={value}"]))
    return steps


def _allowed(site: Site) -> dict[str, str]:
    environment = {}
    with suppress(KeyError):  # A service manager may set none of these.
        user = pwd.getpwuid(os.getuid())
        environment = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
    environment |= {name: value for name, value in os.environ.items() if _ALLOWED.fullmatch(name)}
    paths = (site.inherited.get("PATH"), os.environ.get("PATH", os.defpath))
    return environment | {"PATH": ":".join(filter(None, paths))}


def _of_server(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
