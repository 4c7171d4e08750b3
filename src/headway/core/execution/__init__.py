"""The steps of a task's life, which both handlers and passes take.

dependencies   which tasks may run, given the jobs that they come after
eligibility    which workers could take a request, and what keeps it from the others
inputs         what a task reads, and how long that takes to move
lanes          which jobs run in lanes
relay_closing  recalling the short jobs that stand by on a worker
launcher       proposing a lease, and starting tasks in it
orders         telling workers about a lease
pauses         a lease pausing, and going on
attempts       an attempt starting, ending or being lost
memory_growth  how much memory a task gets after it has run out
gangs          the same for a task on several workers
quick_start_rules  which jobs may have a quick start, and which tasks may be paused for one
memory_shortage    requeueing a quick start when its worker runs short of memory
crashes        telling a task that kills its workers from a bystander
quarantine     setting aside a worker that fails every task
"""
