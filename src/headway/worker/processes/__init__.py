"""The processes of attempts, from their start until the last of them is gone.

manager         every running attempt: starting, signalling, measuring and reaping it
attempt         one of them: its processes, their use, and its outcome
roots           which attempt each child of the deputy belongs to
starter         starting attempts away from the event loop
job_threads     the threads in which that happens, since a user's mount may hang
local_disks     when no thread is needed
launch          one attempt's arguments, folder and output streams
revalidation    having NFS show it what other machines have just written
environment     its environment variables
frozen_paths    leading it to its snapshot, where it names a file by its full path
rendezvous      those by which its nodes find each other
scripts         the copy of its stored script, and its prologue
script_names    the scripts that its command names
script_versions their digests, as it starts
result_files    the file in which it may leave a result
spawning        the call that starts it
stdin           its standard input
streams         pipes and terminals that lead to a caller
checkpointing   asking it to checkpoint, and judging whether it has
background      telling the work that it leaves behind from helpers and daemons
memory          the memory that its processes hold
oom_kills       whether the kernel has killed it for lack of memory
cpu             the CPU time that they have had
gpu_use         what they use of a GPU
meter           its present, mean and peak use, from samples of those three
trees           finding and signalling descendants, without root or cgroups
forking         running a function in a child, as a supervisor and a guard do
"""
