"""Runs the helper as a script, so that its package is found without the rest of Headway."""

from importlib import import_module

if __name__ == "__main__":  # A LocalCluster's processes import this script again.
    import_module("headway_helper.daemon").main()
