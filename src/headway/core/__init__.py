"""The scheduler: every decision of the server's, with no clock, no I/O and no English.

From outside, it is told things through `events` and asked things through `queries`.

    scheduler    `handle(events, now)`, as one table of phases
    queries      the only way to read it: views, and why a job waits
    handlers     what each event does
    passes       who gets what is free
    pilots       which workers to borrow
    promises     admitting and keeping bookings and deadlines
    membership   giving workers up, and sending them away
    execution    the steps of a task's life
    events       what goes in and comes out
    state        the owners of all that it knows
    calendar     what is free when, and the searches over it
    reasons      why it did what it did, as values
    policies     the choices that a site can replace

Each imports only from those below it. `wiring` builds them, and gives each what it needs.
"""
