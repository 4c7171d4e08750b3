"""Fit a line to noisy points by gradient descent, save it, and report how well it fits."""

import argparse
import json
import os
import random
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--momentum", type=float, default=0.9)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

noise = random.Random(options.seed)
points = [(x / 2500, 3 * x / 2500 - 1 + noise.gauss(0, 0.1)) for x in range(-2500, 2500)]
slope = offset = slope_speed = offset_speed = 0.0
for _ in range(300):
    errors = [(slope * x + offset - y, x) for x, y in points]
    slope_speed = options.momentum * slope_speed + sum(e * x for e, x in errors) / len(points)
    offset_speed = options.momentum * offset_speed + sum(e for e, _ in errors) / len(points)
    slope -= options.lr * slope_speed
    offset -= options.lr * offset_speed

loss = sum((slope * x + offset - y) ** 2 for x, y in points) / len(points)
print(f"y = {slope:.2f} x {offset:+.2f}")

model = Path(f"models/{options.lr}-{options.momentum}-{options.seed}.json")
model.parent.mkdir(exist_ok=True)
model.write_text(json.dumps({"slope": slope, "offset": offset}))

if result := os.environ.get("HEADWAY_RESULT"):
    Path(result).write_text(json.dumps({"loss": loss}))
