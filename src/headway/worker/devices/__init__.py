"""The resources that a worker offers.

detect        the machine's CPUs, memory and GPUs, within this process's limits
allocation    what a batch system has granted to a pilot
choice        which GPUs are offered, and under which ids
watch         keeping an eye on them: who else uses them, their faults, and GPUs that come back
holders       which processes on a GPU are strangers
grant_gate    holding a grant of GPUs back until they have been looked at
readings      how much a GPU is in use
inquiry       asking the driver again and again, without waiting for it
monitor       the child process that asks NVML, of which `monitor_main` is the program
survey        what it says
nvml          its calls
"""
