"""Fit a line to noisy points by gradient descent, and save how well that went."""

import argparse
import json
import random
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--name", required=True)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--momentum", type=float, required=True)
parser.add_argument("--out", type=Path, required=True)
options = parser.parse_args()

noise = random.Random(0)
points = [(x / 2500, 3 * x / 2500 - 1 + noise.gauss(0, 0.1)) for x in range(-2500, 2500)]
slope = offset = slope_speed = offset_speed = 0.0
for _ in range(300):
    errors = [(slope * x + offset - y, x) for x, y in points]
    slope_speed = options.momentum * slope_speed + sum(e * x for e, x in errors) / len(points)
    offset_speed = options.momentum * offset_speed + sum(e for e, _ in errors) / len(points)
    slope -= options.lr * slope_speed
    offset -= options.lr * offset_speed

loss = sum((slope * x + offset - y) ** 2 for x, y in points) / len(points)
options.out.parent.mkdir(exist_ok=True)
options.out.write_text(json.dumps({"name": options.name, "loss": loss}))
print(f"{options.name}: y = {slope:.2f} x {offset:+.2f}")
