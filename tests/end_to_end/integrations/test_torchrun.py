"""A bare `torchrun` under `--nodes`, with the real PyTorch."""

from pathlib import Path

import pytest

from tests.end_to_end.driver import until
from tests.end_to_end.lab import two_hosts

TORCHRUN = Path(__file__).parents[3] / ".venv/integrations/bin/torchrun"
ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"rank {dist.get_rank()} of {dist.get_world_size()} has {total.item()}\\n", end="")
dist.destroy_process_group()
"""

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def hosts(lab):
    """The server's own worker, and one on another host. Their host's name leads to loopback."""
    with two_hosts() as (near, far):
        lab.before = near.enter
        lab.open("--name", "head", "--cpus", 2, host=near.address)
        lab.join("far", before=far.enter)
        yield lab
        lab.close()
        lab.before = []


def test_a_bare_torchrun_spans_two_hosts(hosts):
    (hosts.folder / "reduce.py").write_text(ALL_REDUCE)
    job = hosts.submit("--nodes", 2, "--", TORCHRUN, "reduce.py")
    until(lambda: hosts.state(job) not in ("waiting", "running"), seconds=500)
    assert hosts.state(job) == "succeeded"
    # Not its standard error: `torchrun` logs a harmless traceback there whenever the first node
    # exits before the other has read their exit barrier.
    output = hosts("logs", job, "--stdout").stdout
    assert output.splitlines() == ["rank 0 of 2 has 3", "rank 1 of 2 has 3"]
