"""Headway's speed, as ratios within one run: `python -m benchmarks [NAME...]`."""
