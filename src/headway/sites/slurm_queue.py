"""Reading the account's jobs from `squeue`, on one cluster, on several, or in a federation."""

import re
from typing import NamedTuple

from headway.sites.errors import SiteError, quote
from headway.sites.shell import Shell

ONLY_STATED_CLUSTERS = "unset SLURM_CLUSTERS SBATCH_CLUSTERS; "
"""Begins each line, so that `--clusters` alone decides which cluster a command goes to."""

# A filter in the site's `env` would make the queue seem empty.
_UNFILTERED = (
    f"{ONLY_STATED_CLUSTERS}"
    "unset SQUEUE_ACCOUNT SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_LICENSES; "
)
_SQUEUE = 'squeue --all --states=all --noconvert --user="$(id -un)" "$@"'
_FORMAT = "--format=%j\t%i\t%T\t%P\t%m\t%r"
_HEADING = "NAME\tJOBID\t"
# With several clusters, status 1 may mean that only some did not answer. Errors follow a NUL.
_SQUEUE_DESPITE_ERRORS = (
    f"{{ errors=$({_SQUEUE} 2>&1 >&3); status=$?; }} 3>&1; "
    '[ $status -le 1 ] || { printf %s "$errors" >&2; exit $status; }; printf "\\0%s" "$errors"'
)
_FIRST_FEDERATED_ID = 1 << 26

_WAITING = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"}
_ENDED = {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
}


class Job(NamedTuple):
    cluster: str
    """Empty for the cluster that Slurm's commands go to by default."""
    name: str
    id: str
    state: str
    partitions: str
    memory: str
    reason: str

    @property
    def is_waiting(self) -> bool:
        return self.state in _WAITING

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def was_refused(self) -> bool:
        """Whether this is the record of a request that `sbatch` refused, in better words."""
        return self.state == "FAILED" and self.reason == "BadConstraints"

    @property
    def is_revoked(self) -> bool:
        """Whether this is only the record of a job that a sibling in the federation has."""
        return self.state == "REVOKED"

    @property
    def is_federated(self) -> bool:
        return self.id.isdecimal() and int(self.id) >= _FIRST_FEDERATED_ID


class Queue(NamedTuple):
    jobs: list[Job]
    answered: frozenset[str]
    silent: frozenset[str] = frozenset()
    """The clusters that are known to have given no answer. `all` leaves out those that are down."""
    errors: str = ""


def are_several(clusters: str) -> bool:
    return "," in clusters or clusters.lower() == "all"


async def read_queue(shell: Shell, clusters: str) -> Queue:
    """Raises `SiteError` unless at least one of the clusters answers."""
    if are_several(clusters):
        return await _read_several(shell, clusters)
    where = f"--clusters={clusters}" if clusters else "--local"
    return Queue(await _read_one(shell, clusters, where), frozenset([clusters]))


async def read_siblings(shell: Shell) -> list[Job]:
    """The jobs of each cluster in the federation that answers."""
    return await _read_one(shell, "", "--sibling")


async def _read_one(shell: Shell, cluster: str, where: str) -> list[Job]:
    output = await shell.run("squeue", _UNFILTERED + _SQUEUE, "--noheader", _FORMAT, where)
    return _jobs(cluster, output)


async def _read_several(shell: Shell, clusters: str) -> Queue:
    """A cluster has answered only if the heading of its jobs follows its name.

    The status does not tell: `squeue` passes over a cluster that has shut down, and succeeds.
    """
    line = _UNFILTERED + _SQUEUE_DESPITE_ERRORS
    output = await shell.run("squeue", line, _FORMAT, f"--clusters={clusters}")
    listing, _, errors = output.partition("\0")
    _, *parts = re.split(r"(?m)^CLUSTER: (\S+)\n", listing)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    answers = {name: text for name, text in sections.items() if text.startswith(_HEADING)}
    if not answers:
        raise SiteError(f"squeue failed: {quote(errors) or 'no cluster answered.'}", 1)
    asked = sections.keys() | {*clusters.lower().split(",")} - {"all", ""}
    return Queue(
        jobs=[
            job for name, text in answers.items() for job in _jobs(name, text.partition("\n")[2])
        ],
        answered=frozenset(answers),
        silent=frozenset(asked - answers.keys()),
        errors=errors,
    )


def _jobs(cluster: str, text: str) -> list[Job]:
    width = len(Job._fields) - 1
    rows = (line.split("\t", width - 1) for line in text.splitlines())
    return [Job(cluster, *map(str.strip, row)) for row in rows if len(row) == width]
