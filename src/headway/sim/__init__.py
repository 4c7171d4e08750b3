"""Replaying traces through the real scheduler and worker machines, on a virtual clock."""
