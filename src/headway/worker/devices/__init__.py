"""The resources that a worker offers.

detect       the machine's CPUs, memory and GPUs, within this process's limits
allocation   what a batch system has granted to a pilot
gpus         watching for GPUs that are in use outside Headway
"""
