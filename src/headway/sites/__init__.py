"""Thin adapters over the commands of Slurm, HTCondor and SSH. They decide nothing.

shell         running a command where a site's commands run: here, or over SSH
adapter       what all kinds have in common, and what each must add
script        what a pilot runs
credentials   reading a credential's files
"""

from headway.model.sites import Kind
from headway.sites.adapter import Adapter
from headway.sites.htcondor import HTCondor
from headway.sites.slurm import Slurm
from headway.sites.ssh import Ssh

ADAPTERS: dict[Kind, type[Adapter]] = {"slurm": Slurm, "htcondor": HTCondor, "ssh": Ssh}
