"""A bare `torchrun` under `--nodes`, with the real PyTorch."""

from pathlib import Path

import pytest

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


def test_two_runs_on_one_host_each_find_their_own_nodes(cluster):
    (cluster.folder / "reduce.py").write_text(ALL_REDUCE)
    two, one = (cluster.submit("--nodes", n, "--", TORCHRUN, "reduce.py") for n in (2, 1))
    cluster("wait", two, one)
    assert cluster("logs", two).stdout.splitlines() == ["rank 0 of 2 has 3", "rank 1 of 2 has 3"]
    assert cluster("logs", one).stdout.splitlines() == ["rank 0 of 1 has 1"]
