"""Thin adapters over the commands of batch systems and SSH. They decide nothing.

shell         running a command where a site's commands run: here, or over SSH
environment   which variables a command gets
framing       telling a command's output from a login's
routes        how `ssh` logs in under a credential
connections   the SSH connection that a route's commands share
process       a child process and its pipes
errors        the ways in which a command fails
adapter       what all kinds have in common, and what each must add
script        what a pilot runs
overhead      what a pilot's worker takes of its memory and disk
credentials   reading a credential's files
logins        under which account a site's pilots run

Each other module is the adapter of one kind of site, or a part of the one whose name it begins
with. `headway.model.site_kinds` lists the kinds.
"""

from pkgutil import resolve_name

from headway.model.site_kinds import SITE_KINDS
from headway.sites.adapter import Adapter

ADAPTERS: dict[str, type[Adapter]] = {
    name: resolve_name(kind.adapter) for name, kind in SITE_KINDS.items()
}
