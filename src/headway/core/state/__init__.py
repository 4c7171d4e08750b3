"""All that the scheduler knows beside the calendar. Only its one owner writes each piece.

An owner keeps its collections private and shows them as read-only mappings. It remembers what it
has changed until the turn ends, and moves its own times when the wall clock is stepped.

    clock      the time of this turn
    timers     when to look at something again
    outbox     the orders that this turn will send
    jobs       the jobs in memory, and their deadlines. `job` and `tasks` have what one consists of
    group      a job's tasks that are alike in needs. `subsets` finds those of each that wait
    missing    a job's attempts that were given up, and may yet return with their worker
    history    what a turn adds to the records of jobs
    leases     the tasks in each lease. The calendar owns where and when a lease is
    relays     the leases of short jobs that hand their slots on, and those that stand by
    queues     the order in which jobs get their turn
    lines      one queue, in stretches. `demands` has the least that each stretch asks for
    backfill   what one pass over the queues leaves for the next
    sparing    which preempted leases are yet to be tried for a move of a booking
    quick_starts   which jobs could have a quick start, and which wait for tasks to pause
    usage      how much each user has lately used
    steals     requests for queued tasks, and the tasks that they have freed
    bookings   the bookings that are not over
    roster     the workers
    guests     whose tasks may run under an account that is not their own
    health     which workers fail their tasks
    replicas   which worker has which inputs
    sites      the sites, and how each has fared
    pilots     the pilots that are not over
"""
