"""A worker: the process that offers one machine's resources and runs attempts on it.

lifecycle    starting a worker under its guard, and its exit code
loop         the event loop, which connects the state machine to everything below
uplink       the worker's end of its session with the server
config       what a worker is started with
workdir      the folders in which it keeps logs, sandboxes and its cache
failures     wording an error that fails one attempt
open_files   sharing out its limit of open files
probes       answering whether it shares a folder with the server
deputy       the program that sudo starts. Administrators' rules name this path

state/       every decision, as a state machine with no clock and no I/O
processes/   starting, signalling, measuring and reaping commands
output/      their standard output and standard error
staging/     their inputs, outputs and checkpoints
deputies/    running them under their owners' accounts
devices/     the CPUs, memory and GPUs that the worker offers
polling/     non-blocking sockets and queues for the event loop

Import at the top of a module, never on first use: a worker may outlive its installation.
"""
