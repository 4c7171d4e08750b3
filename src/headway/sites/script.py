"""What a pilot runs: the site's set-up lines, and then a worker.

The set-up lines are the only shell in it that is not ours. Every other value is quoted, and the
ticket and the credential are files beside it.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable

from headway.model.sites import LENT_VARIABLES, PilotTerms
from headway.sites.shell import WITHOUT_FRONT

TRIAL_IDLE_SECONDS = 60.0

# A login shell is what has `module`, and it may change its folder.
_AS_LOGIN_SHELL = '[ "$#" = 1 ] || exec bash -l "$0" "$PWD"'
_NOT_FOUND = "There is no headway command here. Put it on the PATH with the site's setup lines."


def script(pilot: PilotTerms, lent: Iterable[str]) -> str:
    """The text of `pilot.sh`. `lent` names the credential's files that lie beside it."""
    site = pilot.site
    lines = [
        "#!/bin/sh",
        _AS_LOGIN_SHELL if site.setup else 'set -- "$PWD"',
        "headway_files=$1",
        "shift",
        f'export PATH={shlex.quote(_own_path())}:"$PATH"',
        f"unset {' '.join(LENT_VARIABLES.values())}",
    ]
    lines += [f'export {LENT_VARIABLES[name]}="$headway_files/{name}"' for name in lent]
    for number, line in enumerate(site.setup, 1):
        failed = f'echo "Line {number} of setup failed with status $?."'
        lines.append(f"eval {shlex.quote(line)} || {{ {failed}; exit 1; }}")
    lines.append(WITHOUT_FRONT)  # The login shell or the set-up may have added its folder.
    lines.append(f"command -v headway > /dev/null || {{ echo {shlex.quote(_NOT_FOUND)}; exit 1; }}")
    options = shlex.join(_options(pilot))
    lines.append(f'exec headway worker start --join "$headway_files/ticket" {options}')
    return "".join(f"{line}\n" for line in lines)


def _own_path() -> str:
    """The folders of this installation's programs, so that a site that shares it needs no setup."""
    programs = filter(None, (sys.executable, shutil.which("headway")))
    return ":".join(dict.fromkeys(map(os.path.dirname, programs)))


def _options(pilot: PilotTerms) -> list[str]:
    site = pilot.site
    values = {
        "pilot": ":".join(filter(None, (site.kind, str(pilot.id), pilot.user))),
        "name": pilot.name,
        "priority": site.priority,
        "idle-timeout": f"{TRIAL_IDLE_SECONDS if pilot.is_check else site.idle_timeout:.3f}s",
        "lifetime": site.lifetime and f"{site.lifetime:.3f}s",
        "memory": site.memory and f"{site.memory}B",
        "workdir": site.workdir,
        "cache-size": None if site.cache_size is None else f"{site.cache_size}B",
    }
    if site.hosts:  # A batch system says what it has granted.
        values |= {"cpus": site.cpus, "gpus": site.gpus}
    options = [f"--{name}={value}" for name, value in values.items() if value is not None]
    options += [f"--label={label}" for label in (site.name, *site.labels)]
    options += [f"--resource={name}={amount}" for name, amount in site.resources.items()]
    options += [f"--root={name}={path}" for name, path in site.roots.items()]
    if not site.shared_fs:
        options.append("--no-shared-fs")
    if site.run_as_user:
        options.append("--run-as-user")
    return options
