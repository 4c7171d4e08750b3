"""Train a small PyTorch network to tell whether a point is in a circle, and report how it does."""

import argparse
import json
import os
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

# A task sees only the GPUs that it asked for.
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(options.seed)
points = torch.randn(2000, 2, device=device)
labels = (points.norm(dim=1) < 1).long()
train, validate = slice(0, 1000), slice(1000, None)

model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=options.lr)
for epoch in range(1, 201):
    loss = nn.functional.cross_entropy(model(points[train]), labels[train])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if epoch % 50 == 0:
        print(f"epoch {epoch} loss {loss.item():.4f}")

accuracy = (model(points[validate]).argmax(dim=1) == labels[validate]).float().mean()
Path("models").mkdir(exist_ok=True)
torch.save(model.state_dict(), f"models/{options.lr}-{options.seed}.pt")

if result := os.environ.get("HEADWAY_RESULT"):
    Path(result).write_text(json.dumps({"loss": loss.item(), "accuracy": accuracy.item()}))
