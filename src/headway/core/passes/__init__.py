"""The passes that give out what is free, once a turn's events have been handled.

reserved_starts         tasks that have reservations start
early_starts            which of those are tried before their time
moving_up               those that are to pause ordinary work do so at once, if there is a gap
resuming                preempted leases get what has come free
sparing                 bookings move out of the way of leases that they would preempt
topping_up              active bookings get back the CPUs and memory that they lack
shrinking               bookings give up CPUs and memory that they did not ask for, to spare leases
backfill                the queues are served in order, and later jobs fill the gaps
backfill_groups         the order in which a job's task groups get their turn
backfill_hosts          where a group has room now, best first
backfill_lanes          the lanes of short tasks are opened, refilled and drained
backfill_reservations   which of the jobs that cannot start have room kept for them
backfill_schedules      whether a proposed lease is worth starting, and on what schedule
backfill_skipping       which stretches of a long queue need not be looked at
making_way              bookings move out of the way of queued jobs
preemptible_backfill    tasks that start ahead of the head, on condition of giving way to it
relaying                short separate jobs are sent ahead of a free slot, and taken back
placement               which task goes to which worker, by its inputs
quick_start             a new job runs its first minutes at once, by pausing older tasks
quick_start_search      on which worker it could, and which tasks it would pause
parked_turns            it goes on after that when its turn in the queue comes
stealing                idle workers take tasks from the queues of busy ones
prefetch                inputs are sent ahead of the tasks that will need them
publishing              workers are told of new schedules, and timers are set
"""
