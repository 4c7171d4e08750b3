"""Frozen value types, messages, errors and units: what every other package speaks."""
