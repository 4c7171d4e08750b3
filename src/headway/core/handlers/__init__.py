"""What each event does. A request checks all that it must before it changes anything.

router             the table from events to their handlers
submissions        a new job
job_requests       cancelling, pausing, updating and retrying a job
task_requests      signalling and requeueing its tasks
booking_requests   making, keeping alive and cancelling a booking
booking_changes    moving, shortening and extending one
consent            forcing either, if it restarts only the tasks that were named
roster_requests    draining and stopping workers, the cluster and the server
site_requests      applying, removing and checking sites
joining            a worker's `Hello`
reports            all else that a worker says
passing_time       timers that are due, and a step of the wall clock
"""
