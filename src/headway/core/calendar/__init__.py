"""What is free when, and the searches over it. Nothing here knows of jobs or of users' requests.

availability      free amounts over time, as a step function of packed vectors
layout            which part of a vector is CPUs, memory, a named resource or a GPU
traits            what, apart from room, decides whether a request may use a worker
schedules         when a lease runs and when it is paused
leases            the calendar's entries: leases, which have begun, and reservations
timelines         one worker's part of the calendar, and partitions of such parts
vacancies         the timelines, grouped by what they have free
calendar          the owner of all entries, with trials that can be undone

gpu_waste         what a placement would leave unusable of a worker's GPUs
packing           putting a request's nodes on workers, now or at the earliest time
replanning        the best schedule for one lease
preemption        which leases make way for a promise
shuffling         which bookings move to make room, and where to
totals            what is free on all workers together, which bounds what moves can do
blocks            room for many tasks of one job
deadline_search   reservations in which a job's tasks end in time
rearranging       slots for many tasks at once, where planning them in turn has failed
noise             the fixed sequence from which that search makes its choices
overlay           backfill reservations, drawn over the calendar for one pass
"""
