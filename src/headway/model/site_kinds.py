"""The table of site kinds. A new kind is one entry here, and one adapter in `headway.sites`.

An entry has what the command line and the scheduler need to know of a kind, as plain values, since
they do not import adapters. All that runs at a site, or inside a pilot, is in the adapter.
"""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct


class SiteKind(Struct, frozen=True, kw_only=True):
    adapter: str
    """The kind's subclass of `headway.sites.adapter.Adapter`, as `module:class`."""
    is_batch_system: bool = True
    """Whether each pilot is a batch job, which asks for resources and a time limit."""
    has_hosts: bool = False
    """Whether pilots are started on the site's `hosts`, over SSH."""
    own_keys: tuple[str, ...] = ()
    """The keys of a site that only this kind has."""
    unused_keys: tuple[str, ...] = ()
    """The keys of a site, or of a credential, that mean nothing to this kind."""
    default_memory: str | None = None
    """What a pilot asks for if the site file states no memory. None leaves that to the site."""
    config_variables: tuple[str, ...] = ()
    """The variables that the kind's commands need from the shell that applies a site file."""
    job_variables: tuple[str, ...] = ()
    """Patterns for the variables that describe one batch job, which tasks must not inherit."""


SITE_KINDS = {
    "slurm": SiteKind(
        adapter="headway.sites.slurm:Slurm",
        config_variables=("SLURM_CONF", "SLURM_CLUSTERS"),
        job_variables=(r"SLURM_(?!CONF$)\w+", r"SLURMD_\w+"),
    ),
    "htcondor": SiteKind(
        adapter="headway.sites.htcondor:HTCondor",
        default_memory="2G",  # HTCondor's own default is too little for a worker.
        config_variables=("CONDOR_CONFIG",),
        job_variables=(r"_CONDOR_(JOB_\w+|MACHINE_AD|SCRATCH_DIR|SLOT\w*|ANCESTOR_\w+)",),
    ),
    "ssh": SiteKind(
        adapter="headway.sites.ssh:Ssh",
        is_batch_system=False,
        has_hosts=True,
        unused_keys=("disk",),
    ),
    "dask": SiteKind(
        adapter="headway.sites.dask:Dask",
        is_batch_system=False,
        own_keys=(
            *("address", "scheduler_file", "cluster", "cluster_args", "python"),
            *("tls_ca_file", "tls_cert", "tls_key"),
        ),
        unused_keys=("hosts", "login", "ssh_args", "submit_args", "disk", "account", "ssh_key"),
        # A cluster class may run the commands of any of these systems.
        config_variables=(
            *("DASK_CONFIG", "DASK_ROOT_CONFIG", "KUBECONFIG", "SLURM_CONF", "CONDOR_CONFIG"),
            *("PBS_CONF_FILE", "LSF_ENVDIR", "SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT"),
        ),
        job_variables=("HEADWAY_DASK_GRANT",),
    ),
}

# msgspec validates requests against the literal, and a type checker cannot read a computed one.
if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*SITE_KINDS]
