"""What the server does for each request, apart from HTTP.

service       the object through which routes reach the rest
jobs          submitting, changing and waiting for jobs
batches       submitting many jobs in one request
storing       putting new jobs to the scheduler, so that no key makes two
endings       which jobs have ended, for those who wait for many
bookings      making, extending and cancelling bookings
roster        listing, watching, draining and stopping workers
cluster       opening the server to other machines
tickets       making, listing and revoking tickets
sites         sites and their pilots
users         users, their tokens and their limits
accounts      under which account each user's work is done, and the keys for that
notifications the address at which each user is told of their work
steps         commands within running tasks, and connections to their ports
job_filters   choosing jobs by range, name and user
job_page      the table and the plot of a job's tasks on the web page
calls         how far the calls of an `Executor` have come
payloads      their functions, arguments and replies, as bytes
logs          reading a job's output
log_sources   where one stream of it is kept, and where its last lines begin
attachments   how far `run` has read its job's output
cancelling    cancelling many jobs, so that none starts meanwhile
reviving      retrying or requeueing a job, over several turns if that revives many others
preloading    reading many finished jobs ahead of the turn that needs them
job_folders   what is kept on disk for a job, until it is pruned
pruning       deleting old jobs, with all that is kept for them
snapshots     freezing a job's folder, and freeing what is stored of it
"""
