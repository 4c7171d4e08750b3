"""Borrowing workers: which pilots there should be, and under whose credentials.

    pool          the sites, how each stands, and the pilots that are not over
    credentials   the policies that pick the credentials in use
    demand        asking for pilots, and withdrawing them
    lifecycle     what sites and workers say of pilots, and how pilots end
    requests      what users ask of sites
    reasons       what all that means for a job that waits, in words

The scheduler sends no order to a site. It stores a pilot as `submitting`, or gives it a `fate`, and
its driver makes the site agree. So a server that dies at any point can take up where it was.
"""
