"""Fit a small network with PyTorch's DistributedDataParallel, and survive being preempted.

Start it with `torchrun`, as `ddp.sh` does. However often it is stopped, it ends with the same
weights.
"""

import argparse
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=5000)
steps = parser.parse_args().steps

asked = []
signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))
# Only a job with `--preempt checkpoint` has this variable.
folder = Path(os.environ.get("HEADWAY_CHECKPOINT_DIR", "."))
checkpoint = folder / "state.pt"

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
first = 0
if checkpoint.exists():
    state = torch.load(checkpoint)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    first = state["step"]
parallel = nn.parallel.DistributedDataParallel(model)

for step in range(first, steps):
    # The signal reaches the ranks at different moments, and they must all stop at the same step.
    stop = torch.tensor(len(asked))
    dist.all_reduce(stop)
    if stop:
        if rank == 0:
            # Write and then rename, so that being killed halfway leaves the last checkpoint whole.
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, folder / "state.new")
            (folder / "state.new").replace(checkpoint)
        break
    torch.manual_seed(step * ranks + rank)
    inputs = torch.randn(512, 64)
    loss = nn.functional.mse_loss(parallel(inputs), inputs[:, :8].sin().sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0:
        print(f"step {step} loss {loss.item():.6f}")
else:
    if rank == 0:
        torch.save(model.state_dict(), folder / "model.pt")
dist.barrier()
dist.destroy_process_group()
