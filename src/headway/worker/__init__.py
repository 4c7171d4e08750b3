"""A worker, which offers one machine's resources, and the deputies that run its attempts.

The worker's process:

lifecycle    starting a worker, and another when it crashes
handover     what it writes down for the next
loop         its event loop, which connects the router to everything below
uplink       its end of its session with the server
spare_memory how much more memory its tasks could take
staging/     the inputs, outputs and checkpoints of attempts
devices/     the CPUs, memory and GPUs that it offers

A deputy's process:

deputy       the program. Administrators' sudo rules and users' authorized keys name this path
deputies/    its event loop and guard, and how a worker starts and reaches it
processes/   starting, signalling, measuring and reaping commands
output/      their standard output and standard error
steps/       commands within them, and their callers' streams
probes       answering whether it shares a folder with the server
open_files   sharing out its limit of open files
sender       sending a notification, in a deputy that does nothing else

Both:

state/       every decision, as state machines with no clock and no I/O
config       what a worker is started with
clocks       the time that is recorded for attempts
failures     wording an error that fails one attempt
polling/     non-blocking sockets and queues for the event loops

Import at the top of a module, never on first use: both may outlive their installation.
"""
