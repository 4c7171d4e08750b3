"""Thin adapters over the commands of batch systems and SSH. They decide nothing.

shell         running a command where a site's commands run: here, or over SSH
errors        the ways in which a command fails
adapter       what all kinds have in common, and what each must add
script        what a pilot runs
credentials   reading a credential's files
logins        under which account a site's pilots run

Each other module is the adapter of one kind of site. `headway.model.site_kinds` lists them.
"""

from pkgutil import resolve_name

from headway.model.site_kinds import SITE_KINDS
from headway.sites.adapter import Adapter

ADAPTERS: dict[str, type[Adapter]] = {
    name: resolve_name(kind.adapter) for name, kind in SITE_KINDS.items()
}
