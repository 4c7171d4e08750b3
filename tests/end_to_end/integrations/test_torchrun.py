"""A bare `torchrun` under `--nodes`, with the real PyTorch."""

from pathlib import Path

import pytest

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


def test_two_runs_at_once_each_find_their_own_nodes(hosts):
    (hosts.folder / "reduce.py").write_text(ALL_REDUCE)
    two, one = (hosts.submit("--nodes", n, "--", TORCHRUN, "reduce.py") for n in (2, 1))
    hosts("wait", two, one)
    assert hosts("logs", two).stdout.splitlines() == ["rank 0 of 2 has 3", "rank 1 of 2 has 3"]
    assert hosts("logs", one).stdout.splitlines() == ["rank 0 of 1 has 1"]
