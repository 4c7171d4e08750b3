"""Why the scheduler does what it does, as values. `headway.text` turns them into sentences.

    base       what all reasons share
    fit        why a request does not fit on workers
    waits      why a job is not running
    outlook    when it is expected to start, or why that cannot be said
    refusals   why a request is refused
    obstacles  what stands in the way of a promise
    notices    what the maker of an accepted request should know
    story      what has happened to a job, and why its tasks ran where they did
    moves      why a booking has changed its workers or its GPUs
    sites      why pilots and workers come and go, and what sites are doing for a job

The tag of each class is its code in JSON and in the state file, so a tag never changes.
"""
