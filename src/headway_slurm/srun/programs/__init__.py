"""The programs that srun runs on a job's nodes.

ledger      which step holds what. It is on the first node
launcher    sets up one task, and then becomes its command
pmi_server  answers the MPI ranks of one node

Each uses only the standard library, and travels as source. So it starts quickly, whatever the job
has done to its environment, and is of srun's own version.
"""

import os
from collections.abc import Iterator, Mapping, Sequence

from headway import Step
from headway_slurm.errors import SlurmError
from headway_slurm.srun.allocation import Task

_START = """exec "$HEADWAY_PYTHON" -IS -c 'import os; exec(os.environ["SRUN_PROGRAM"])' "$@" """


def start(
    task: Task,
    node: int,
    name: str,
    arguments: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    terminal: tuple[int, int] | None = None,
) -> Step:
    """`name` is the program's first argument, for listings of processes."""
    with open(os.path.join(os.path.dirname(__file__), f"{name}.py"), encoding="ascii") as file:
        variables = {"SRUN_PROGRAM": file.read(), **(env or {})}
    if "LD_LIBRARY_PATH" in os.environ:  # The node's Python may need it.
        variables["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    return task.exec(["/bin/sh", "-c", _START, "srun", name, *arguments], node, variables, terminal)


def lines(step: Step) -> Iterator[bytes]:
    """The lines that a program prints. If it fails with a message, that is raised."""
    rest = complaint = b""
    for stream, data in step.output():
        if stream == "stderr":
            complaint += data
        else:
            *whole, rest = (rest + data).split(b"\n")
            yield from whole
    if complaint.strip() and step.wait() > 0:
        raise SlurmError(complaint.decode(errors="replace").strip())
