"""The terms of a job that only Slurm's commands know, which are kept in its annotations."""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct, ValidationError, convert, to_builtins

from headway_slurm import DEFAULT_PARTITION
from headway_slurm.units import parse_counts

_PREFIX = "slurm."


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A job that Slurm's commands did not submit has the defaults. A count of 0 was not given."""

    command: str = ""
    """The script's path and arguments, or what srun runs. Empty for stdin and `--wrap`."""
    array: str = ""
    """The indexes, without a `%` limit, if it is an array."""
    partition: str = DEFAULT_PARTITION
    account: str = ""
    comment: str = ""
    qos: str = ""
    wckey: str = ""
    reservation: str = ""
    constraint: str = ""
    dependency: str = ""
    nodelist: str = ""
    exclude: str = ""
    gres: str = ""
    """For each node, as in `gpu:a100:2`."""
    nice: int = 0
    batch: bool = False
    """Whether sbatch submitted it."""
    tasks: int = 0
    tasks_per_node: int = 0
    cpus_per_task: int = 0
    gpus_per_task: int = 0
    megabytes_per_cpu: int = 0
    layout: str = ""
    """How many tasks each node has, as in `2(x3),1`."""
    distribution: str = ""
    overcommit: bool = False
    stdin: str = ""
    stdout: str = ""
    """A file name pattern, as given or by default."""
    stderr: str = ""
    submit_host: str = ""

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> Self:
        """Anyone can annotate a job, so what cannot be read counts as nothing."""
        fields = {
            name.removeprefix(_PREFIX): value
            for name, value in annotations.items()
            if name.startswith(_PREFIX)
        }
        try:
            return convert(fields, cls, strict=False)
        except ValidationError:
            return cls()

    def annotations(self) -> dict[str, str]:
        return {_PREFIX + name: str(value) for name, value in to_builtins(self).items()}

    def tasks_on_nodes(self, nodes: int) -> list[int]:
        """One task on each node, unless the job says otherwise."""
        try:
            return parse_counts(self.layout)
        except ValueError:
            return [1] * nodes
