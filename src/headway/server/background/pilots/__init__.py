"""Making the sites agree with the scheduler's pilots, and telling it what they say.

    reconciler    gives each pilot to its link, and tells the scheduler of credentials
    link          the loop for the pilots that one listing shows, and what it does about failures
    lockout       what becomes of those pilots when the login is refused, or the site is lost
    tracker       the calls for one pilot: submitting it, cancelling it, and removing its files
    polling       when a queue is listed
    removal       when a pilot is cancelled again, and when it is sure to end
    credentials   reading credentials' files away from the event loop

A pilot is stored before it is submitted, and is never submitted twice. If the answer to a
submission is lost, with or without the server, the pilot is looked for by its tag. Submitting and
cancelling need no listing, but a pilot keeps its place until a listing shows that it is gone.
"""
