"""Reading the limits of the account's associations and of each QOS, and how much is used."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from headway.sites.errors import SiteError
from headway.sites.shell import Shell
from headway.sites.slurm_queue import ONLY_STATED_CLUSTERS

_SCONTROL = (
    f"{ONLY_STATED_CLUSTERS}for cluster; do "
    'scontrol ${cluster:+"--clusters=$cluster"} show assoc_mgr users="$(id -un)" flags=assoc,qos '
    "|| exit; done"
)


class Limit(NamedTuple):
    most: int
    used: int


async def read_limits(shell: Shell, clusters: Iterable[str], field: str) -> list[Limit]:
    """The limits that `scontrol show assoc_mgr` calls `field`, or none if they cannot be read.

    An empty name is the default cluster.
    """
    try:
        output = await shell.run("scontrol", _SCONTROL, *clusters)
    except SiteError:
        return []
    found = re.findall(rf"\b{field}=([0-9]+)\(([0-9]+)\)", output)
    return [Limit(int(most), int(used)) for most, used in found]
