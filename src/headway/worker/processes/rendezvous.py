"""The variables by which the nodes of a task find each other.

`torchrun` takes the default of each option from a PET_ variable, so its flags win. MASTER_ADDR,
RANK and the like are left to it: Lightning would conclude from them that it had been launched.
"""

import re
import socket
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from headway.model.commands import Command
from headway.model.environment import with_defaults

LOOPBACK = "127.0.0.1"

_ON_ITS_OWN = rb"--standalone\b|--nnodes[= ]+1(:1)?(?![0-9:])"


class Rendezvous(NamedTuple):
    addresses: tuple[str, ...]
    port: int
    rank: int

    def added_to(self, env: Mapping[str, str], command: Command) -> dict[str, str]:
        defaults = self._torch_defaults(env) if _suits_torchrun(command) else {}
        return with_defaults(env, defaults) | {
            "HEADWAY_MAIN_ADDRESS": self.addresses[0],
            "HEADWAY_MAIN_PORT": str(self.port),
            "HEADWAY_NODE_ADDRESSES": ",".join(self.addresses),
        }

    def _torch_defaults(self, env: Mapping[str, str]) -> dict[str, str]:
        defaults = {
            "PET_NNODES": str(len(self.addresses)),
            "PET_NODE_RANK": str(self.rank),
            "PET_MASTER_ADDR": env.get("MASTER_ADDR") or self.addresses[0],
            "PET_MASTER_PORT": env.get("MASTER_PORT") or str(self.port),
        }
        # Gloo would use the address of the host's name, which is often a loopback address.
        if len(self.addresses) > 1 and (interface := _interface_with(self.addresses[self.rank])):
            defaults["GLOO_SOCKET_IFNAME"] = interface
        return defaults


def _suits_torchrun(command: Command) -> bool:
    """A `torchrun` that is meant for one node would take the defaults, and wait for the others."""
    text = b" ".join([*command.argv, command.script or b""])
    return not (command.first_node_only or re.search(_ON_ITS_OWN, text))


def _interface_with(address: str) -> str | None:
    """The address of the server's own worker may be a name."""
    try:
        ips = {found[4][0] for found in socket.getaddrinfo(address, 0)}
    except OSError:
        return None
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address in ips for each in addresses):
            return name
    return None
