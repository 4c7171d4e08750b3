"""Work that follows from workers' reports and the scheduler's decisions, and not from a request.

pilots             makes each site agree with the pilots that the scheduler wants
folder_probes      finds out which workers share which folders
key_delivery       tells each worker how it may act for the users whose work it has
deliveries         passes on what workers send, once the two below have dealt with it
output_commit      moves uploaded outputs and checkpoints into place
log_sink           writes the output that workers send
snapshot_trees     shows users what tasks with a snapshot write, and removes their trees
step_relay         passes the requests of steps' callers to workers
live_use           keeps what tasks and GPUs use now
gpu_recorder       stores how busy each GPU has been
notifier           sends the messages in the outbox, and tries again
courier            has one message sent, under its user's account
"""
